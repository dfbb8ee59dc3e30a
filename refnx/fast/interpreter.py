"""The fast interpreter."""

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import OutOfMemory, RefnxError, about, internal_errors, listed, one_of
from ..execution.interpreter import BaseInterpreter
from ..frontends.sources import ModelSource
from ..graph.feeds import checked_feeds
from ..graph.ir import Node
from .algorithms import ALGORITHMS
from .fusion.groups import find_groups
from .kernels import TunedKernels
from .lowering import WeightCache, lower
from .program import Program, ShapeChanged
from .program_builder import ProgramBuilder
from .shape_inference import TensorType, TypedGraph

# How many sets of input shapes keep their plans and buffers.
_PROGRAMS = 4


class Interpreter(BaseInterpreter):
    """Runs a model quickly in f32. Threads may share one.

    The first run with each set of input shapes plans the graph and packs the weights.

    Args:
        model, threads, seed: As for `refnx.Interpreter`, and so are the errors.
        algorithm: For 3x3 convolutions: "auto", "direct", "winograd2", "winograd4" or "winograd6".

    Example:
        >>> model = refnx.fast.Interpreter("resblock")
        >>> model.run(None, {"x": np.ones((1, 64, 8, 8), np.float32)})[0].shape
        (1, 64, 8, 8)
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        threads: int | None = None,
        algorithm: str = "auto",
        seed: int = 0,
    ) -> None:
        one_of("algorithm", algorithm, *ALGORITHMS)
        self._kernels, self._algorithm = TunedKernels(threads), algorithm
        super().__init__(model, seed, containers=False)
        self._programs: dict[object, Program] = {}
        self._dynamic: set[Node] = set()
        self._packed: WeightCache = WeakValueDictionary()

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, ArrayLike]
    ) -> list[Array]:
        """Compute the model's outputs, or the tensors named.

        Args:
            output_names: None for the outputs, or any of `kept_names`, which changes no result.
            feeds: An array for each of `input_names`.

        Raises:
            RefnxError: A feed does not fit, or a tensor that is asked for was fused away.
        """
        names, arrays = self._requested(output_names), self._checked(feeds)
        while True:
            program = self._program(arrays)
            if lacking := [n for n in names if n not in arrays and n not in program.available]:
                raise RefnxError(f"the fast path fuses or folds away {listed(lacking)}")
            try:
                results = program.run(arrays, set(names), self._seed)
                return [results[name] for name in names]
            except ShapeChanged as changed:
                self._dynamic.update(changed.args)
                self._programs = {}
            except MemoryError as error:
                raise OutOfMemory(f"out of memory. {error}") from error

    def kept_names(self, feeds: Mapping[str, ArrayLike]) -> list[str]:
        """The tensors between fused kernels, in order, for inputs of the shapes of `feeds`."""
        program = self._program(self._checked(feeds))
        return list(dict.fromkeys([*program.kept, *self.output_names]))

    def plan(self, feeds: Mapping[str, ArrayLike]) -> str:
        """For the shapes of `feeds`, a line for each step: its kernel, its nodes and its result."""
        return self._program(self._checked(feeds)).text()

    def _checked(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays = checked_feeds(self._graph, feeds)
        return {name: x if x.flags.aligned else np.array(x) for name, x in arrays.items()}

    def _program(self, feeds: Mapping[str, Array]) -> Program:
        types = {name: TensorType(array.dtype, array.shape) for name, array in feeds.items()}
        key, programs = tuple(types.items()), self._programs
        program = programs.get(key)
        if program is None:
            with internal_errors("planning"), about("planning"):
                program = self._compile(TypedGraph(self._plan, types, set(self._dynamic)))
            # A new dictionary, so that other threads never see one that is changing.
            self._programs = dict([*programs.items(), (key, program)][-_PROGRAMS:])
        return program

    def _compile(self, graph: TypedGraph) -> Program:
        builder = ProgramBuilder(graph, self._kernels)
        for group in find_groups(graph, self._opsets.get("", 0)):
            lower(builder, group, self._algorithm, self._packed)
        constants = {n: graph.constants[n] for n in self.output_names if n in graph.constants}
        return Program(self._kernels, builder.calls, builder.views, constants)
