"""Elementwise arithmetic. Integers wrap around."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from softfloat.formats import F64
from softfloat.protocol import Array, Engine, Tensor

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.values import Value, constant_like, numbers
from .checks import integer_array, reshaped
from .elements import choose, clipped
from .logic import compare
from .registry import Context, operator
from .traits import Trait

_LARGEST = float.fromhex("0x1.fffffep127")


def binary(primitive: str, on_integers: Callable[..., Any], a: Value, b: Value) -> Value:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.apply(primitive, b)
    return np.asarray(on_integers(numbers(a), b))


@operator("Add", Trait.ELEMENTWISE | Trait.ADDS | Trait.PROPAGATES_NAN)
def add(a: Value, b: Value) -> Value:
    """add."""
    return binary("add", np.add, a, b)


@operator("Sub", Trait.ELEMENTWISE | Trait.PROPAGATES_NAN)
def sub(a: Value, b: Value) -> Value:
    """sub."""
    return binary("sub", lambda x, y: np.subtract(integer_array(x), y), a, b)


@operator("Mul", Trait.ELEMENTWISE | Trait.SCALES | Trait.PROPAGATES_NAN)
def mul(a: Value, b: Value) -> Value:
    """mul."""
    return binary("mul", np.multiply, a, b)


@operator("Div", Trait.ELEMENTWISE | Trait.SCALES | Trait.DIVIDES)
def div(a: Value, b: Value) -> Value:
    """div. Integers divide toward zero, and a zero divisor is an error."""
    return binary("div", _divide_toward_zero, a, b)


def _divide_toward_zero(a: Array, b: Array) -> Any:
    quotient, remainder = _floor_divide(a, b)
    with np.errstate(over="ignore"):
        return quotient + ((remainder != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _floor_divide(a: Array, b: Array) -> tuple[Array, Array]:
    if not np.broadcast_to(b, np.broadcast(a, b).shape).all():
        raise RefnxError("integer division by zero")
    with np.errstate(over="ignore"):
        return np.divmod(a, b)


# ONNX allows floats without `fmod` from opset 28, but its checker passes them in any.
@operator("Mod", Trait.ELEMENTWISE | Trait.DIVIDES | Trait.DISCONTINUOUS, since=10)
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    """With `fmod`, r = fmod(a, b). Without, r + b where r and b have opposite signs, and a zero has
    the sign of b. For integers, a zero divisor is an error."""
    one_of("fmod", fmod, 0, 1)
    if fmod:
        return binary("fmod", lambda x, y: x - np.multiply(_divide_toward_zero(x, y), y), a, b)
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return _floor_divide(numbers(a), numbers(b))[1]
    rest, negative = a.apply("fmod", b), b.compare("less", 0)
    moved = choose(rest.compare("less", 0) != negative, rest + b, rest)
    zero = choose(negative, -b.constant(0), b.constant(0))
    return choose(rest.compare("equal", 0), zero, moved)


@operator("Reciprocal", Trait.ELEMENTWISE | Trait.POLE_AT_ZERO)
def reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    return x.constant(1) / x


def _sum_traits(node: Node) -> Trait:
    return Trait.ELEMENTWISE | (Trait.REDUCTION if len(node.inputs) > 2 else Trait.NONE)


@operator("Sum", _sum_traits)
def total(first: Tensor, *others: Tensor) -> Tensor:
    """One input is returned, two take add, and more take sum."""
    if len(others) < 2:
        return first + others[0] if others else first
    rows = first.move(lambda *terms: np.stack(np.broadcast_arrays(*terms), -1), *others)
    return rows.sum()[..., 0]


@operator("Mean", lambda node: _sum_traits(node) | Trait.SCALES)
def mean(first: Tensor, *others: Tensor) -> Tensor:
    """Sum / n."""
    return total(first, *others) / (1 + len(others))


@operator("Min", Trait.ELEMENTWISE | Trait.CLAMPS)
def minimum(first: Value, *others: Value) -> Value:
    """minimum."""
    return reduce(lambda a, b: binary("minimum", np.minimum, a, b), others, first)


@operator("Max", Trait.ELEMENTWISE | Trait.CLAMPS)
def maximum(first: Value, *others: Value) -> Value:
    """maximum."""
    return reduce(lambda a, b: binary("maximum", np.maximum, a, b), others, first)


@operator("Clip", Trait.ELEMENTWISE | Trait.CLAMPS, since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """minimum(maximum(x, low), high). A bound that is absent is not applied."""
    for bound, limit in ((low, maximum), (high, minimum)):
        if bound is not None:
            x = limit(x, reshaped("a bound", bound) if bound.ndim else bound)
    return x


@operator("Clip", Trait.ELEMENTWISE | Trait.CLAMPS)
def clip_to_attributes(x: Tensor, *, min: float = -_LARGEST, max: float = _LARGEST) -> Tensor:
    """The same. The bounds default to the largest finite f32 values."""
    return clipped(x, min, max)


@operator("Pow", Trait.ELEMENTWISE | Trait.POLE_AT_ZERO)
def power(context: Context, x: Value, exponent: Value) -> Value:
    """pow. Where the base's type cannot hold the exponent, pow in binary64 and then a Cast, and
    likewise for an integer to a float power. An integer to an integer power is cut toward zero."""
    engine = context.engine
    if not isinstance(x, Tensor):
        if not isinstance(exponent, Tensor):
            return _integer_power(numbers(x), numbers(exponent))
        base = _f64(engine, integer_array(x))
        return engine.to_integer(base.apply("pow", exponent.to(F64)), x.dtype)
    if isinstance(exponent, Tensor) and exponent.format == x.format:
        return x.apply("pow", exponent)
    wide = _f64(engine, exponent)
    narrow = wide.to(x.format)
    y, exact = x.apply("pow", narrow), narrow.to(F64).compare("equal", wide)
    return y if exact.all() else choose(exact, y, x.to(F64).apply("pow", wide).to(x.format))


def _f64(engine: Engine, x: Value) -> Tensor:
    return x.to(F64) if isinstance(x, Tensor) else engine.from_integer(numbers(x), F64)


def _integer_power(x: Array, exponent: Array) -> Array:
    if ((x == 0) & (exponent < 0)).any():
        raise RefnxError("integer zero to a negative power")
    # Wrapping keeps a negative exponent's parity, which is all that 1 and -1 need.
    wrapped = np.power(x.astype(np.uint64), exponent.astype(np.uint64)).astype(x.dtype)
    return np.where((exponent < 0) & (x != 1) & (x != -1), 0, wrapped)


@operator("Sign", Trait.ELEMENTWISE | Trait.DISCONTINUOUS, since=9)
def sign(x: Value) -> Value:
    """-1, +0 or 1. NaN gives NaN."""
    zero = constant_like(x, 0)
    signs = np.subtract(compare("less", zero, x), compare("less", x, zero), dtype=np.int8)
    if not isinstance(x, Tensor):
        return np.asarray(signs, x.dtype)
    known = x.engine.from_integer(np.asarray(signs), x.format)
    return choose(x.compare("equal", x), known, math.nan)


@operator("Neg", Trait.ELEMENTWISE | Trait.PROPAGATES_NAN, widen=False)
def neg(x: Value) -> Value:
    """Flips the sign bit."""
    return -x if isinstance(x, Tensor) else np.negative(integer_array(x))


@operator("Abs", Trait.ELEMENTWISE | Trait.PROPAGATES_NAN, widen=False)
def absolute(x: Value) -> Value:
    """Clears the sign bit."""
    return abs(x) if isinstance(x, Tensor) else np.absolute(numbers(x))


def _register_primitive(name: str, since: int) -> None:
    def function(x: Tensor) -> Tensor:
        return x.apply(name.lower())

    function.__doc__ = f"{name.lower()}."
    operator(name, Trait.ELEMENTWISE | _TRAITS.get(name, Trait.NONE), since=since)(function)


_TRAITS = {
    "Erf": Trait.ERF,
    "Log": Trait.POLE_AT_ZERO,
    "Sqrt": Trait.PROPAGATES_NAN,
    **dict.fromkeys(("Floor", "Ceil", "Round"), Trait.DISCONTINUOUS),
}
_PRIMITIVES = {
    1: "Sqrt Exp Log Tanh Erf Sigmoid Softplus Floor Ceil",
    7: "Sin Cos Tan Asin Acos Atan",
    9: "Sinh Cosh Asinh Acosh Atanh",
    11: "Round",
    29: "Expm1 Log1p",
}
for _since, _names in _PRIMITIVES.items():
    for _name in _names.split():
        _register_primitive(_name, _since)
