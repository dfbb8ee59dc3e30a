"""Correctly rounded elementary functions. A zero result has the sign that C gives it.

Away from the special cases here, no value is exactly a tie or zero.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from . import angles, enclosures, ziv
from .blocks import elementwise, require_narrow
from .comparisons import ordinal
from .formats import F32, Bits, Format


def exp(x: ArrayLike, *, format: Format = F32) -> Bits:
    """e**x. It is +0 at -inf."""
    return _evaluate(enclosures.exp, x, format, {format.infinity: format.infinity})


def expm1(x: ArrayLike, *, format: Format = F32) -> Bits:
    """e**x - 1."""
    return _evaluate(enclosures.expm1, x, format, _signed_zeros(format))


def log(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The natural logarithm. It is -inf at either zero, and NaN below."""
    pole = format.infinity | format.sign_bit
    special = {0: pole, format.sign_bit: pole, format.one: 0, format.infinity: format.infinity}
    return _evaluate(enclosures.log, x, format, special, low=0)


def log1p(x: ArrayLike, *, format: Format = F32) -> Bits:
    """log(1 + x). It is -inf at -1, and NaN below."""
    pole = {format.one | format.sign_bit: format.infinity | format.sign_bit}
    return _evaluate(enclosures.log1p, x, format, _gate_limits(format) | pole, low=-format.one)


def softplus(x: ArrayLike, *, format: Format = F32) -> Bits:
    """log(1 + e**x), rounded once. It is +0 at -inf."""
    return _evaluate(enclosures.softplus, x, format, {})


def sin(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The sine. Infinities give NaN."""
    return _evaluate(angles.sin, x, format, _signed_zeros(format), limit=format.infinity - 1)


def cos(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The cosine. Infinities give NaN."""
    return _evaluate(angles.cos, x, format, {}, limit=format.infinity - 1)


def tan(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The tangent. Infinities give NaN."""
    return _evaluate(angles.tan, x, format, _signed_zeros(format), limit=format.infinity - 1)


def asin(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse sine. It is NaN outside [-1, 1]."""
    return _evaluate(angles.asin, x, format, _signed_zeros(format), limit=format.one)


def acos(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse cosine. It is NaN outside [-1, 1]."""
    return _evaluate(angles.acos, x, format, {format.one: 0}, limit=format.one)


def atan(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse tangent."""
    return _evaluate(angles.atan, x, format, _signed_zeros(format))


def sinh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic sine."""
    return _evaluate(enclosures.sinh, x, format, _signed_zeros(format))


def cosh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic cosine."""
    return _evaluate(enclosures.cosh, x, format, {})


def asinh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic sine."""
    special = _signed_zeros(format) | _both_signs(format.infinity, format.infinity, format)
    return _evaluate(enclosures.asinh, x, format, special)


def acosh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic cosine. It is NaN below 1."""
    special = {format.one: 0, format.infinity: format.infinity}
    return _evaluate(enclosures.acosh, x, format, special, low=format.one)


def atanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic tangent. It is infinite at ±1, and NaN beyond."""
    special = _signed_zeros(format) | _both_signs(format.one, format.infinity, format)
    return _evaluate(enclosures.atanh, x, format, special, limit=format.one)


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
    require_narrow("gelu", format)
    return _evaluate(enclosures.gelu, x, format, _gate_limits(format))


def gelu_tanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x**3))) / 2, rounded once, with exact constants.

    A zero keeps its sign, and -inf gives -0.
    """
    return _evaluate(enclosures.gelu_tanh, x, format, _gate_limits(format))


def _both_signs(argument: int, value: int, format: Format) -> dict[int, int]:
    return {argument: value, argument | format.sign_bit: value | format.sign_bit}


def _signed_zeros(format: Format) -> dict[int, int]:
    return _both_signs(0, 0, format)


def _gate_limits(format: Format) -> dict[int, int]:
    return _signed_zeros(format) | {format.infinity: format.infinity}


def _evaluate(
    function: ziv.Enclosure,
    x: ArrayLike,
    format: Format,
    special: dict[int, int],
    *,
    low: int | None = None,
    limit: int | None = None,
) -> Bits:
    """NaN where the ordinal of x is under `low`, or its magnitude over `limit`.

    Infinities that `special` leaves out act as huge numbers, which gives the function's limit.
    """

    def kernel(bits: Bits, format: Format) -> Bits:
        result = np.full_like(bits, format.nan)
        pending = bits & format.magnitude_mask <= (limit or format.infinity)
        if low is not None:
            pending &= ordinal(bits, format) >= low
        for argument, value in special.items():
            result[bits == argument] = value
            pending &= bits != argument
        result[pending] = ziv.rounded(function, [bits[pending]], format)
        return result

    return elementwise(kernel, format, x)
