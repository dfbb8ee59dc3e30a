"""Which limits keep a gate away from the shapes on which its kernel raises an exception."""

from collections.abc import Sequence
from contextlib import suppress
from math import gcd
from random import Random
from typing import Any

from ..errors import RefnxError
from .dlpack import copied_call
from .examples import Call
from .limits import NoFit, Sizes
from .search import Search

# Sizes that a kernel for aligned shapes is likely to take, and how many random shapes test a limit.
_ALIGNED, _TRIALS = (8, 16, 32, 64, 128), 100
# How many values of one size are tried.
_MOST_VALUES = 160


def limits_that_avoid(search: Search, call: Call) -> str:
    """As keywords for `gate`, or empty if none were found. It runs only the kernel."""
    probe = _Probe(search, call.kind)
    limits: dict[str, Sequence[Any]] = {}
    raising: Sizes | None = call.sizes
    working = probe.working(call.sizes)
    while raising and working:
        name, supported = probe.culprit(raising, working)
        if name in limits or not supported:
            return ""
        limits[name] = probe.choices[name] = supported
        raising = probe.raising(raising)
    return ", ".join(f"{name}={_spelled(values)}" for name, values in limits.items())


class _Probe:
    def __init__(self, search: Search, kind: str) -> None:
        self._search, self._shapes, self._kind = search, search.shapes, kind
        self.choices: dict[str, Sequence[Any]] = {
            name: sorted(set(x)) for name, x in self._shapes.limits.choices.items()
        }

    def raises(self, sizes: Sizes) -> bool | None:
        """None if there is no such example."""
        try:
            call = self._shapes.call(self._shapes.exactly(sizes, self._kind), self._kind, 0)
        except (NoFit, RefnxError):
            return None
        copy = copied_call(call.args, call.kwargs)
        with suppress(Exception):
            self._search.kernel(*copy.args, **copy.kwargs)
            return False
        return True

    def working(self, raising: Sizes) -> Sizes | None:
        """Sizes on which it does not raise, unless it is the values that make it raise."""
        axes = self._shapes.operation.axes
        # Most sizes of an example were small, and those that a kernel aligns are seldom a batch.
        aligned = (
            raising | {n: min(self.choices[n], key=lambda x: abs(x - size)) for n in axes}
            for size in _ALIGNED
        )
        earlier = [each.sizes for each in self._search.tried[:8]]
        if not self.raises(raising):
            return None
        return next((sizes for sizes in (*earlier, *aligned) if self.raises(sizes) is False), None)

    def culprit(self, raising: Sizes, working: Sizes) -> tuple[str, Sequence[Any]]:
        """A size that cures the exception, and its values that do. Earlier axes are tried first."""
        axes = self._shapes.operation.axes
        names = [*axes, *(name for name in raising if name not in axes)]
        # If no size is enough alone, others move to their working values, one by one.
        for moved in range(len(names)):
            context = raising | {name: working[name] for name in names[:moved]}
            for name in names[moved:]:
                if self.raises(context | {name: working[name]}) is False:
                    values = self.choices[name][:_MOST_VALUES]
                    return name, [x for x in values if self.raises(context | {name: x}) is False]
        return "", ()

    def raising(self, earlier: Sizes) -> Sizes | None:
        """Other sizes within the limits so far on which it raises, with one size changed or two."""
        random, choices = Random(0), self.choices
        base = {name: x if x in choices[name] else choices[name][0] for name, x in earlier.items()}
        for trial in range(_TRIALS):
            changed = random.sample(list(base), min(trial, 2, len(base)))
            sizes = base | {name: random.choice(choices[name][:80]) for name in changed}
            if self.raises(sizes):
                return sizes
        return None


def _spelled(values: Sequence[Any]) -> str:
    """As a range, unless the values were too few to show one."""
    if len(values) < 4 or not all(type(value) is int for value in values):
        return repr(values[0] if len(values) == 1 else list(values))
    step = gcd(*(value - values[0] for value in values))
    if [value - values[0] for value in values[:4]] != [0, step, 2 * step, 3 * step]:
        return repr(list(values))
    return f"range({values[0]}, {values[-1] + 1}" + (f", {step})" if step > 1 else ")")
