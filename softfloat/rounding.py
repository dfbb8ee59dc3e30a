"""Taking bit patterns apart, and the one rounding step in which every operation ends."""

from __future__ import annotations

from enum import Enum
from fractions import Fraction

from .formats import Format
from .integers import Integers, bit_length, choose, larger, smaller

WORK_BITS = 62


class Rounding(Enum):
    """IEEE 754's rounding directions. `UP` is toward +infinity, and `DOWN` toward -infinity.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32(2049))
        >>> up = sf.convert(x, to=sf.F16, rounding=sf.Rounding.UP)
        >>> sf.from_bits(up, format=sf.F16).item()
        2050.0
    """

    NEAREST_EVEN = "to nearest"
    NEAREST_AWAY = "ties away"
    TOWARD_ZERO = "toward zero"
    UP = "upward"
    DOWN = "downward"


# Looking a member up in its enum would slow the scalar paths.
_NEAREST_EVEN = Rounding.NEAREST_EVEN
_NEAREST = (Rounding.NEAREST_EVEN, Rounding.NEAREST_AWAY)


def sign_of(bits: Integers, format: Format) -> Integers:
    return bits >> format.magnitude_bits & 1


def is_nan(bits: Integers, format: Format) -> Integers:
    if format.has_infinity:
        return bits & format.magnitude_mask > format.infinity
    if format.has_negative_zero:
        return bits & format.magnitude_mask > format.largest
    return bits == format.nan


def unpack(bits: Integers, format: Format) -> tuple[Integers, Integers]:
    """(significand, exponent) with |value| = significand * 2**exponent.

    Infinities and NaNs come out as finite numbers, so callers treat them apart.
    """
    magnitude = bits & format.magnitude_mask
    binade = larger(magnitude >> format.fraction_bits, format.lowest_normal_field) - 1
    return magnitude - (binade << format.fraction_bits), binade + format.base_exponent


def normalise(significand: Integers, exponent: Integers, bits: int) -> tuple[Integers, Integers]:
    """The same value with a significand of exactly `bits` bits, unless it is zero."""
    shift = bits - bit_length(significand)
    return significand << shift, exponent - shift


def shift_right_rounded(
    sign: Integers, magnitude: Integers, count: Integers, rounding: Rounding
) -> Integers:
    """The magnitude of ±magnitude / 2**count, rounded. magnitude < 2**62, and 1 <= count <= 63."""
    kept = magnitude >> count
    if rounding is _NEAREST_EVEN:
        return magnitude + ((1 << (count - 1)) - 1 + (kept & 1)) >> count
    if rounding is Rounding.NEAREST_AWAY:
        return magnitude + (1 << (count - 1)) >> count
    return kept + (_away_from_zero(sign, rounding) & (kept << count != magnitude))


def _away_from_zero(sign: Integers, rounding: Rounding) -> Integers:
    """Where a directed rounding takes magnitudes up."""
    return rounding is not Rounding.TOWARD_ZERO and sign == (rounding is Rounding.DOWN)


def round_pack(
    sign: Integers,
    significand: Integers,
    exponent: Integers,
    format: Format,
    rounding: Rounding = Rounding.NEAREST_EVEN,
    saturate: bool = False,
) -> Integers:
    """±significand * 2**exponent as a pattern, by the rules of `convert`. A zero keeps `sign`.

    0 <= significand < 2**62. An inexact significand must have its low bit set, and at least two
    bits more than the format's precision.
    """
    significand, exponent = normalise(significand, exponent, WORK_BITS)
    dropped = larger(format.lowest_exponent - exponent, WORK_BITS - format.precision)
    binade = smaller(
        exponent + dropped - format.base_exponent, format.largest >> format.fraction_bits
    )
    kept = shift_right_rounded(sign, significand, smaller(dropped, WORK_BITS + 1), rounding)
    # The leading bit of `kept` carries into the exponent field, also when rounding overflows it.
    base = binade << format.fraction_bits
    magnitude = choose(significand == 0, 0, base + smaller(kept, format.infinity - base))
    if rounding not in _NEAREST:
        magnitude = smaller(magnitude, format.largest + _away_from_zero(sign, rounding))
    if not format.has_zero:
        too_small = (significand == 0) | (dropped > WORK_BITS - format.precision)
        magnitude = choose(too_small | (sign == 1), -1, magnitude)
    return pack(sign, magnitude, format, saturate)


def pack(sign: Integers, magnitude: Integers, format: Format, saturate: bool) -> Integers:
    """The pattern for a magnitude, which is `format.infinity` above the range and -1 below it."""
    if not format.has_sign:
        magnitude = choose((sign == 1) & (magnitude != 0), -1, magnitude)
    if saturate or not format.has_nan:
        magnitude = larger(smaller(magnitude, format.largest), 0)
    if not format.has_negative_zero:
        sign = sign & (magnitude != 0)
    bits = magnitude | sign * format.sign_bit
    if format.has_infinity:
        return bits
    return choose((magnitude < 0) | (magnitude > format.largest), format.nan, bits)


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
