"""What a gate could not tell from the spec: zeros, a constant, or ignoring an argument."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..testing.examples import Call
from ..testing.outcomes import CheckOutcome
from .examples import SpecExamples
from .specs import Trace
from .verdicts import LARGE, Judge

# How many examples of each kind of values try the shortcuts that are left.
_TRIES = 3


class Shortcuts:
    """A shortcut is ruled out once an example that the kernel passed would have failed it."""

    def __init__(self, examples: SpecExamples) -> None:
        self._examples, self._tries = examples, Counter[str]()
        # For each result or argument that has been tried, whether its shortcut is ruled out.
        self._zeros: dict[str, bool] = {}
        self._constants: dict[str, bool] = {}
        self._ignoring: dict[str, bool] = {}

    def see(
        self, call: Call, trace: Trace, judge: Judge, passed: Mapping[str, CheckOutcome]
    ) -> None:
        for name, outcome in passed.items():
            if outcome.informative or outcome.vacuous:
                self._zeros[name] = self._zeros.get(name) or outcome.informative
        if trace.elements > LARGE or self._tries[call.kind] == _TRIES:
            return
        # At a size of 1 many a spec is constant, which says nothing of the others.
        self._tries[call.kind] += 1 not in call.sizes.values()
        spec, seed = self._examples.spec, self._tries.total()
        varied = [*self._examples.varied, *(name for name in call.kwargs if name not in spec.given)]
        varied = [name for name in varied if call.kwargs[name].size]

        def failing(names: list[str]) -> set[str]:
            """The results that would fail if the kernel had seen other values for those tensors."""
            other = {n: self._examples.redrawn(call, n, seed + i) for i, n in enumerate(names)}
            other = {name: _no_larger(x, call.kwargs[name]) for name, x in other.items()}
            with suppress(RefnxError):
                arrays = trace.run(call.kwargs | other, spec.engine)
                return {
                    name
                    for name, (tensor, _) in trace.results.items()
                    if name in passed and _fails(judge, tensor, arrays[tensor], passed[name])
                }
            return set()

        reached = set(varied)
        for node in trace.plan.graph.nodes:
            reached.update(node.outputs if reached.intersection(node.inputs) else ())
        doubted = [
            name
            for name in passed.keys() & self._zeros
            if trace.results[name].tensor in reached and not self._constants.get(name)
        ]
        found = failing(varied) if doubted else set()
        self._constants |= {name: name in found for name in sorted(doubted)}
        for name in varied:
            if not self._ignoring.get(name):
                self._ignoring[name] = bool(failing([name]))

    @property
    def constant(self) -> bool:
        """Whether a constant would pass for every result."""
        return bool(self._constants) and not any(self._constants.values())

    def notices(self) -> list[str]:
        zeros = [name for name, ruled_out in self._zeros.items() if not ruled_out]
        constants = [
            n for n, ruled_out in self._constants.items() if not ruled_out and n not in zeros
        ]
        ignored = [name for name, ruled_out in self._ignoring.items() if not ruled_out]
        return [
            *(f"zeros would pass as {name}" for name in zeros),
            *(f"a constant would pass as {name}" for name in constants),
            *(f"a kernel that ignores {name} would pass" for name in ignored),
        ]


def _no_larger(other: Array, given: Array) -> Array:
    """Larger values would fail by their rounding alone, even where the spec cancels them."""
    return np.where(np.abs(other) > np.abs(given), given / 2, other).astype(given.dtype)


def _fails(judge: Judge, tensor: str, other: Array, passed: CheckOutcome) -> bool:
    expected = judge.reference[tensor]
    if other.shape != expected.shape:
        return True
    moved = np.abs(other.astype(np.float64) - expected.astype(np.float64))
    if (moved > 2 * (passed.element or np.inf)).any():
        return True
    return bool(moved.any() and judge.outcome(tensor, other, judge_nans=False).failure)
