"""add, sub, mul, div, sqrt and fma: the exact result, rounded once to nearest even."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .blocks import elementwise, require_narrow
from .formats import F32, Bits, Format, operand_bits
from .integers import (
    Integers,
    choose,
    divide_scaled,
    larger,
    multiply_high,
    shift_right_sticky,
    smaller,
    with_sign,
)
from .rounding import WORK_BITS, is_nan, normalise, round_pack, sign_of, unpack


def add(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a + b, rounded once.

    A NaN or opposite infinities give NaN. A zero sum is +0, except that -0 + -0 is -0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1, np.inf], [2**-24, -np.inf]]))
        >>> print(sf.from_bits(sf.add(a, b)))
        [ 1. nan]
    """
    return elementwise(add_kernel, format, a, b)


def sub(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a - b, rounded once.

    A NaN or equal infinities give NaN. A zero difference is +0, except that -0 - +0 is -0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[3, -0.0], [1, 0]]))
        >>> print(sf.from_bits(sf.sub(a, b)))
        [ 2. -0.]
    """
    return add(a, neg(b, format=format), format=format)


def mul(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a * b, rounded once.

    A NaN, or zero times infinity, gives NaN. A zero or infinite result is negative if the signs
    differ.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[-1, 0], [0, np.inf]]))
        >>> print(sf.from_bits(sf.mul(a, b)))
        [-0. nan]
    """
    return elementwise(mul_kernel, format, a, b)


def div(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """a / b, rounded once.

    A NaN, 0 / 0 or inf / inf gives NaN, and anything else over zero an infinity. A zero or infinite
    result is negative if the signs differ.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1, 1, 0], [3, -0.0, 0]]))
        >>> print(sf.from_bits(sf.div(a, b)))
        [0.33333334       -inf        nan]
    """
    return elementwise(_div_kernel, format, a, b)


def sqrt(a: ArrayLike, *, format: Format = F32) -> Bits:
    """The square root, rounded once. It is -0 at -0, NaN below that or for NaN, and inf at inf.

    Args:
        a: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([2, -0.0, -1]))
        >>> print(sf.from_bits(sf.sqrt(x)))
        [ 1.4142135 -0.               nan]
    """
    return elementwise(_sqrt_kernel, format, a)


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike, *, format: Format = F32) -> Bits:
    """a * b + c, rounded once, so the product itself cannot overflow.

    A NaN, zero times infinity, or opposite infinities give NaN. An exact zero is -0 only if both
    the product and c are.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        c: Bit patterns that broadcast with both.
        format: Their format, and that of the result, at most as wide as F32.

    Example:
        >>> import softfloat as sf
        >>> a, b, c = sf.to_bits(np.float32([4097, 4097, -(2**24)]))
        >>> sf.from_bits(sf.fma(a, b, c)).item()
        8193.0
    """
    require_narrow("fma", format)
    return elementwise(_fma_kernel, format, a, b, c)


def prelu(x: ArrayLike, slope: ArrayLike, *, format: Format = F32) -> Bits:
    """x * slope where x < 0, and x elsewhere, so -0 stays whatever the slope. A NaN x gives NaN.

    Args:
        x: Bit patterns.
        slope: Bit patterns that broadcast with `x`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x, slope = sf.to_bits(np.float32([[-2, 2], [0.25, 0.25]]))
        >>> print(sf.from_bits(sf.prelu(x, slope)))
        [-0.5  2. ]
    """
    return elementwise(_prelu_kernel, format, x, slope)


def neg(a: ArrayLike, *, format: Format = F32) -> Bits:
    """`a` with its sign bit flipped, also for zeros, infinities and NaNs.

    Args:
        a: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, 0]))
        >>> print(sf.from_bits(sf.neg(x)))
        [-1. -0.]
    """
    return np.asarray(operand_bits(a, format) ^ format.sign_bit)


def absolute(a: ArrayLike, *, format: Format = F32) -> Bits:
    """`a` with its sign bit cleared, also for zeros, infinities and NaNs.

    Args:
        a: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-1, -0.0]))
        >>> print(sf.from_bits(sf.absolute(x)))
        [1. 0.]
    """
    return np.asarray(operand_bits(a, format) & format.magnitude_mask)


def add_kernel(a: Integers, b: Integers, format: Format) -> Integers:
    size_a, size_b = a & format.magnitude_mask, b & format.magnitude_mask
    big, small = larger(size_a, size_b), smaller(size_a, size_b)
    opposed = sign_of(a ^ b, format)
    sign = sign_of(a, format) ^ (opposed & (size_b > size_a))
    high, exponent = unpack(big, format)
    low, low_exponent = unpack(small, format)
    guard = WORK_BITS - 1 - format.precision
    low = shift_right_sticky(low << guard, exponent - low_exponent)
    cancels = (big == small) & (opposed == 1)
    total = (high << guard) + with_sign(low, opposed)
    finite = round_pack(choose(cancels, 0, sign), total, exponent - guard, format)
    invalid = (big > format.infinity) | cancels
    special = choose(invalid, format.nan, format.infinity | sign * format.sign_bit)
    return choose(big < format.infinity, finite, special)


def special_product(a: Integers, b: Integers, format: Format) -> Integers:
    """a * b where that is infinite or NaN before any rounding, and 0 elsewhere."""
    size_a, size_b = a & format.magnitude_mask, b & format.magnitude_mask
    big = larger(size_a, size_b)
    invalid = (big > format.infinity) | (smaller(size_a, size_b) == 0)
    special = choose(invalid, format.nan, format.infinity | (a ^ b) & format.sign_bit)
    return choose(big < format.infinity, 0, special)


def exact_product(a: Integers, b: Integers, format: Format) -> tuple[Integers, Integers, Integers]:
    """(sign, significand, exponent) of the product of finite values, up to binary32."""
    significand_a, exponent_a = unpack(a, format)
    significand_b, exponent_b = unpack(b, format)
    return sign_of(a ^ b, format), significand_a * significand_b, exponent_a + exponent_b


def mul_kernel(a: Integers, b: Integers, format: Format) -> Integers:
    special = special_product(a, b, format)
    product = exact_product if 2 * format.precision <= WORK_BITS else _sticky_product
    return choose(special == 0, round_pack(*product(a, b, format), format), special)


def _sticky_product(a: Bits, b: Bits, format: Format) -> tuple[Integers, Integers, Integers]:
    """For binary64: the leading 57 or 58 bits, the last of them set if any further one is."""
    left, exponent_a = normalise(*unpack(a, format), 55)
    right, exponent_b = normalise(*unpack(b, format), 55)
    # The product wraps around, which leaves its low bits right.
    lost = left * right & (1 << 52) - 1
    significand = multiply_high(left, right, 52) | (lost != 0)
    return sign_of(a ^ b, format), significand, exponent_a + exponent_b + 52


def _div_kernel(a: Bits, b: Bits, format: Format) -> Integers:
    size_a, size_b = a & format.magnitude_mask, b & format.magnitude_mask
    dividend, exponent_a = normalise(*unpack(a, format), format.precision)
    divisor, exponent_b = normalise(*unpack(b, format), format.precision)
    shift = format.precision + 2
    quotient, remainder = divide_scaled(dividend, larger(divisor, 1), shift, format.precision)
    size = round_pack(0, quotient | (remainder != 0), exponent_a - exponent_b - shift, format)
    size = choose(size_b == format.infinity, 0, size)
    infinite = (size_a == format.infinity) | (size_b == 0)
    size = choose(infinite, format.infinity, size)
    invalid = (larger(size_a, size_b) > format.infinity) | infinite & (size_a == size_b)
    return choose(invalid, format.nan, size | (a ^ b) & format.sign_bit)


def _sqrt_kernel(a: Bits, format: Format) -> Integers:
    pairs, root_bits = format.precision // 2 + 1, format.precision + 2
    square, exponent = normalise(*unpack(a, format), 2 * pairs - 1)
    square <<= exponent & 1
    root = rest = np.zeros_like(a)
    # By hand: each step brings down two bits of the square, and then zeros, for one of the root.
    for pair in reversed(range(pairs - root_bits, pairs)):
        rest = rest << 2 | (square >> 2 * pair & 3 if pair >= 0 else 0)
        fits = rest > root << 2
        root, rest = root << 1 | fits, rest - fits * (root << 2 | 1)
    result = round_pack(0, root | (rest != 0), (exponent >> 1) + pairs - root_bits, format)
    result = choose(is_nan(a, format) | (sign_of(a, format) == 1), format.nan, result)
    return choose((a == format.infinity) | (square == 0), a, result)


def _fma_kernel(a: Bits, b: Bits, c: Bits, format: Format) -> Integers:
    sign_p, product, exponent_p = exact_product(a, b, format)
    product, exponent_p = normalise(product, exponent_p, WORK_BITS - 1)
    sign_c = sign_of(c, format)
    addend, exponent_c = normalise(*unpack(c, format), WORK_BITS - 1)
    exponent_p = choose(product == 0, exponent_c, exponent_p)
    exponent_c = choose(addend == 0, exponent_p, exponent_c)
    exponent = larger(exponent_p, exponent_c)
    # Both end in 13 or more zeros, so bits are lost only where at most one leading bit cancels.
    total = with_sign(shift_right_sticky(product, exponent - exponent_p), sign_p)
    total += with_sign(shift_right_sticky(addend, exponent - exponent_c), sign_c)
    sign = choose(total == 0, sign_p & sign_c, total < 0)
    special = special_product(a, b, format)
    finite = (special == 0) & (c & format.magnitude_mask < format.infinity)
    return choose(
        finite, round_pack(sign, abs(total), exponent, format), add_kernel(special, c, format)
    )


def _prelu_kernel(x: Bits, slope: Bits, format: Format) -> Integers:
    scaled = (sign_of(x, format) == 1) & (x != format.sign_bit) | is_nan(x, format)
    return choose(scaled, mul_kernel(x, slope, format), x)
