"""Error metrics: how far one tensor is from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import softfloat
from softfloat.comparisons import ordinal
from softfloat.protocol import Array

from ..errors import RefnxError
from ..graph.values import DTYPES, FORMAT_OF
from ..storage.tensor_files.tensors import npy_type

_BLOCK = 1 << 18
# Attention masks add -10000 or less to a score, and the other scores are far smaller than that.
_MASK, _MASK_GAP = -9000, 30


def norm(x: Array) -> Any:
    """The L2 norm in binary64, even where the squares leave the range of the array's type."""
    flat = x.ravel()
    quick = flat @ flat
    if 1e-25 < quick < np.inf:
        return np.sqrt(np.float64(quick))
    top = np.float64(np.abs(flat).max(initial=0))
    return top * np.linalg.norm(flat / top) if 0 < top < np.inf else top


def relative_l2(error_norm: float, value_norm: float) -> float:
    return float(error_norm / value_norm) if value_norm else math.inf if error_norm else 0.0


def cosine(a: Array, b: Array) -> float:
    """Of binary64 arrays, over the elements that are finite in both. Two zero vectors agree."""
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(finite.any() and np.array_equal(a, b))


def masked(x: Array) -> Array:
    """Where a float tensor holds a mask's values: hugely negative, and far from all the others."""
    with np.errstate(invalid="ignore"):
        low = np.asarray(x < _MASK)
    if not low.any():
        return low
    others = np.abs(x[~low].astype(np.float64)).max(initial=0)
    return np.asarray(low & (float(x[low].max()) < -_MASK_GAP * others))


def identical(a: Array, b: Array) -> bool:
    """Bit for bit, for arrays of one type."""
    return bool(np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")))


@dataclass(frozen=True)
class Difference:
    """Errors cover the elements that are finite on both sides, and are relative to the first."""

    name: str
    size: int = 0
    differing: int = 0
    first_index: tuple[int, ...] | None = None
    max_ulps: int = 0
    max_absolute: float = 0.0
    relative_l2: float = 0.0
    # Elements that are infinite or NaN on one side, and something else on the other.
    non_finite: int = 0
    # A difference of type or shape, or an absence.
    note: str = ""
    # Its number, where there are several.
    sample: int | None = None

    @property
    def equal(self) -> bool:
        return not self.differing and not self.note

    def summary(self) -> str:
        if not self.differing:
            return self.note or "equal"
        # More ULPs only say that some element lies near zero, where they are tiny.
        few = self.max_ulps <= 1000
        largest = f"up to {self.max_ulps} ULP" if few else f"max error {self.max_absolute:.3g}"
        finite = self.differing > self.non_finite
        parts = [
            self.note,
            f"{self.differing} of {self.size} elements, first at {list(self.first_index or ())}",
            f"{largest}, relative L2 {self.relative_l2:.2g}" if finite else "",
            f"{self.non_finite} not finite" if self.non_finite else "",
        ]
        return ", ".join(filter(None, parts))


def compare_arrays(name: str, a: Array, b: Array) -> Difference:
    """Between two float types, ULPs are those of the less precise, after rounding to it."""
    if a.shape != b.shape:
        return Difference(name, note=f"shapes {list(a.shape)} and {list(b.shape)}")
    note = "" if a.dtype == b.dtype else f"types {a.dtype} and {b.dtype}"
    if note and not (a.dtype in FORMAT_OF and b.dtype in FORMAT_OF):
        return Difference(name, note=note)
    if a.dtype.name not in DTYPES:
        raise RefnxError(f"tensor {name!r} has type {a.dtype}, which cannot be compared")
    flat_a, flat_b = a.reshape(-1), b.reshape(-1)
    differing = ulps = non_finite = 0
    first, largest, errors, sizes = None, 0.0, 0.0, 0.0
    for start in range(0, a.size, _BLOCK):
        x, y = flat_a[start : start + _BLOCK], flat_b[start : start + _BLOCK]
        unlike, steps = _steps_apart(x, y)
        if first is None and unlike.any():
            first = tuple(map(int, np.unravel_index(start + unlike.argmax(), a.shape)))
        with np.errstate(all="ignore"):
            x, y = x.astype(np.float64), y.astype(np.float64)
            finite = np.isfinite(x) & np.isfinite(y)
            error = np.abs(x - y)[finite]
            errors = math.hypot(errors, norm(error))
            sizes = math.hypot(sizes, norm(x[finite]))
        differing += int(unlike.sum())
        non_finite += int((unlike & ~finite).sum())
        ulps = max(ulps, int(steps[finite].max(initial=0)))
        largest = max(largest, float(error.max(initial=0)))
    relative = relative_l2(errors, sizes)
    return Difference(name, a.size, differing, first, ulps, largest, relative, non_finite, note)


def _steps_apart(a: Array, b: Array) -> tuple[Array, Array]:
    """(where the bits differ, how many representable values lie between)."""
    if a.dtype not in FORMAT_OF:
        # Small floats are told apart by their bits too, since NaN is not equal to itself.
        a, b = (x.view(npy_type(x.dtype)) for x in (a, b))
        unlike = a != b
    else:
        coarse = min(FORMAT_OF[a.dtype], FORMAT_OF[b.dtype], key=lambda format: format.precision)
        x, y = softfloat.to_bits(a), softfloat.to_bits(b)
        if a.dtype != b.dtype:
            x = softfloat.convert(x, to=coarse, format=FORMAT_OF[a.dtype])
            y = softfloat.convert(y, to=coarse, format=FORMAT_OF[b.dtype])
        unlike, a, b = x != y, ordinal(x, coarse), ordinal(y, coarse)
    return unlike, np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
