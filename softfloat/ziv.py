"""Correct rounding by Ziv's method: raise the precision until both ends of a ball round alike.

A first pass in int64 settles nearly all values; the rest repeat with Python integers at doubling
precision. That ends unless the value is exactly a tie or zero, so callers take those out first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .balls import ARRAY_PRECISION, Ball
from .formats import F32, Bits, Format
from .integers import Integers, with_sign
from .rounding import round_signed, sign_of, unpack

Enclosure = Callable[..., Ball]

# Below this many values, NumPy's cost per call outweighs what it saves.
_FEW = 8


def rounded(
    function: Enclosure,
    operands: Sequence[Bits],
    format: Format,
    exactly: Callable[..., int | None] = lambda *_: None,
) -> Bits:
    """The function of one-dimensional operands. `exactly` gives the results that may be ties."""
    result = np.empty_like(operands[0])
    pending = np.ones(len(result), np.bool_)
    if len(result) > _FEW and format.precision <= F32.precision:
        result, pending = _attempt(function, operands, format, ARRAY_PRECISION)
    hard = list(zip(*(operand[pending].tolist() for operand in operands), strict=True))
    settled = {}
    for arguments in set(hard):
        exact = exactly(*arguments, format)
        settled[arguments] = settle(function, arguments, format) if exact is None else exact
    result[pending] = [settled[arguments] for arguments in hard]
    return result


def settle(function: Enclosure, arguments: Sequence[int], format: Format) -> int:
    precision, undecided, result = ARRAY_PRECISION, True, 0
    while undecided:
        precision *= 2
        result, undecided = _attempt(function, arguments, format, precision)
    return result


def _attempt(
    function: Enclosure, operands: Sequence[Integers], format: Format, precision: int
) -> tuple[Integers, Any]:
    def ball(bits: Integers) -> Ball:
        significand, exponent = unpack(bits, format)
        return Ball.around(with_sign(significand, sign_of(bits, format)), 0, exponent, precision)

    y = function(*map(ball, operands))
    low = round_signed(y.middle - y.radius, y.exponent, format)
    return low, low != round_signed(y.middle + y.radius, y.exponent, format)
