"""Which tensors of a converted model stand for which of its baseline's.

The two models run side by side, and the converted one goes on from the baseline's value wherever a
tensor aligns. So each pair differs only by what the nodes since the last pairs have added.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from softfloat.protocol import Array, Engine, Tensor

from ..execution.executor import Executed, Inputs, Step
from ..execution.plan import Plan
from ..execution.varying import varying_tensors
from ..graph.values import to_array, to_value
from ..judging.metrics import masked
from ..operators.traits import Trait
from .drift import distance

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_QUANTISES = Trait.QUANTISATION | Trait.DISCONTINUOUS
# Tensors that different kinds of node make under one name must be this close to be the same.
_CLOSE = 0.5


@dataclass(frozen=True)
class Pair:
    # In the converted model, and in the baseline.
    name: str
    original: str
    computed: Array
    expected: Array
    # Whether later nodes read it, and get the baseline's value in its place.
    reset: bool
    # Whether it has values, other than a mask's, that its type cannot hold.
    overflows: bool


class Alignment:
    """Names propose the pairs, and the nodes or the values must confirm them."""

    def __init__(self, converted: Plan, baseline: Plan) -> None:
        self.converted, self.baseline = converted, baseline
        self.varying = varying_tensors(baseline.graph, baseline.steps)
        self._outputs = {port.name for port in converted.graph.outputs}
        self._readers = defaultdict(list)
        # The baseline's name for a tensor, seen through any casts and quantisation.
        self._origins = {port.name: port.name for port in converted.graph.inputs}
        for step in converted.steps:
            for name in step.inputs if Trait.READS_SHAPE not in step.traits else ():
                self._readers[name].append(step)
            for name in step.node.outputs:
                if name in self.varying:
                    self._origins[name] = name
                elif converts(step) and step.inputs[0] in self._origins:
                    self._origins[name] = self._origins[step.inputs[0]]
        shared = self.varying & converted.producers.keys() & baseline.producers.keys()
        # The tensor of each shared name, and what it becomes as it is cast or quantised.
        self._versions = {name: list(self._conversions(name)) for name in shared}

    def pairs(
        self, engine: Engine, feeds: Mapping[str, Array], baseline_run: Iterator[Executed]
    ) -> Iterator[Pair]:
        """It takes from `baseline_run` no more than it needs."""
        originals = {name: key for key, names in self._versions.items() for name in names}
        ahead: dict[str, Executed] = {}
        strangers, found = set[str](), list[Pair]()

        def aligned(name: str, value: Any, _: Inputs) -> Any:
            if (original := originals.get(name)) is None:
                return value
            while original not in ahead:
                executed = next(baseline_run)
                ahead.update((n, executed) for n in executed.outputs if n in self._versions)
            last = name == self._versions[original][-1]
            executed = ahead.pop(original) if last else ahead[original]
            if not _alike(value, theirs := executed.outputs[original]):
                return value
            computed, expected = to_array(value), to_array(theirs)
            if not (
                original in self._outputs
                or self._same_node(original, strangers)
                or _same_values(computed, expected, executed.inputs)
            ):
                strangers.update([original] if last else [])
                return value
            # An overflow cannot be undone in this type, so it counts with the nodes that follow.
            narrowed = expected.astype(computed.dtype)
            lost = np.isfinite(expected) & ~np.isfinite(narrowed)
            fits = not lost.any()
            reset = last and (fits or original in self._outputs)
            overflows = not fits and bool((lost & ~masked(expected)).any())
            found.append(Pair(name, original, computed, expected, reset, overflows))
            return to_value(engine, narrowed) if reset else value

        for _ in self.converted.execute(engine, feeds, replace=aligned):
            yield from found
            found.clear()

    def _conversions(self, name: str) -> Iterator[str]:
        """A conversion that only some of the readers see counts with those readers."""
        yield name
        while step := self._only_reader(name):
            if _QUANTISES in step.traits:
                step = self._only_reader(step.node.outputs[0])
                if not step or Trait.QUANTISATION not in step.traits:
                    return
            elif Trait.CAST not in step.traits or step.node.attributes.get("to") not in _FLOATS:
                return
            if (name := step.node.outputs[0]) in self.varying:
                return
            yield name

    def _only_reader(self, name: str) -> Step | None:
        readers = self._readers[name]
        alone = len(readers) == 1 and name not in self._outputs and readers[0].inputs[0] == name
        return readers[0] if alone else None

    def _same_node(self, name: str, strangers: set[str]) -> bool:
        ours, theirs = (plan.producers[name].node for plan in (self.converted, self.baseline))
        origins = dict(enumerate(map(self._origins.get, ours.inputs)))
        return ours.operator == theirs.operator and all(
            origins.get(index) == read and read not in strangers
            for index, read in enumerate(theirs.inputs)
            if read in self.varying
        )


def converts(step: Step) -> bool:
    return bool(step.traits & (Trait.CAST | Trait.QUANTISATION))


def _alike(a: Any, b: Any) -> bool:
    return isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape


def _same_values(computed: Array, expected: Array, read: Sequence[Any]) -> bool:
    """A quantiser that drops a Relu gives the Relu's name to the tensor that went into it."""
    before = (to_array(x) for x in read if isinstance(x, Tensor) and x.shape == computed.shape)
    return distance(expected, computed) <= min([_CLOSE, *(distance(x, computed) for x in before)])
