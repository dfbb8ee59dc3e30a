"""A true value with bounds on the error that a kernel can have made in it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array

from .precision import Precision

# Noise exceeds this many deviations with probability below 2 exp(-32), which is 2.6e-14.
DEVIATIONS = 8.0


class Bounded(NamedTuple):
    """The fields are binary64 arrays or numbers that broadcast together.

    The error is at most `worst`. It is also a part of at most `bias`, plus independent noise of
    deviation at most `noise`. An infinite bound says that nothing is known.
    """

    value: Any
    worst: Any = 0.0
    bias: Any = 0.0
    noise: Any = 0.0
    # The length of the dot product that made it, which a later addend might have joined.
    terms: Any = 0.0

    @staticmethod
    def of(records: Array) -> Bounded:
        return Bounded(*(records[name] for name in Bounded._fields))

    def records(self) -> Array:
        """One record for each element, so that NumPy can move the fields together."""
        if all(type(field) is float and not field for field in self[1:]):
            result = np.zeros(np.shape(self.value), _RECORD)
            result["value"] = self.value
            return result
        result = np.empty(np.shape(self.value), _RECORD)
        for name, field in zip(self._fields, self, strict=True):
            result[name] = field
        # An infinity or NaN is right only if what led to it was known.
        if not np.isfinite(sum(np.sum(field) for field in self[:4])):
            odd = ~np.isfinite(result["value"] + result["worst"] + result["bias"] + result["noise"])
            for name in ("worst", "bias"):
                result[name][np.isnan(result[name])] = np.inf
            result["bias"][~np.isfinite(result["noise"])] = np.inf
            result["noise"][odd] = 0
        return result

    @property
    def likely(self) -> Any:
        """The probabilistic bound."""
        return np.minimum(self.worst, self.bias + DEVIATIONS * self.noise)

    def shared(self) -> Bounded:
        """For a value that many elements use: their errors from it are no longer independent."""
        return self._replace(bias=self.likely, noise=0.0)

    def plus(self, error: Any) -> Bounded:
        """With a further error of at most this size, which may be systematic."""
        return self._replace(worst=self.worst + error, bias=self.bias + error)

    def rounded(self, precision: Precision, units: float = 1) -> Bounded:
        """After a step that errs by that many times the precision's unit."""
        magnitude = finite_size(self.value)

        def grown(error: Any, reach: Any) -> Any:
            size = magnitude + reach
            floor = np.minimum(max(units, 1) * precision.floor, 2 * size)
            error = error + units * precision.unit * size + floor
            # A step that may overflow could give anything.
            overflows = np.asarray(size > precision.largest)
            return np.where(overflows, np.inf, error) if overflows.any() else error

        return self._replace(
            worst=grown(self.worst, self.worst), bias=grown(self.bias, self.likely)
        )

    def stored(self, precision: Precision) -> Bounded:
        """After conversion to a format, which leaves alone what it can hold."""
        if not np.any(exact := self.worst == 0):
            return self.rounded(precision)
        return chosen(exact & fits(self.value, precision), self, self.rounded(precision))


_RECORD = np.dtype([(name, np.float64) for name in Bounded._fields])


def chosen(condition: Any, yes: Bounded, no: Bounded) -> Bounded:
    if not np.any(condition) and all(np.shape(x) == np.shape(condition) for x in no[:4]):
        return no
    return Bounded(*(np.where(condition, a, b) for a, b in zip(yes, no, strict=True)))


def finite_size(value: Any) -> Any:
    """|value|, or 0 for an infinity or NaN, which rounding leaves alone."""
    size = np.abs(value)
    return size if size.max(initial=0) < np.inf else np.where(size < np.inf, size, 0.0)


def fits(value: Any, precision: Precision) -> Any:
    size = finite_size(value)
    steps = np.frexp(size)[0] / precision.unit
    whole = (steps == np.rint(steps)) & (size <= precision.largest)
    small = (size > 0) & (size < precision.smallest_normal)
    if not small.any():
        return whole
    on_grid = size % 2.0**precision.format.lowest_exponent == 0
    return whole & (~small | on_grid & (precision.floor < precision.smallest_normal))


def grain(values: Array, axis: int | None) -> Any:
    """The largest power of two that divides all the finite values along an axis."""
    fraction, exponent = np.frexp(finite_size(values))
    digits = (fraction * 2.0**53).astype(np.int64)
    lowest = np.where(digits == 0, np.inf, np.ldexp(digits & -digits, exponent - 53))
    return lowest.min(axis, initial=np.inf, keepdims=axis is not None)
