"""Rounding by rational arithmetic. None of it shares code with `softfloat`."""

import bisect
import math
from fractions import Fraction


def value_of(bits, format):
    """A pattern as a Fraction, or as a float if it is infinite or NaN."""
    negative, rest = divmod(int(bits), 1 << (format.exponent_bits + format.fraction_bits))
    if rest > format.infinity:
        return math.nan
    size = math.inf if rest == format.infinity else _size(rest, format)
    return -size if negative else size


def _size(pattern, format):
    field, fraction = divmod(pattern, 1 << format.fraction_bits)
    whole = Fraction(fraction, 1 << format.fraction_bits) + (field > 0)
    return whole * Fraction(2) ** (max(field, 1) - format.bias)


def nearest(value, format):
    """The nearest pattern, ties to even, found by searching the ordered list of all values."""
    if value != value:
        return format.nan
    size, patterns = abs(value), range(format.infinity + 1)
    above = bisect.bisect_left(patterns, size, key=lambda pattern: _size(pattern, format))
    if above > format.infinity:
        above = format.infinity
    elif above:
        gap = _size(above, format) + _size(above - 1, format) - 2 * size
        above -= gap > 0 or (gap == 0 and above % 2 == 1)
    return above | (format.sign_bit if value < 0 else 0)
