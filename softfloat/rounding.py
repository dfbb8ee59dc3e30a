"""Taking bit patterns apart, and the one rounding step in which every operation ends."""

from __future__ import annotations

from enum import Enum
from fractions import Fraction

from .formats import Format
from .integers import Integers, bit_length, choose, larger, smaller

WORK_BITS = 62


class Rounding(Enum):
    """IEEE 754's rounding directions."""

    NEAREST_EVEN = "to nearest"
    NEAREST_AWAY = "ties away"
    TOWARD_ZERO = "toward zero"
    UP = "upward"
    DOWN = "downward"


def sign_of(bits: Integers, format: Format) -> Integers:
    return bits >> (format.width - 1) & 1


def is_nan(bits: Integers, format: Format) -> Integers:
    return bits & format.magnitude_mask > format.infinity


def unpack(bits: Integers, format: Format) -> tuple[Integers, Integers]:
    """(significand, exponent) with |value| = significand * 2**exponent.

    Infinities and NaNs come out as large finite numbers, so callers treat them apart.
    """
    magnitude = bits & format.magnitude_mask
    binade = larger(magnitude >> format.fraction_bits, 1) - 1
    return magnitude - (binade << format.fraction_bits), binade + format.lowest_exponent


def normalise(significand: Integers, exponent: Integers, bits: int) -> tuple[Integers, Integers]:
    """The same value with a significand of exactly `bits` bits, unless it is zero."""
    shift = bits - bit_length(significand)
    return significand << shift, exponent - shift


def round_pack(
    sign: Integers, significand: Integers, exponent: Integers, format: Format
) -> Integers:
    """The pattern nearest to ±significand * 2**exponent, ties to even. A zero keeps `sign`.

    0 <= significand < 2**62. An inexact significand must have its low bit set, and at least two
    bits more than the format's precision.
    """
    significand, exponent = normalise(significand, exponent, WORK_BITS)
    dropped = larger(format.lowest_exponent - exponent, WORK_BITS - format.precision)
    binade = smaller(exponent + dropped - format.lowest_exponent, 2 * format.bias)
    dropped = smaller(dropped, WORK_BITS + 1)
    odd = significand >> dropped & 1
    kept = significand + ((1 << (dropped - 1)) - 1 + odd) >> dropped
    # The leading bit of `kept` carries into the exponent field, also when rounding overflows it.
    base = binade << format.fraction_bits
    magnitude = base + smaller(kept, format.infinity - base)
    return choose(significand == 0, 0, magnitude) | sign * format.sign_bit


def round_signed(value: Integers, exponent: Integers, format: Format) -> Integers:
    """The pattern nearest to value * 2**exponent. A Python integer may have any size."""
    magnitude = abs(value)
    if type(value) is int:
        excess = max(magnitude.bit_length() - WORK_BITS, 0)
        magnitude = magnitude >> excess | (magnitude & ((1 << excess) - 1) != 0)
        exponent += excess
    return round_pack(choose(value < 0, 1, 0), magnitude, exponent, format)


def round_rational(value: Fraction, format: Format) -> int:
    """The pattern nearest to a rational number."""
    shift = WORK_BITS + value.denominator.bit_length()
    quotient, remainder = divmod(abs(value.numerator) << shift, value.denominator)
    magnitude = quotient | (remainder != 0)
    return int(round_signed(-magnitude if value < 0 else magnitude, -shift, format))
