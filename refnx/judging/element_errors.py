"""The error of every element of a tensor: how large the errors are, and where."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .error_location import Cluster, locate
from .metrics import norm, relative_l2


class ElementErrors:
    """Keeps every element's error, which `compare_arrays` only sums up over the finite ones.

    An error is infinite where just one side is finite. With `lenient`, a NaN in `expected` allows
    anything. Use it with NumPy's floating-point warnings off.
    """

    def __init__(self, expected: Array, actual: Array, *, lenient: bool = False) -> None:
        self.shape = expected.shape
        # Images [N, C, H, W] get a row for each channel.
        columns = prod(self.shape[2:] if expected.ndim == 4 else self.shape[-1:])
        kind = "f8" if expected.itemsize == 8 else "f4"
        a, b = (x.astype(kind, copy=False).reshape(-1, columns or 1) for x in (expected, actual))
        self.values, self.errors = a, b - a
        if not np.isfinite(self.errors).all():
            same = (a == b) | np.isnan(a) & (np.isnan(b) | lenient)
            self.errors = np.where(same, 0, np.where(np.isnan(self.errors), np.inf, self.errors))
            self.values = np.where(np.isfinite(a), a, 0)

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.errors))

    @cached_property
    def relative(self) -> float:
        """The L2 norm of the errors over that of the values."""
        return relative_l2(norm(self.errors), norm(self.values))

    @cached_property
    def magnitudes(self) -> Array:
        return np.asarray(np.abs(self.values))

    @cached_property
    def largest_value(self) -> Any:
        return self.magnitudes.flat[self._largest_place]

    @cached_property
    def _largest_place(self) -> int:
        return int(self.magnitudes.argmax())

    @cached_property
    def _profiles(self) -> tuple[Array, Array]:
        """Each row's mean magnitude as a share of the tensor's, and each column's."""
        size = self.magnitudes
        rows = size @ np.full(size.shape[1], 1 / size.shape[1], size.dtype)
        columns = np.full(len(size), 1 / len(size), size.dtype) @ size
        mean = rows.mean(dtype=np.float64) or 1
        # Each as if it had four more elements of the usual size: a few, or all zeros, say little.
        rows, columns = (
            (x + mean * 4 / n) / (1 + 4 / n)
            for x, n in zip((rows, columns), size.shape[::-1], strict=True)
        )
        return (rows / mean).astype(size.dtype), columns.astype(size.dtype)

    @cached_property
    def scales(self) -> Array:
        """An element's size, plus what its row and its column lead one to expect of it."""
        scales = np.multiply.outer(*self._profiles)
        scales += self.magnitudes
        return np.asarray(np.maximum(scales, np.finfo(scales.dtype).tiny, out=scales))

    def scales_at(self, places: Array) -> Array:
        rows, columns = np.divmod(places, self.values.shape[1])
        usual = self._profiles[0][rows] * self._profiles[1][columns].astype(np.float64)
        tiny = np.finfo(self.values.dtype).tiny
        return np.asarray(np.maximum(usual + self.magnitudes.flat[places], tiny))

    @cached_property
    def scaled(self) -> Array:
        return np.asarray(self.errors / self.scales)

    @cached_property
    def scaled_values(self) -> Array:
        return np.asarray(self.values / self.scales)

    def around(self, places: Array) -> Array:
        """The root mean square of the other scaled errors in a place's row, its column or the
        whole tensor, whichever is largest."""
        if not self.count:
            return np.zeros(places.shape)
        own, found = np.square(self.scaled.flat[places], dtype=np.float64), []
        rows, columns = np.divmod(places, self.values.shape[1])
        height, width = self.values.shape
        by_row, by_column = self._squares
        for total, count in (
            (by_row[rows], width),
            (by_column[columns], height),
            (by_row.sum(), height * width),
        ):
            # The squares of a few others say nothing.
            found.append((total - own) / (count - 1) * (count > 8))
        return np.asarray(np.sqrt(np.fmax.reduce(found, initial=0)))

    @cached_property
    def _squares(self) -> tuple[Array, Array]:
        z = self.scaled
        return np.einsum("ij,ij->i", z, z).astype(np.float64), np.einsum("ij,ij->j", z, z)

    def drawn(self, count: int) -> Array:
        """About `count` flat places at random, and last that of the largest value."""
        places = _grid(*self.errors.shape, count)
        return np.append(places, self._largest_place) if count else places

    def suspects(self, count: int) -> Array:
        """The flat places of the worst error in each of `count` stretches, by three measures."""
        if not self.count:
            return np.array([self._largest_place])
        length, places = -(-self.errors.size // count), []
        for start in range(0, self.errors.size, length):
            errors, scaled, magnitudes = (
                x.ravel()[start : start + length]
                for x in (self.errors, self.scaled, self.magnitudes)
            )
            sizes = np.abs(errors)
            relative = sizes / np.maximum(magnitudes, np.finfo(sizes.dtype).tiny)
            places += [start + measure.argmax() for measure in (np.abs(scaled), sizes, relative)]
        return np.unique(places)

    def where(self, place: int | None = None) -> tuple[int, Cluster]:
        """How many errors come near the one at a flat place, or the largest, and where they lie."""
        sizes = np.abs(self.scaled)
        finite = np.isfinite(self.errors)
        # Next to an expected zero any error is huge, and must not hide the others.
        level = min(sizes.max() if place is None else sizes.flat[place], 1) / 16
        wrong = (sizes >= level) & (self.errors != 0) if finite.all() else ~finite
        return int(wrong.sum()), locate(wrong.reshape(self.shape))


@lru_cache(maxsize=256)
def _grid(height: int, width: int, count: int) -> Array:
    """Where a few rows cross a few columns, so that the places share most of what they read."""
    rng, columns = np.random.default_rng(0), min(width, max(count // height, min(count, 4)))
    rows = rng.choice(height, min(height, count // max(columns, 1)), replace=False)
    return np.add.outer(rows * width, rng.choice(width, columns, replace=False)).ravel()
