"""Correctly rounded elementary functions.

Each is enclosed in a ball, and the result stands once both ends of the ball round alike. A first
pass in int64 settles nearly all values; the rest repeat with Python integers at doubling precision.
That ends, because away from the special cases here no value is exactly a tie or zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import enclosures
from .balls import ARRAY_PRECISION, Ball
from .blocks import in_blocks, require_narrow
from .formats import F32, Bits, Format, checked_bits
from .integers import Integers, with_sign
from .rounding import is_nan, round_signed, sign_of, unpack

Enclosure = Callable[[Ball], Ball]

# Below this many values, NumPy's cost per call outweighs what it saves.
_FEW = 8


def exp(x: ArrayLike, *, format: Format = F32) -> Bits:
    """e**x. It is +0 at -inf."""
    return _evaluate(enclosures.exp, x, format, {format.infinity: format.infinity})


def log(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The natural logarithm. It is -inf at either zero, and NaN below."""
    bits = checked_bits(x, format)
    bits = np.where(bits > format.sign_bit, format.nan, bits)
    pole, one = format.infinity | format.sign_bit, format.bias << format.fraction_bits
    special = {0: pole, format.sign_bit: pole, one: 0, format.infinity: format.infinity}
    return _evaluate(enclosures.log, bits, format, special)


def tanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic tangent. A zero keeps its sign, and infinities give ±1."""
    return _evaluate(enclosures.tanh, x, format, _signed_zeros(format))


def erf(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The error function. A zero keeps its sign, and infinities give ±1."""
    return _evaluate(enclosures.erf, x, format, _signed_zeros(format))


def sigmoid(x: ArrayLike, *, format: Format = F32) -> Bits:
    """1 / (1 + e**-x). It is +0 at -inf and 1 at +inf."""
    return _evaluate(enclosures.sigmoid, x, format, {})


def silu(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x * sigmoid(x), rounded once. A zero keeps its sign, and -inf gives -0."""
    return _evaluate(enclosures.silu, x, format, _gate_limits(format))


def gelu(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x (1 + erf(x / sqrt 2)) / 2, rounded once. A zero keeps its sign, and -inf gives -0."""
    return _evaluate(enclosures.gelu, x, format, _gate_limits(format))


def gelu_tanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x**3))) / 2, rounded once, with exact constants.

    A zero keeps its sign, and -inf gives -0.
    """
    return _evaluate(enclosures.gelu_tanh, x, format, _gate_limits(format))


def _signed_zeros(format: Format) -> dict[int, int]:
    return {0: 0, format.sign_bit: format.sign_bit}


def _gate_limits(format: Format) -> dict[int, int]:
    return _signed_zeros(format) | {format.infinity: format.infinity}


def _evaluate(function: Enclosure, x: ArrayLike, format: Format, special: dict[int, int]) -> Bits:
    """Infinities that `special` leaves out act as huge numbers, which gives the limit."""
    require_narrow(format)

    def kernel(bits: Bits) -> Bits:
        result = np.full_like(bits, format.nan)
        pending = ~is_nan(bits, format)
        for argument, value in special.items():
            result[bits == argument] = value
            pending &= bits != argument
        if np.count_nonzero(pending) > _FEW:
            result[pending], undecided = _attempt(function, bits[pending], format, ARRAY_PRECISION)
            pending[np.flatnonzero(pending)[~undecided]] = False
        hard, positions = np.unique(bits[pending], return_inverse=True)
        settled = [_settle(function, int(value), format) for value in hard]
        result[pending] = np.array(settled, np.int64)[positions]
        return result

    return in_blocks(kernel, checked_bits(x, format))


def _settle(function: Enclosure, bits: int, format: Format) -> int:
    precision, undecided, result = ARRAY_PRECISION, True, 0
    while undecided:
        precision *= 2
        result, undecided = _attempt(function, bits, format, precision)
    return result


def _attempt(
    function: Enclosure, bits: Integers, format: Format, precision: int
) -> tuple[Integers, Any]:
    significand, exponent = unpack(bits, format)
    y = function(Ball.around(with_sign(significand, sign_of(bits, format)), 0, exponent, precision))
    low = round_signed(y.middle - y.radius, y.exponent, format)
    return low, low != round_signed(y.middle + y.radius, y.exponent, format)
