"""Rounding to integers, and the remainder. Every result is exact."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .blocks import elementwise
from .formats import F32, Bits, Format
from .integers import Integers, choose, larger, smaller
from .rounding import is_nan, round_pack, sign_of, unpack


def floor(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The integer at or below x. A zero result has the sign of x."""
    return _to_integral(x, format, lambda sign, odd, unit: sign * (unit - 1))


def ceil(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The integer at or above x. A zero result has the sign of x."""
    return _to_integral(x, format, lambda sign, odd, unit: (1 - sign) * (unit - 1))


def round(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The nearest integer, ties to even. A zero result has the sign of x."""
    return _to_integral(x, format, lambda sign, odd, unit: unit // 2 - 1 + odd)


def fmod(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a - n * b, with n the quotient cut toward zero. It has the sign of a.

    An infinite a or a zero b gives NaN, and an infinite b gives a.
    """
    return elementwise(_fmod_kernel, format, a, b)


def _to_integral(x: ArrayLike, format: Format, push: Callable[..., Bits]) -> Bits:
    """`push` says what to add to the significand before its fraction is cut off."""

    def kernel(bits: Bits, format: Format) -> Integers:
        sign, (significand, exponent) = sign_of(bits, format), unpack(bits, format)
        dropped = np.clip(-exponent, 1, format.precision + 1)
        size = significand + push(sign, significand >> dropped & 1, 1 << dropped) >> dropped
        result = choose(exponent < 0, round_pack(sign, size, 0, format), bits)
        return choose(is_nan(bits, format), format.nan, result)

    return elementwise(kernel, format, x)


def _fmod_kernel(a: Bits, b: Bits, format: Format) -> Integers:
    size_a, size_b = a & format.magnitude_mask, b & format.magnitude_mask
    (rest, exponent_a), (divisor, exponent) = unpack(a, format), unpack(b, format)
    divisor, gap = larger(divisor, 1), larger(exponent_a - exponent, 0)
    while True:
        step = smaller(gap, 63 - format.precision)
        rest, gap = (rest << step) % divisor, gap - step
        if not gap.any():
            break
    result = choose(size_a < size_b, a, round_pack(sign_of(a, format), rest, exponent, format))
    invalid = (size_a >= format.infinity) | (size_b > format.infinity) | (size_b == 0)
    return choose(invalid, format.nan, result)
