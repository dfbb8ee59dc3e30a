"""Rounding by rational arithmetic and by MPFR. None of it shares code with `softfloat`."""

import bisect
import math
from fractions import Fraction

import gmpy2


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


def _sigmoid(x):
    return 1 / (1 + gmpy2.exp(-x))


def _gelu_tanh(x):
    inner = gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + gmpy2.mpfr("0.044715") * x**3)
    return x * _sigmoid(2 * inner)


FUNCTIONS = {
    "exp": gmpy2.exp,
    "log": gmpy2.log,
    "tanh": gmpy2.tanh,
    "erf": gmpy2.erf,
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2,
    "gelu_tanh": _gelu_tanh,
    "softplus": lambda x: max(x, 0) + gmpy2.log1p(gmpy2.exp(-abs(x))),
    **{name: getattr(gmpy2, name) for name in ("expm1", "log1p", "sinh", "cosh")},
    **{name: getattr(gmpy2, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(gmpy2, name) for name in ("asinh", "acosh", "atanh")},
}
OTHERS = {
    "pow": lambda x, y: x**y,
    "fmod": gmpy2.fmod,
    "floor": gmpy2.rint_floor,
    "ceil": gmpy2.rint_ceil,
    "round": gmpy2.rint,
}


def _exactly(bits, format):
    value = value_of(bits % (1 << format.width), format)
    return gmpy2.mpfr(value) if value else gmpy2.mpfr("-0" if bits else "0")


def by_mpfr(name, format, *operands):
    """The function at these patterns, rounded by MPFR itself.

    SiLU of an odd f32 subnormal is 2**-150 of its size from a tie. The precision leaves ample room.
    """
    with gmpy2.context(precision=256 if format.width < 64 else 1280):
        y = (FUNCTIONS.get(name) or OTHERS[name])(*(_exactly(bits, format) for bits in operands))
    narrow = {"emax": format.bias + 1, "emin": format.lowest_exponent + 1, "subnormalize": True}
    with gmpy2.context(precision=format.precision, **narrow):
        y = y * 1
    if gmpy2.is_nan(y):
        return format.nan
    sign = format.sign_bit if gmpy2.is_signed(y) else 0
    if gmpy2.is_infinite(y) or not y:
        return sign | (format.infinity if y else 0)
    size = abs(float(y))
    field = max(math.frexp(size)[1] - 1 + format.bias, 1)
    units = int(math.ldexp(size, format.fraction_bits + format.bias - field))
    return sign | ((field - 1) << format.fraction_bits) + units
