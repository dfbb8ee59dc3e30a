"""Bounds of the basic elementwise primitives. Their own roundings are taken at their worst."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .bounded import Bounded, chosen, finite_size, fits
from .precision import Precision

# GPUs divide to 2.5 ULP, and CPU kernels multiply by a rounded reciprocal.
_DIVISION_UNITS = 5


def add(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    total = Bounded(a.value + b.value, *(x + y for x, y in zip(a[1:], b[1:], strict=True)))
    size_a, size_b = finite_size(a.value), finite_size(b.value)
    # A kernel may scale each side before it adds them, and may start a dot product from an addend.
    units_a, units_b = (precision.unit * (1 + x.terms) for x in (b, a))
    refolded = total.plus(
        units_a * size_a + units_b * size_b + precision.unit * np.minimum(size_a, size_b)
    )
    nothing_added = (size_a + a.worst == 0) | (size_b + b.worst == 0)
    result = chosen(nothing_added, total, refolded.rounded(precision))
    if np.any(huge := np.maximum(size_a, size_b) > precision.largest / 2):
        # A mask of the type's lowest value absorbs a score, and so does not overflow.
        rest = np.minimum(size_a, size_b)
        absorbed = huge & (rest + total.worst < precision.unit * precision.largest / 8)
        result = chosen(absorbed, total.plus(rest), result)
    return _exact_if_not_finite(result, a, b)


def sub(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    return add(a, neg(b, precision), precision)


def mul(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    size_a, size_b = np.abs(a.value), np.abs(b.value)
    product = Bounded(
        a.value * b.value,
        size_a * b.worst + size_b * a.worst + a.worst * b.worst,
        size_a * b.bias + size_b * a.bias + a.likely * b.likely,
        size_a * b.noise + size_b * a.noise,
        a.terms + b.terms,
    )
    return _exact_if_not_finite(_scaled_first(product, precision).rounded(precision), a, b)


def div(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    value = a.value / b.value
    size = np.abs(value)
    least, likely_least = (np.maximum(np.abs(b.value) - error, 0) for error in (b.worst, b.likely))
    quotient = Bounded(
        value,
        (a.worst + size * b.worst) / least,
        (a.bias + size * b.bias) / likely_least,
        (a.noise + size * b.noise) / likely_least,
        a.terms,
    )
    quotient = _scaled_first(quotient, precision)
    # A power of two has an exact reciprocal, so no way of dividing by it rounds a normal result.
    exact = (quotient.worst == 0) & (np.abs(np.frexp(b.value)[0]) == 0.5) & fits(value, precision)
    exact &= (size >= precision.smallest_normal) & fits(1 / b.value, precision)
    result = chosen(exact, quotient, quotient.rounded(precision, _DIVISION_UNITS))
    return _exact_if_not_finite(result, a, b)


def _scaled_first(x: Bounded, precision: Precision) -> Bounded:
    """A kernel may scale the terms of a dot product, and each can then underflow."""
    return x.plus(x.terms * precision.floor * (np.abs(x.value) + x.worst > 0))


def fma(a: Bounded, b: Bounded, c: Bounded, precision: Precision) -> Bounded:
    return add(mul(a, b, precision), c, precision)


def neg(x: Bounded, precision: Precision) -> Bounded:
    return x._replace(value=-x.value)


def absolute(x: Bounded, precision: Precision) -> Bounded:
    return _kinked(x, np.abs(x.value))


def maximum(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    value = np.maximum(a.value, b.value)
    worst, likely = (
        np.maximum(overtaking(a.value, value, error_a), overtaking(b.value, value, error_b))
        for error_a, error_b in ((a.worst, b.worst), (a.likely, b.likely))
    )
    clear = np.abs(a.value - b.value) > a.likely + b.likely
    winner = chosen(a.value > b.value, a, b)
    return Bounded(value, worst, np.where(clear, winner.bias, likely), clear * winner.noise)


def minimum(a: Bounded, b: Bounded, precision: Precision) -> Bounded:
    return neg(maximum(neg(a, precision), neg(b, precision), precision), precision)


def prelu(x: Bounded, slope: Bounded, precision: Precision) -> Bounded:
    scaled = mul(x, slope, precision)
    result = chosen(x.value >= 0, x, scaled)
    worst = np.where(np.abs(x.value) > x.worst, result.worst, np.maximum(x.worst, scaled.worst))
    clear = np.abs(x.value) > x.likely
    bias = np.where(clear, result.bias, np.maximum(x.likely, scaled.likely))
    return Bounded(result.value, worst, bias, clear * result.noise)


def overtaking(value: Any, top: Any, error: Any) -> Any:
    """How far a candidate with this error could move a maximum of `top`."""
    gap = np.where(value == top, 0.0, top - value)
    return np.where(error == np.inf, np.inf, np.fmax(error - gap, 0))


def _kinked(x: Bounded, value: Any) -> Bounded:
    """Noise that straddles a kink at zero no longer averages to zero."""
    clear = np.abs(x.value) > x.likely
    return Bounded(value, x.worst, np.where(clear, x.bias, x.likely), clear * x.noise)


def _exact_if_not_finite(result: Bounded, a: Bounded, b: Bounded) -> Bounded:
    """An infinite or NaN result is certain, unless a finite operand might be zero or unknown."""
    odd = ~np.isfinite(result.value)
    if not odd.any():
        return result
    known = [(x.worst == 0) | (x.worst < np.abs(x.value)) for x in (a, b)]
    return chosen(odd & known[0] & known[1], Bounded(result.value), result)


RULES: dict[str, Callable[..., Bounded]] = {
    rule.__name__: rule
    for rule in (add, sub, mul, div, fma, neg, absolute, maximum, minimum, prelu)
}
