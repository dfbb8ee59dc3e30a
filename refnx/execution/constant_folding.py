"""Constant folding: the results that follow from weights and shapes alone.

An exporter writes several nodes of such bookkeeping for each one that computes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from softfloat.protocol import Array, Engine

from ..graph.values import TENSORS, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait
from .executor import Replace, Step, Values, execute

# The most elements of a tensor that is kept from one run to the next.
_SMALL = 4096


class Constants:
    """The weights, and the results that have been folded so far in one pass along a graph."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self._weights, self.values = weights, dict(weights)
        self.results: dict[Step, Values] = {}
        # The constants that would differ for inputs of other shapes, and the steps that tell.
        self.shape_dependent: set[str] = set()
        self.shape_readers: set[Step] = set()

    def determine(self, step: Step) -> bool:
        if Trait.READS_SHAPE in step.traits:
            return True
        return Trait.RANDOM not in step.traits and all(n in self.values for n in step.inputs if n)

    def add(self, step: Step, outputs: Values) -> None:
        if not all(name in self.values for name in step.inputs if name):
            self.shape_readers.add(step)
        if step in self.shape_readers or self.shape_dependent.intersection(step.inputs):
            self.shape_dependent.update(outputs)
        self.results[step] = outputs
        self.values.update(outputs)

    def still_valid(self, earlier: Sequence[Step]) -> "Constants":
        """Those that still hold when a shape turns out to have changed after these steps."""
        kept, passed = Constants(self._weights), set(earlier)
        for step, outputs in self.results.items():
            if step in passed or self.shape_dependent.isdisjoint(outputs):
                kept.add(step, outputs)
        return kept


class ConstantCache:
    """Runs steps, and skips those whose small results an earlier run has shown to be constant.

    It serves one engine, and one choice of the weights that are `fed`. Threads may share it.
    """

    def __init__(
        self, engine: Engine, steps: Sequence[Step], weights: Mapping[str, Array], fed: set[str]
    ) -> None:
        self.engine, self.fed, self._steps, self._weights = engine, fed, steps, weights
        self._last: Constants | None = None

    def run(self, feeds: Values, scope: Scope, replace: Replace | None) -> Iterator[Values]:
        """Yield the constants, then each step's results, which may correct them."""
        recording = self._last is None
        known = self._last or Constants(
            {
                name: to_value(self.engine, x)
                for name, x in self._weights.items()
                if x.size <= _SMALL and name not in self.fed
            }
        )

        def skip(step: Step) -> bool:
            return step in known.results and step not in known.shape_readers

        yield known.values
        for step, _, _, outputs in execute(
            self._steps, self.engine, self._weights, values=feeds | known.values, scope=scope,
            skip=skip, replace=replace,
        ):  # fmt: skip
            yield outputs
            if step in known.shape_readers and _bytes(outputs) != _bytes(known.results[step]):
                known, recording = known.still_valid(self._steps[: self._steps.index(step)]), True
            if recording and known.determine(step) and all(map(_is_small, outputs.values())):
                known.add(step, outputs)
        self._last = known


def _bytes(outputs: Values) -> list[bytes]:
    return [array.tobytes() for array in outputs.values()]


def _is_small(value: Any) -> bool:
    return isinstance(value, TENSORS) and value.size <= _SMALL
