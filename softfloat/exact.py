"""The `exact` arithmetic: sums held in full as digits of a long integer, then rounded once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from .basic import add_kernel, special_product
from .formats import Bits, Format
from .integers import bit_length, shift_right_sticky, with_sign
from .rounding import WORK_BITS, is_nan, round_pack, sign_of, unpack

_DIGIT_BITS = 25
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
# This many products of two digits add up to less than 2**62.
_TERMS_AT_ONCE = 1 << (62 - 2 * _DIGIT_BITS)


class _Terms(NamedTuple):
    """Finite values ±significand * 2**exponent."""

    sign: Bits
    significand: Bits
    exponent: Bits

    @staticmethod
    def of(bits: Bits, format: Format) -> _Terms:
        """The values in `bits`, with zeros in place of infinities and NaNs."""
        finite = np.where(bits & format.magnitude_mask < format.infinity, bits, 0)
        return _Terms(sign_of(finite, format), *unpack(finite, format))

    def factors(self, format: Format) -> list[_Terms]:
        """Parts that add up to these terms, each short enough to multiply in int64."""
        half = WORK_BITS // 2
        if format.precision <= half:
            return [self]
        high = _Terms(self.sign, self.significand >> half, self.exponent + half)
        return [high, self._replace(significand=self.significand & (1 << half) - 1)]

    def top(self) -> int:
        """An exponent with every term below 2 to that power."""
        tops = (self.exponent + bit_length(self.significand))[self.significand != 0]
        return int(tops.max()) if tops.size else 0

    def digits(self, origin: int) -> Iterator[tuple[int, Bits]]:
        """(place, signed digits), where a digit counts units of 2**(origin + 25 place)."""
        exponents = self.exponent[self.significand != 0]
        if not exponents.size:
            return
        first = (int(exponents.min()) - origin) // _DIGIT_BITS
        for place in range(first, (self.top() - 1 - origin) // _DIGIT_BITS + 1):
            offset = self.exponent - (origin + place * _DIGIT_BITS)
            up, down = np.clip(offset, 0, _DIGIT_BITS), np.clip(-offset, 0, 63)
            yield place, with_sign((self.significand >> down & _DIGIT_MASK >> up) << up, self.sign)


class _Accumulator:
    """An array of long integers, in units of 2**origin."""

    def __init__(self, shape: tuple[int, ...], origin: int) -> None:
        self.shape, self.origin = shape, origin
        self.places: dict[int, Bits] = {}

    def add(self, place: int, value: Bits, where: object = ...) -> None:
        """Add `value` at a place. Splitting it keeps the places far from overflow."""
        parts = (value & _DIGIT_MASK, value >> _DIGIT_BITS & _DIGIT_MASK, value >> 2 * _DIGIT_BITS)
        for index, part in enumerate(parts, place):
            if index not in self.places:
                self.places[index] = np.zeros(self.shape, np.int64)
            self.places[index][where] += part  # type: ignore[call-overload]

    def rounded(self, format: Format) -> Bits:
        if not self.places:
            return np.zeros(self.shape, np.int64)
        places = range(min(self.places), max(self.places) + 3)
        zero = np.zeros(self.shape, np.int64)
        sign = zero
        for place in places:
            sign = self.places.get(place, zero) + sign >> _DIGIT_BITS
        sign = -sign
        digits, carry = [], zero
        for place in places:
            total = with_sign(self.places.get(place, zero), sign) + carry
            digits.append(total & _DIGIT_MASK)
            carry = total >> _DIGIT_BITS
        significand, exponent = zero, zero + self.origin + places.stop * _DIGIT_BITS
        for digit in reversed(digits):
            taken = np.minimum(WORK_BITS - bit_length(significand), _DIGIT_BITS)
            significand = significand << taken | shift_right_sticky(digit, _DIGIT_BITS - taken)
            exponent = exponent - taken
        return np.asarray(round_pack(sign, significand, exponent, format))


def dot(a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
    """For each row, bias + the sum of a * b. a and b are [rows, terms], bias is [rows]."""
    special = special_product(a, b, format)
    total = _Accumulator(bias.shape, 0)
    for x, y in product(_Terms.of(a, format).factors(format), _Terms.of(b, format).factors(format)):
        terms = _Terms(x.sign ^ y.sign, x.significand * y.significand, x.exponent + y.exponent)
        for place, digits in terms.digits(total.origin):
            total.add(place, digits.sum(axis=-1))
    return _finish(total, special_sum(special, format), bias, format)


def matmul(a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
    """bias + a @ b.T, for a [rows, terms], b [columns, terms] and bias [rows, columns]."""
    left, right = _Terms.of(a, format), _Terms.of(b, format)
    top_a, top_b = left.top(), right.top()
    total = _Accumulator(bias.shape, top_a + top_b)
    right_digits = list(_nonzero_rows(right, top_b))
    for place_a, rows, digits_a in _nonzero_rows(left, top_a):
        for place_b, columns, digits_b in right_digits:
            for start in range(0, a.shape[1], _TERMS_AT_ONCE):
                span = slice(start, start + _TERMS_AT_ONCE)
                products = np.einsum("ik,jk->ij", digits_a[:, span], digits_b[:, span])
                total.add(place_a + place_b, products, np.ix_(rows, columns))
    special = np.zeros(bias.shape, np.int64)
    for row in _non_finite_rows(a, format):
        special[row] = special_sum(special_product(a[row], b, format), format)
    for column in _non_finite_rows(b, format):
        special[:, column] = special_sum(special_product(a, b[column], format), format)
    return _finish(total, special, bias, format)


def _nonzero_rows(terms: _Terms, origin: int) -> Iterator[tuple[int, Bits, Bits]]:
    """(place, rows, their digits), without the rows that are all zero at that place."""
    for place, digits in terms.digits(origin):
        rows = np.flatnonzero(digits.any(axis=1))
        yield place, rows, digits[rows]


def _non_finite_rows(bits: Bits, format: Format) -> Bits:
    return np.flatnonzero((bits & format.magnitude_mask >= format.infinity).any(axis=1))


def special_sum(special: Bits, format: Format) -> Bits:
    """The row sums of values that are each 0, an infinity or NaN."""
    below = format.infinity | format.sign_bit
    high, low = (special == format.infinity).any(axis=-1), (special == below).any(axis=-1)
    invalid = is_nan(special, format).any(axis=-1) | high & low
    return np.select([invalid, high, low], [format.nan, format.infinity, below], 0)


def _finish(total: _Accumulator, special: Bits, bias: Bits, format: Format) -> Bits:
    for place, digits in _Terms.of(bias, format).digits(total.origin):
        total.add(place, digits)
    finite = (special == 0) & (bias & format.magnitude_mask < format.infinity)
    return np.where(finite, total.rounded(format), add_kernel(special, bias, format))
