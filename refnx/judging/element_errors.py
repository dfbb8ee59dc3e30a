"""The error of every element of a tensor: how large the errors are, and where."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from softfloat.protocol import Array

from .error_location import Cluster, locate
from .metrics import norm, relative_l2


class ErrorStatistics(NamedTuple):
    """Statistics of errors that are each taken relative to their element's scale."""

    size: float
    # The largest, over `size`.
    peak_to_rms: float
    # From -1 to 1: how far they point away from zero, and upward.
    signed_bias: tuple[float, float]
    # From 0 to 1: how far all rows err in one pattern.
    row_correlation: float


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
    def typical(self) -> float:
        """The median error among the values that are not zero."""
        errors = np.abs(self.errors[self.values != 0])
        return float(np.median(errors)) if errors.size else 0.0

    @cached_property
    def scales(self) -> Array:
        """An element's size, plus what its row and its column lead one to expect of it."""
        size = np.abs(self.values)
        rows, columns = (size.mean(axis, np.float64, keepdims=True) for axis in (1, 0))
        shares = (rows / (rows.mean() or 1)).astype(size.dtype)
        size += shares * columns.astype(size.dtype)
        return np.asarray(np.maximum(size, np.finfo(size.dtype).tiny, out=size))

    @cached_property
    def scaled(self) -> Array:
        return np.asarray(self.errors / self.scales)

    def suspects(self, count: int) -> Array:
        """The flat places of the worst error in each of `count` stretches, by three measures."""
        relative = self.errors / np.maximum(np.abs(self.values), np.finfo(self.values.dtype).tiny)
        length, places = -(-self.errors.size // count), []
        for measure in (self.scaled, self.errors, relative):
            sizes = np.abs(measure).ravel()
            places += [i + sizes[i : i + length].argmax() for i in range(0, sizes.size, length)]
        return np.unique(places)

    def where(self, place: int | None = None) -> tuple[int, Cluster]:
        """How many errors come near the one at a flat place, or the largest, and where they lie."""
        sizes = np.abs(self.scaled)
        finite = np.isfinite(self.errors)
        # Next to an expected zero any error is huge, and must not hide the others.
        level = min(sizes.max() if place is None else sizes.flat[place], 1) / 16
        wrong = (sizes >= level) & (self.errors != 0) if finite.all() else ~finite
        return int(wrong.sum()), locate(wrong.reshape(self.shape))

    @cached_property
    def statistics(self) -> ErrorStatistics:
        # Next to an expected zero any error is huge, and must not swamp the others.
        scales = self.scales + self.scales.mean(dtype=np.float64) / 4
        errors, values = self.errors / scales, self.values / scales
        length = norm(errors)
        size = length / np.sqrt(errors.size)
        signed_bias = (
            np.nan_to_num(np.vdot(errors, values) / length / norm(values)),
            errors.mean() / size,
        )
        # A few steps of the power method find the strongest pattern that rows share.
        errors /= length
        pattern = errors[np.square(errors).sum(1).argmax()]
        for _ in range(3):
            pattern = errors @ (pattern / norm(pattern)) @ errors
        return ErrorStatistics(
            size, np.abs(errors).max() * np.sqrt(errors.size), signed_bias, norm(pattern)
        )

    def resembles(self, other: ElementErrors, least: float, most: float) -> bool:
        """Whether these could be errors of the same kind, from `least` to `most` times as large."""
        ours, theirs, chance = self.statistics, other.statistics, 4 / np.sqrt(self.errors.size)
        slack = 0.25 + chance
        return bool(
            least * theirs.size / (1 + chance) <= ours.size <= most * theirs.size * (1 + chance)
            and ours.peak_to_rms <= 3 * theirs.peak_to_rms
            and all(
                min(0, usual) - slack <= bias <= max(0, usual) + slack
                for bias, usual in zip(ours.signed_bias, theirs.signed_bias, strict=True)
            )
            and ours.row_correlation <= theirs.row_correlation + 0.3
        )
