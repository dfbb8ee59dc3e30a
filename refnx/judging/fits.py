"""Structure in a tensor's errors: gains and offsets, of the whole or of a part.

Rounding errors are unrelated to an element's value and position, so a least-squares fit to them
shrinks as 1/sqrt(N). A bug's does not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .bounds.bounded import DEVIATIONS, Bounded
from .element_errors import ElementErrors
from .metrics import norm

# With fewer independent errors, their own scatter says too little about a fit's uncertainty.
# At 32, Student's t exceeds 8 with probability 5e-9.
FEWEST = 32
# The widths of vectors and tiles whose lanes are fitted.
_PERIODS = (2, 3, 4, 6, 8, 16, 32)
# How many parts are tested against their bounds, and on how many elements of each.
_PARTS, _SAMPLE = 4, 8


@dataclass(frozen=True, eq=False)
class Fit:
    """The errors of a part, as `size` times its values if `gain` is set, and else as `size`."""

    # "output" for the whole tensor, and the cause that a part suggests.
    part: str
    cause: str | None
    gain: bool
    size: float
    # In the units of `size`: what chance could give, and the root mean square of the errors that
    # the fit leaves, which for a part are those outside it.
    chance: float
    scatter: float
    # The root mean square of the part's values, in the same units.
    magnitude: float
    independent: float
    # The share of all the squared errors that it accounts for.
    share: float
    # Flat places in the part, and the weight of an error at each in `size`.
    places: Array
    weights: Array
    # What selects the part from a flat tensor.
    members: Any

    @property
    def whole(self) -> bool:
        return self.part == "output"

    def allowed(self, bounds: Bounded) -> float:
        """The largest size that errors within these bounds, at `places`, can give."""
        # Errors in a part may share a cause, such as one rounded weight.
        deviations = max(DEVIATIONS / np.sqrt(self.independent), 0 if self.whole else 1)
        counted = self.weights > 0
        return float(self.weights[counted] @ (bounds.bias + deviations * bounds.noise)[counted])

    def measure(self, errors: ElementErrors) -> tuple[float, float]:
        """The size of the same fit to other errors, and the scatter that it leaves."""
        e, x = (each.ravel()[self.members] for each in _regression(errors, self.gain))
        size = e @ x / (x @ x)
        return float(size), float(norm(e - size * x) / norm(x))

    def __str__(self) -> str:
        if not self.gain:
            return f"{self.part} is off by {self.size:.2g}"
        percent = 100 * abs(self.size)
        amount = f"{percent:.1f}%" if percent >= 0.95 else f"{percent:#.2g}%"
        return f"{self.part} is {amount} too {'large' if self.size > 0 else 'small'}"


def significant_fits(errors: ElementErrors, unit: float, drawn: Array) -> list[Fit]:
    """Those beyond chance and one rounding, the largest first. `drawn` are random flat places."""
    if errors.count < FEWEST or not np.isfinite(errors.relative):
        return []
    found = []
    for gain in (True, False):
        found += [
            fit(errors, part, cause, mask, gain, drawn)
            for part, cause, mask in _candidates(errors, gain, unit)
        ]
    fits = [f for f in found if f and abs(f.size) > max(f.chance, unit * f.magnitude)]
    fits.sort(key=lambda fit: -fit.share)
    return [f for rank, f in enumerate(fits) if f.whole or rank < _PARTS]


def fit(
    errors: ElementErrors, part: str, cause: str | None, mask: Any, gain: bool, drawn: Array
) -> Fit | None:
    """For the elements that `mask` selects, or all if it is None. None if they are too few."""
    everywhere, feature = (x.ravel() for x in _regression(errors, gain))
    members: Any = ... if mask is None else np.flatnonzero(np.broadcast_to(mask, errors.shape))
    e, x, values = everywhere[members], feature[members], errors.values.ravel()[members]
    length = norm(x)
    distinct = independent_count(values)
    independent = min(distinct, (length**2 / norm(x * x)) ** 2)
    if not independent >= FEWEST:
        return None
    size = float(e @ (x / length).astype(x.dtype) / length)
    rest = e - x * x.dtype.type(size)
    # White's standard error, which holds where the errors' sizes vary, widened for equal values.
    repeats = max(int(np.count_nonzero(values)) / distinct, 1)
    chance = DEVIATIONS * norm(rest * x) / length**2 * np.sqrt(repeats)
    scatter, places, density = norm(rest) / length, drawn, np.ones(1)
    if mask is None and drawn.size < e.size and size:
        places, density = _with_contributors(drawn, np.abs(e * x, dtype=np.float64))
    elif mask is not None:
        outside = np.sqrt(max(norm(everywhere) ** 2 - norm(e) ** 2, 0) / (everywhere.size - e.size))
        scatter = outside * np.sqrt(e.size) / length
        chosen = np.random.default_rng(0).choice(e.size, _SAMPLE)
        places = members[[*chosen, np.abs(e).argmax(), np.abs(x).argmax()]]
    sizes = np.abs(feature[places], dtype=np.float64)
    weights = sizes / density
    weights /= weights @ sizes * (errors.scales_at(places) if gain else 1)
    moved = size * (norm(values) if gain else length) / norm(errors.errors)
    magnitude = 1.0 if gain else norm(values) / length
    return Fit(
        part, cause, gain, size, chance, scatter, magnitude, independent, min(moved**2, 1), places,
        np.nan_to_num(weights), members,
    )  # fmt: skip


def _with_contributors(drawn: Array, contributions: Array) -> tuple[Array, Array]:
    """Those places and a few more, with the density at which each was sampled.

    A few elements with wide bounds may make most of a fit, as the tail of a GELU does, and a
    uniform sample misses them. So the others are drawn by what they contribute.
    """
    totals = np.cumsum(contributions)
    marks = (np.arange(_SAMPLE) + 0.5) / _SAMPLE * totals[-1]
    places = np.concatenate([drawn, np.searchsorted(totals, marks).clip(max=totals.size - 1)])
    return places, drawn.size / totals.size + _SAMPLE * contributions[places] / totals[-1]


def independent_count(values: Array) -> float:
    """About how many independent errors there are: equal values tend to have equal errors."""
    flat = values.ravel()
    sample = np.abs(flat[_spread(flat.size)])
    repeats = np.unique(sample[sample > 0], return_counts=True)[1]
    if (count := repeats.sum()) < 2:
        return 0.0
    collisions = (repeats @ repeats - count) / (count * (count - 1))
    return float(1 / (collisions + sample.size / (count * flat.size)))


def _spread(size: int) -> Any:
    return slice(None) if size <= 512 else _random_shares() * size >> 31


@lru_cache
def _random_shares() -> Array:
    return np.random.default_rng(0).integers(1 << 31, size=512)


def _regression(errors: ElementErrors, gain: bool) -> tuple[Array, Array]:
    """(errors, feature). A gain is fitted in units of `scales`, or a few outliers would decide."""
    if gain:
        return errors.scaled, errors.scaled_values
    return errors.errors, np.broadcast_to(errors.errors.dtype.type(1), errors.errors.shape)


def _candidates(
    errors: ElementErrors, gain: bool, unit: float
) -> Iterator[tuple[str, str | None, Any]]:
    """(part, cause, mask) of the whole, the border, and the part of each axis that stands out."""
    shape, (e, x) = errors.shape, _regression(errors, gain)
    rows, columns = (_moments(e, x if gain else None, axis) for axis in (1, 0))
    least = unit * (1 if gain else norm(errors.values) / np.sqrt(e.size) / 4)

    def strengths(sums: Array) -> Array:
        """The squared error that each fit removes, or 0 if it is plainly not significant."""
        product, feature, error, count = sums
        removed = product**2 / feature
        plain = (removed * count > DEVIATIONS**2 * (error - removed)) & (count >= FEWEST)
        return np.where(plain & (np.abs(product) > least * feature), removed, 0)

    if strengths(rows.sum(1)):
        yield "output", None, None
    split = 2 if len(shape) == 4 else len(shape) - 1
    for axis, size in enumerate(shape):
        if size < 2:
            continue
        sums, sizes = (rows, shape[:split]) if axis < split else (columns, shape[split:])
        own = 1 + (axis if axis < split else axis - split)
        sums = np.moveaxis(sums.reshape(4, *sizes), own, 1).reshape(4, size, -1).sum(2)
        lanes, labels = _lanes(size)
        found = strengths(np.hstack([sums, sums @ lanes.T]))
        if found[best := int(found.argmax())]:
            mask = np.arange(size) == best if best < size else lanes[best - size] > 0
            name = _axis_name(axis, len(shape))
            part = f"{name} {best}" if best < size else f"{name} {labels[best - size]}"
            cause = "channel" if best < size and name == "channel" else None
            yield part, cause, mask.reshape(size, *[1] * (len(shape) - axis - 1))
    if len(shape) == 4 and min(shape[2:]) > 2:
        border = np.pad(np.zeros((shape[2] - 2, shape[3] - 2), bool), 1, constant_values=True)
        if strengths(columns @ border.ravel()):
            yield "the border", "border", border


def _moments(e: Array, x: Array | None, axis: int) -> Array:
    """The sums of e x, x x, e e and 1 along an axis. No `x` stands for ones."""
    summed, count = "ij,ij->" + "ji"[axis], np.full(e.shape[1 - axis], e.shape[axis])
    if x is None:
        ones = np.ones(e.shape[axis], e.dtype)
        first = e @ ones if axis else ones @ e, count
    else:
        first = np.einsum(summed, e, x), np.einsum(summed, x, x)
    return np.stack([*first, np.einsum(summed, e, e), count], dtype=np.float64)


@lru_cache(maxsize=64)
def _lanes(size: int) -> tuple[Array, list[str]]:
    """For each lane of each period, which of an axis' indices are in it, and its name."""
    pairs = [(p, lane) for p in _PERIODS if 2 * p <= size <= 1 << 16 for lane in range(p)]
    members = np.array([np.arange(size) % p == lane for p, lane in pairs], float)
    return members.reshape(-1, size), [f"{lane} of every {p}" for p, lane in pairs]


def _axis_name(axis: int, rank: int) -> str:
    names = ("batch item", "channel", "row", "column") if rank == 4 else ("row", "channel")
    place = axis - rank + len(names)
    return names[place] if place >= 0 else f"axis {axis}, index"


def tile_pattern(errors: ElementErrors, tile: int) -> tuple[Array, float]:
    """The logarithm of the errors' size at each place in a tile, centred, and its standard error.

    Winograd's output transform amplifies rounding errors far more at some places than at others.
    """
    if errors.errors.shape[1] < 2 or len(errors.shape) != 4:
        return np.zeros(1), np.inf
    # Each channel counts alike, and each place by the size of its values.
    squares = np.square(errors.errors / np.abs(errors.errors).max(), dtype=np.float64)
    squares = np.nan_to_num(squares / squares.mean(1, keepdims=True)).mean(0)
    rows, columns = np.indices(errors.shape[2:]).reshape(2, -1) % tile
    counts = np.bincount(phases := rows * tile + columns)
    profile = np.log(np.bincount(phases, squares)[counts > 0] / counts[counts > 0]) / 2
    samples = counts[counts > 0].min() * len(errors.errors)
    return np.nan_to_num(profile - profile.mean(), posinf=0, neginf=0), float(samples**-0.5)
