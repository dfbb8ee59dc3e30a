"""The correctly rounded power. Unlike the other elementary functions, it has exact ties."""

from __future__ import annotations

from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from . import enclosures, ziv
from .basic import mul_kernel
from .blocks import elementwise
from .formats import F32, Bits, Format
from .rounding import round_signed, sign_of, unpack


def pow(x: ArrayLike, y: ArrayLike, *, format: Format = F32) -> Bits:
    """x**y, correctly rounded, with the special values of C.

    It is 1 if y is zero or x is 1, even beside a NaN, and for -1 to an infinite power. Any other
    NaN gives NaN, as does a finite, negative x to a finite power that is not an integer. The result
    has the sign of x, -0 and -inf included, only where y is an odd integer.

    Args:
        x: Bit patterns.
        y: Bit patterns that broadcast with `x`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x, y = sf.to_bits(np.float32([[2, -8, np.nan], [0.5, 0.5, 0]]))
        >>> print(sf.from_bits(sf.pow(x, y)))
        [1.4142135       nan 1.       ]
    """
    return elementwise(_kernel, format, x, y)


def _kernel(x: Bits, y: Bits, format: Format) -> Bits:
    base, size = x & format.magnitude_mask, y & format.magnitude_mask
    significand, exponent = unpack(y, format)
    dropped = np.clip(-exponent, 0, 62)
    whole = significand >> dropped << dropped == significand
    odd = significand >> dropped & whole & (exponent <= 0)
    limiting = (base == 0) | (np.maximum(base, size) == format.infinity)
    negative = sign_of(x, format)
    invalid = (np.maximum(base, size) > format.infinity) | (negative == 1) & ~whole & ~limiting
    result = np.where((base > format.one) == (sign_of(y, format) == 0), format.infinity, 0)
    result[base == format.one] = format.one
    square = y == format.one + (1 << format.fraction_bits)
    result[square] = mul_kernel(base[square], base[square], format)
    pending = ~(limiting | invalid | square) & (base != format.one) & (size != 0)
    result[pending] = ziv.rounded(enclosures.pow, [base[pending], y[pending]], format, _exactly)
    result = np.where(invalid, format.nan, result | (negative & odd) * format.sign_bit)
    return np.where((size == 0) | (x == format.one), format.one, result)


def _exactly(x: int, y: int, format: Format) -> int | None:
    """x**y for a positive x other than 1, if it is a short multiple of a power of two."""
    (odd, scale), (count, shift) = _odd_part(x, format), _odd_part(y, format)
    for _ in range(-shift):
        if scale % 2 or isqrt(odd) ** 2 != odd:
            return None
        odd, scale = isqrt(odd), scale // 2
    count <<= max(shift, 0)
    # A longer power of an odd number has too many bits to be a tie, and its reciprocal has no end.
    if odd > 1 and (count > format.precision or sign_of(y, format)):
        return None
    return int(round_signed(odd**count, scale * (-count if sign_of(y, format) else count), format))


def _odd_part(bits: int, format: Format) -> tuple[int, int]:
    significand, exponent = unpack(bits, format)
    zeros = (significand & -significand).bit_length() - 1
    return significand >> zeros, exponent + zeros
