"""The fast interpreter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..execution.base_interpreter import LoadedModel
from ..frontends.sources import ModelSource
from ..graph.feeds import checked_feeds
from ..graph.ir import Node
from . import fused, unfused
from .algorithms import ALGORITHMS
from .fusion.attention import Attention
from .fusion.finder import find_regions
from .machine import Machine
from .placement import Placement
from .program import Program, ShapeChanged
from .shape_inference import Kind, Survey

# How many sets of input shapes keep their plans and buffers.
_PROGRAMS = 4


class Interpreter(LoadedModel):
    """Runs a model quickly in f32. Results do not depend on `threads`, and threads may share one.

    The first run with each set of input shapes plans the graph and packs the weights.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        threads: int | None = None,
        algorithm: str = "auto",
        seed: int = 0,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise RefnxError(f"algorithm must be one of {listed(ALGORITHMS)}, not {algorithm!r}")
        self._machine, self._algorithm = Machine(threads), algorithm
        super().__init__(model, seed, containers=False)
        self._programs: dict[object, Program] = {}
        self._dynamic: set[Node] = set()
        self._packed: fused.WeightCache = WeakValueDictionary()

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """The model's outputs, or any of `kept_names`. Asking for those changes no result."""
        names, arrays = self._wanted(output_names), self._checked(feeds)
        while True:
            program = self._program(arrays)
            if lacking := [n for n in names if n not in arrays and n not in program.available]:
                raise RefnxError(f"the fast path fuses or folds away {listed(lacking)}")
            try:
                results = program.run(arrays, set(names), self._seed)
                return [results[name] for name in names]
            except ShapeChanged as changed:
                self._dynamic.add(changed.node)
                self._programs = {}
            except MemoryError as error:
                raise RefnxError(f"out of memory. {error}") from error

    def kept_names(self, feeds: Mapping[str, ArrayLike]) -> list[str]:
        """The tensors between fused regions, in order, for inputs of these shapes."""
        program = self._program(self._checked(feeds))
        return list(dict.fromkeys([*program.kept, *self.output_names]))

    def plan(self, feeds: Mapping[str, ArrayLike]) -> str:
        """A line for each step: its kernel, the nodes that it fuses, and its result."""
        return self._program(self._checked(feeds)).text()

    def _checked(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = checked_feeds(self._graph, feeds)
        return {name: x if x.flags.aligned else np.array(x) for name, x in arrays.items()}

    def _program(self, feeds: Mapping[str, Array]) -> Program:
        kinds = {name: Kind(array.dtype, array.shape) for name, array in feeds.items()}
        key, programs = tuple(kinds.items()), self._programs
        program = programs.get(key)
        if program is None:
            with about("planning"):
                program = self._planned(kinds)
            # A new dictionary, so that other threads never see one that is changing.
            self._programs = dict([*programs.items(), (key, program)][-_PROGRAMS:])
        return program

    def _planned(self, inputs: Mapping[str, Kind]) -> Program:
        survey = Survey(self._plan, inputs, set(self._dynamic))
        place, steps = Placement(survey, self._machine), {step.node: step for step in survey.steps}
        for region in find_regions(survey, self._opsets.get("", 0)):
            if isinstance(region, Attention):
                unfused.add_attention(place, region)
            elif region.kind == "reference":
                place.add_step(steps[region.nodes[0]])
            elif region.kind in ("conv", "linear"):
                fused.add_product(place, region, self._algorithm, self._packed)
            else:
                _LOWERINGS[region.kind](place, region)
        constants = {
            name: survey.constants[name] for name in self.output_names if name in survey.constants
        }
        return Program(self._machine, place.operations, place.views, constants)


_LOWERINGS = {
    "pointwise": fused.add_pointwise,
    "matmul": unfused.add_matmul,
    "layer_norm": unfused.add_rows,
    "softmax": unfused.add_rows,
    "pool": unfused.add_pool,
}
