"""The primitives by MPFR. None of this shares code with `softfloat`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import gmpy2

from softfloat import Format

Real = Any


def _sigmoid(x: Real) -> Real:
    return 1 / (1 + gmpy2.exp(-x))


def _gelu_tanh_gate(x: Real) -> Real:
    return _sigmoid(gmpy2.sqrt(8 / gmpy2.const_pi()) * (x + gmpy2.mpfr("0.044715") * x**3))


def _gated(gate: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """x * gate(x), with its limit at -inf."""
    return lambda x: gmpy2.mpfr("-0") if x == -math.inf else x * gate(x)


ELEMENTARY: dict[str, Callable[[Real], Real]] = {
    **{name: getattr(gmpy2, name) for name in ("exp", "expm1", "log", "log1p", "erf")},
    **{name: getattr(gmpy2, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(gmpy2, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "sigmoid": _sigmoid,
    "softplus": lambda x: max(x, 0) + gmpy2.log1p(gmpy2.exp(-abs(x))),
    "silu": _gated(_sigmoid),
    "gelu": _gated(lambda x: gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2),
    "gelu_tanh": _gated(_gelu_tanh_gate),
}
ONE_ARGUMENT: dict[str, Callable[[Real], Real]] = {
    **ELEMENTARY,
    "sqrt": gmpy2.sqrt,
    "floor": gmpy2.rint_floor,
    "ceil": gmpy2.rint_ceil,
    "round": gmpy2.rint,
}
_ALL: dict[str, Callable[..., Real]] = {**ONE_ARGUMENT, "pow": pow, "fmod": gmpy2.fmod}


def by_mpfr(name: str, format: Format, *operands: int) -> int:
    """The pattern of the function at these patterns, rounded by MPFR itself."""
    with _ample_context(format):
        y = _ALL[name](*(_exactly(bits, format) for bits in operands))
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


def distance_from_tie(name: str, format: Format, bits: int) -> float:
    """In units of the last place, for a finite result."""
    with _ample_context(format):
        size = abs(_ALL[name](_exactly(bits, format)))
        unit = max(gmpy2.get_exp(size) - format.precision, format.lowest_exponent)
        return float(abs(gmpy2.frac(size / gmpy2.exp2(unit)) - 0.5))


def _ample_context(format: Format) -> Any:
    """SiLU of an odd f32 subnormal is 2**-150 of its size from a tie, which leaves 100 bits."""
    return gmpy2.context(precision=256 if format.width < 64 else 1280)


def _exactly(bits: int, format: Format) -> Real:
    negative, size = divmod(int(bits) % (1 << format.width), 1 << (format.width - 1))
    field, fraction = divmod(size, 1 << format.fraction_bits)
    if size >= format.infinity:
        value = math.nan if fraction else math.inf
    else:
        significand = fraction + ((field > 0) << format.fraction_bits)
        value = math.ldexp(significand, max(field, 1) - 1 + format.lowest_exponent)
    return gmpy2.mpfr(-value if negative else value)
