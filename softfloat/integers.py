"""Integer helpers that take int64 arrays and Python integers alike.

Code written with them runs vectorised on many values, and on one value at any width.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

# An int64 array or a Python int. A union would need a cast on nearly every line that uses it.
Integers: TypeAlias = Any


def choose(condition: Any, yes: Integers, no: Integers) -> Integers:
    if type(condition) is bool:
        return yes if condition else no
    return np.where(condition, yes, no)


def larger(a: Integers, b: Integers) -> Integers:
    return max(a, b) if type(a) is int and type(b) is int else np.maximum(a, b)


def smaller(a: Integers, b: Integers) -> Integers:
    return min(a, b) if type(a) is int and type(b) is int else np.minimum(a, b)


def with_sign(magnitude: Integers, sign: Integers) -> Integers:
    """-magnitude where `sign` is 1, and magnitude where it is 0."""
    return (magnitude ^ -sign) + sign


def bit_length(value: Integers) -> Integers:
    """The number of significant bits of a value that is not negative."""
    if type(value) is int:
        return value.bit_length()
    smeared = value | value >> 1
    for shift in (2, 4, 8, 16, 32):
        smeared |= smeared >> shift
    return np.bitwise_count(smeared).astype(np.int64)


def shift_right_sticky(value: Integers, count: Integers) -> Integers:
    """value >> count, with the low bit set if any bit was lost. 0 <= value < 2**62."""
    count = smaller(count, 62)
    kept = value >> count
    return kept | (kept << count != value)


def multiply_high(a: Integers, b: Integers, bits: int) -> Integers:
    """floor(a * b / 2**bits). For arrays, `bits` is even and |a|, |b| < 2**(bits + 3) <= 2**60."""
    if type(a) is int and type(b) is int:
        return a * b >> bits
    half = bits // 2
    mask = (1 << half) - 1
    a_high, a_low, b_high, b_low = a >> half, a & mask, b >> half, b & mask
    return a_high * b_high + (a_high * b_low + a_low * b_high + (a_low * b_low >> half) >> half)


def divide_scaled(a: Integers, b: Integers, shift: int, width: int) -> tuple[Integers, Integers]:
    """divmod(a << shift, b) by long division, for 0 <= a and 0 < b < 2**width."""
    if type(a) is int and type(b) is int:
        return divmod(a << shift, b)
    quotient, remainder = divmod(a, b)
    while shift:
        step = min(shift, 63 - width)
        digit, remainder = divmod(remainder << step, b)
        quotient = (quotient << step) + digit
        shift -= step
    return quotient, remainder
