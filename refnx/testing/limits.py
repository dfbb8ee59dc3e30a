"""Choosing an example's sizes and settings within what a kernel supports."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from ..errors import RefnxError, about, listed

# Every remainder of a tile or vector up to 64 wide, then the edges of common blocks.
SIZES = (*range(1, 73), 96, 127, 128, 129, 197, 255, 256, 257)
LONG = (*SIZES, 511, 513, 768, 1000, 1025, 2049, 4099)
# How many query heads share a key-value head, unless the user limits `heads`.
_GROUP_SIZES = (1, 2, 3, 4, 8)

# A value for each of an example's sizes and settings, by name.
Sizes = dict[str, Any]
Valid = Callable[[Any], bool] | None


def spread_over(sizes: Sequence[int]) -> st.SearchStrategy[int]:
    """Small, medium and large sizes all come often."""
    # Weighted by repetition, which keeps the order that shrinking follows.
    return st.sampled_from([n for n in sizes for _ in range(6 if n <= 6 else 1 if n <= 72 else 3)])


class Limits:
    """For each name, the values that it may take."""

    def __init__(
        self,
        defaults: Mapping[str, Sequence[Any]],
        optional: Mapping[str, Sequence[Any]],
        given: Mapping[str, Any],
    ) -> None:
        """An optional name takes part only if it is given. True stands for its usual range."""
        if unknown := [name for name in given if name not in {**defaults, **optional}]:
            known = listed([*defaults, *optional], 20)
            raise RefnxError(f"unknown option {listed(unknown)}; this operator's own are {known}")
        self.choices = dict(defaults)
        # The names whose values the user gave, and those of them that were given as a range.
        self.named: list[str] = []
        self.ranges = {name for name, value in given.items() if isinstance(value, range)}
        for name, value in given.items():
            if name in optional and isinstance(value, bool):
                self.choices.update({name: optional[name]} if value else {})
                continue
            many = isinstance(value, Iterable) and not isinstance(value, str)
            with about(name, TypeError):
                self.choices[name] = sorted(set(value), key=_in_order) if many else [value]
            usual = {**defaults, **optional}[name]
            least = _least(usual[0])
            if not self.choices[name] or any(
                not hasattr(n, "__index__") or n < least
                for n in self.choices[name]
                if least is not None
            ):
                raise RefnxError(f"{name} cannot be {value!r}")
            if least is not None:
                self.choices[name] = [int(n) for n in self.choices[name]]
            self.named.append(name)
        if "kv_heads" in self.choices and "heads" in defaults and "heads" not in given:
            shared = self.choices["kv_heads"]
            self.choices["heads"] = sorted({n * group for n in shared for group in _GROUP_SIZES})


def _in_order(value: Any) -> Any:
    """Types have no order of their own."""
    return value if isinstance(value, Real) else str(value)


def _least(usual: Any) -> float | None:
    """The least that a user may give for an integer, from the first of its usual values."""
    if type(usual) is not int:
        return None
    return min(usual, 1) if usual >= 0 else -inf


class SizePicker(ABC):
    """Chooses the sizes and settings of one example, and keeps them in `picked`."""

    def __init__(self, choices: Mapping[str, Sequence[Any]]) -> None:
        self._choices = choices
        self.picked: Sizes = {}

    def __contains__(self, name: str) -> bool:
        return name in self._choices

    def setting(self, name: str, valid: Valid = None) -> Any:
        self.picked[name] = self._choose(name, filter(valid or _any, self._choices[name]), None)
        return self.picked[name]

    def size(self, name: str, room: float, valid: Valid = None) -> int:
        """A size that is drawn stays within `room`, which keeps examples quick, if any can."""
        self.picked[name] = self._choose(name, filter(valid or _any, self._choices[name]), room)
        return int(self.picked[name])

    @abstractmethod
    def _choose(self, name: str, values: Iterable[Any], room: float | None) -> Any: ...


class RandomPicker(SizePicker):
    def __init__(self, choices: Mapping[str, Sequence[Any]], draw: st.DrawFn) -> None:
        super().__init__(choices)
        self._draw = draw

    def _choose(self, name: str, values: Iterable[Any], room: float | None) -> Any:
        valid = list(values) or reject()
        if room is None:
            return self._draw(st.sampled_from(valid))
        return self._draw(spread_over([n for n in valid if n <= room] or valid[:2]))


class NoFit(Exception):
    """No example has the sizes that were asked for. The message says why."""


class FirstPicker(SizePicker):
    """Takes the first choice that fits with those before it, whatever it costs."""

    def _choose(self, name: str, values: Iterable[Any], room: float | None) -> Any:
        for value in values:
            return value
        raise NoFit(f"the operator does not take that {name} with the other sizes")


def _any(value: Any) -> bool:
    return True
