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
    """e**x. It is 1 at either zero, +0 at -inf and inf at inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.exp(x)))
        [2.7182817 0.       ]
    """
    return _evaluate(enclosures.exp, x, format, {format.infinity: format.infinity})


def expm1(x: ArrayLike, *, format: Format = F32) -> Bits:
    """e**x - 1. A zero keeps its sign, -inf gives -1, and inf gives inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1e-9, -np.inf]))
        >>> print(sf.from_bits(sf.expm1(x)))
        [ 1.e-09 -1.e+00]
    """
    return _evaluate(enclosures.expm1, x, format, _signed_zeros(format))


def log(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The natural logarithm. It is -inf at either zero, NaN below, +0 at 1 and inf at inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([2, 0, -1]))
        >>> print(sf.from_bits(sf.log(x)))
        [0.6931472      -inf       nan]
    """
    pole = format.infinity | format.sign_bit
    special = {0: pole, format.sign_bit: pole, format.one: 0, format.infinity: format.infinity}
    return _evaluate(enclosures.log, x, format, special, low=0)


def log1p(x: ArrayLike, *, format: Format = F32) -> Bits:
    """log(1 + x). It is -inf at -1, NaN below, and inf at inf. A zero keeps its sign.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1e-9, -1]))
        >>> print(sf.from_bits(sf.log1p(x)))
        [1.e-09   -inf]
    """
    pole = {format.one | format.sign_bit: format.infinity | format.sign_bit}
    return _evaluate(
        enclosures.log1p, x, format, _zeros_and_infinity(format) | pole, low=-format.one
    )


def softplus(x: ArrayLike, *, format: Format = F32) -> Bits:
    """log(1 + e**x). It is +0 at -inf and inf at inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([0, 100]))
        >>> print(sf.from_bits(sf.softplus(x)))
        [  0.6931472 100.       ]
    """
    return _evaluate(enclosures.softplus, x, format, {})


def sin(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The sine of any number of radians. A zero keeps its sign, and infinities give NaN.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1e30, np.inf]))
        >>> print(sf.from_bits(sf.sin(x)))
        [-0.79116344         nan]
    """
    return _evaluate(angles.sin, x, format, _signed_zeros(format), limit=format.infinity - 1)


def cos(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The cosine of any number of radians. Infinities give NaN.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([0, 1e30]))
        >>> print(sf.from_bits(sf.cos(x)))
        [ 1.        -0.6116048]
    """
    return _evaluate(angles.cos, x, format, {}, limit=format.infinity - 1)


def tan(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The tangent of any number of radians. A zero keeps its sign, and infinities give NaN.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -0.0]))
        >>> print(sf.from_bits(sf.tan(x)))
        [ 1.5574077 -0.       ]
    """
    return _evaluate(angles.tan, x, format, _signed_zeros(format), limit=format.infinity - 1)


def asin(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse sine, in radians. It is NaN outside [-1, 1]. A zero keeps its sign.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, 2]))
        >>> print(sf.from_bits(sf.asin(x)))
        [1.5707964       nan]
    """
    return _evaluate(angles.asin, x, format, _signed_zeros(format), limit=format.one)


def acos(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse cosine, in radians. It is NaN outside [-1, 1], and +0 at 1.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-1, 2]))
        >>> print(sf.from_bits(sf.acos(x)))
        [3.1415927       nan]
    """
    return _evaluate(angles.acos, x, format, {format.one: 0}, limit=format.one)


def atan(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse tangent, in radians. A zero keeps its sign, and infinities give ±pi/2.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, np.inf]))
        >>> print(sf.from_bits(sf.atan(x)))
        [0.7853982 1.5707964]
    """
    return _evaluate(angles.atan, x, format, _signed_zeros(format))


def sinh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic sine. Zeros and infinities keep their signs.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -100]))
        >>> print(sf.from_bits(sf.sinh(x)))
        [1.1752012      -inf]
    """
    return _evaluate(enclosures.sinh, x, format, _signed_zeros(format))


def cosh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic cosine. It is 1 at either zero, and inf at either infinity.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -100]))
        >>> print(sf.from_bits(sf.cosh(x)))
        [1.5430807       inf]
    """
    return _evaluate(enclosures.cosh, x, format, {})


def asinh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic sine. Zeros and infinities keep their signs.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.asinh(x)))
        [0.8813736      -inf]
    """
    special = _signed_zeros(format) | _both_signs(format.infinity, format.infinity, format)
    return _evaluate(enclosures.asinh, x, format, special)


def acosh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic cosine. It is NaN below 1, +0 at 1 and inf at inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([2, 0]))
        >>> print(sf.from_bits(sf.acosh(x)))
        [1.316958      nan]
    """
    special = {format.one: 0, format.infinity: format.infinity}
    return _evaluate(enclosures.acosh, x, format, special, low=format.one)


def atanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The inverse hyperbolic tangent. It is ±inf at ±1, and NaN beyond. A zero keeps its sign.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([0.5, 1, 2]))
        >>> print(sf.from_bits(sf.atanh(x)))
        [0.54930615        inf        nan]
    """
    special = _signed_zeros(format) | _both_signs(format.one, format.infinity, format)
    return _evaluate(enclosures.atanh, x, format, special, limit=format.one)


def tanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The hyperbolic tangent. A zero keeps its sign, and infinities give ±1.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.tanh(x)))
        [ 0.7615942 -1.       ]
    """
    return _evaluate(enclosures.tanh, x, format, _signed_zeros(format))


def erf(x: ArrayLike, *, format: Format = F32) -> Bits:
    """The error function. A zero keeps its sign, and infinities give ±1.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.erf(x)))
        [ 0.8427008 -1.       ]
    """
    return _evaluate(enclosures.erf, x, format, _signed_zeros(format))


def sigmoid(x: ArrayLike, *, format: Format = F32) -> Bits:
    """1 / (1 + e**-x). It is +0 at -inf and 1 at inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([0, 1]))
        >>> print(sf.from_bits(sf.sigmoid(x)))
        [0.5       0.7310586]
    """
    return _evaluate(enclosures.sigmoid, x, format, {})


def silu(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x * sigmoid(x). A zero keeps its sign, -inf gives -0, and inf gives inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.silu(x)))
        [ 0.7310586 -0.       ]
    """
    return _evaluate(enclosures.silu, x, format, _zeros_and_infinity(format))


def gelu(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x (1 + erf(x / sqrt 2)) / 2. A zero keeps its sign, -inf gives -0, and inf gives inf.

    The result is correctly rounded, and NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result, at most as wide as F32.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.gelu(x)))
        [ 0.8413448 -0.       ]
    """
    require_narrow("gelu", format)
    return _evaluate(enclosures.gelu, x, format, _zeros_and_infinity(format))


def gelu_tanh(x: ArrayLike, *, format: Format = F32) -> Bits:
    """x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x**3))) / 2, with exact constants.

    A zero keeps its sign, -inf gives -0, and inf gives inf. The result is correctly rounded, and
    NaN gives NaN.

    Args:
        x: Bit patterns.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1, -np.inf]))
        >>> print(sf.from_bits(sf.gelu_tanh(x)))
        [ 0.841192 -0.      ]
    """
    return _evaluate(enclosures.gelu_tanh, x, format, _zeros_and_infinity(format))


def _both_signs(argument: int, value: int, format: Format) -> dict[int, int]:
    return {argument: value, argument | format.sign_bit: value | format.sign_bit}


def _signed_zeros(format: Format) -> dict[int, int]:
    return _both_signs(0, 0, format)


def _zeros_and_infinity(format: Format) -> dict[int, int]:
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
