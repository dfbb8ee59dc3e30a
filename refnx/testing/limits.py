"""Drawing an example's sizes and settings within what a kernel supports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from ..errors import RefnxError, about, listed

# Every remainder of a tile or vector up to 64 wide, then the edges of common blocks.
SIZES = (*range(1, 73), 96, 127, 128, 129, 197, 255, 256, 257)
LONG = (*SIZES, 511, 513, 768, 1000, 1025, 2049, 4099)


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
        for name, value in given.items():
            if name in optional and isinstance(value, bool):
                self.choices.update({name: optional[name]} if value else {})
                continue
            many = isinstance(value, Iterable) and not isinstance(value, str)
            with about(name, TypeError):
                self.choices[name] = sorted(set(value)) if many else [value]
            usual = {**defaults, **optional}[name]
            least = min(usual[0], 1) if type(usual[0]) is int else None
            if not self.choices[name] or any(
                not hasattr(n, "__index__") or n < least
                for n in self.choices[name]
                if least is not None
            ):
                raise RefnxError(f"{name} cannot be {value!r}")


class SizePicker:
    def __init__(self, limits: Limits, draw: st.DrawFn) -> None:
        self._limits, self._draw = limits, draw

    def __contains__(self, name: str) -> bool:
        return name in self._limits.choices

    def setting(self, name: str, valid: Callable[[Any], bool] | None = None) -> Any:
        return self._draw(st.sampled_from(self._valid(name, valid)))

    def size(self, name: str, room: float, valid: Callable[[int], bool] | None = None) -> int:
        """No more than `room`, which keeps examples quick, unless the limits allow nothing else."""
        sizes = self._valid(name, valid)
        return int(self._draw(spread_over([n for n in sizes if n <= room] or sizes[:2])))

    def _valid(self, name: str, valid: Callable[[Any], bool] | None) -> list[Any]:
        return [x for x in self._limits.choices[name] if valid is None or valid(x)] or reject()
