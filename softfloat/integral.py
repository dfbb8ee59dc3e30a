"""Rounding to integers, and the remainder. Every result is exact."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .blocks import elementwise
from .formats import F32, Bits, Format
from .integers import Integers, choose, larger, smaller
from .rounding import Rounding, is_nan, round_pack, shift_right_rounded, sign_of, unpack


def floor(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The integer at or below x. A zero result has the sign of x.

    An infinity stays as it is, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-0.5, 2.5]))
        >>> print(sf.from_bits(sf.floor(x)))
        [-1.  2.]
    """
    return _to_integral(x, format, Rounding.DOWN)


def ceil(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The integer at or above x. A zero result has the sign of x.

    An infinity stays as it is, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-0.5, 2.5]))
        >>> print(sf.from_bits(sf.ceil(x)))
        [-0.  3.]
    """
    return _to_integral(x, format, Rounding.UP)


def round(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The nearest integer, ties to even. A zero result has the sign of x.

    An infinity stays as it is, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-0.5, 2.5, 3.5]))
        >>> print(sf.from_bits(sf.round(x)))
        [-0.  2.  4.]
    """
    return _to_integral(x, format, Rounding.NEAREST_EVEN)


def fmod(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a - n * b exactly, with n the quotient rounded toward zero. It has the sign of a.

    A NaN, an infinite a or a zero b gives NaN. Otherwise an infinite b gives a.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[-7, 1], [2, 0]]))
        >>> print(sf.from_bits(sf.fmod(a, b)))
        [-1. nan]
    """
    return elementwise(_fmod_kernel, format, a, b)


def _to_integral(x: ArrayLike, format: Format, rounding: Rounding) -> Bits:
    def kernel(bits: Bits, format: Format) -> Integers:
        sign, (significand, exponent) = sign_of(bits, format), unpack(bits, format)
        dropped = np.clip(-exponent, 1, format.precision + 1)
        size = shift_right_rounded(sign, significand, dropped, rounding)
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
