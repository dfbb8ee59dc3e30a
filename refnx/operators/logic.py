"""Comparisons, and logical operators on booleans and on bits."""

import math

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.values import Value, dtype_of, numbers
from .casts import decoded
from .checks import integer_array
from .registry import Context, operator
from .traits import Trait


def compare(relation: str, a: Value, b: Value) -> Array:
    """`equal`, `less` or `less_equal`, on values of one type."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.compare(relation, b)
    return np.asarray(getattr(np, relation)(numbers(a), b))


def _register_comparison(name: str, relation: str, since: int, *, exchanged: bool = False) -> None:
    def function(a: Value, b: Value) -> Array:
        return compare(relation, b, a) if exchanged else compare(relation, a, b)

    function.__doc__ = f"{relation}, with the operands exchanged." if exchanged else f"{relation}."
    operator(name, Trait.ELEMENTWISE | Trait.DISCONTINUOUS, since=since)(function)


_register_comparison("Equal", "equal", 1)
_register_comparison("Less", "less", 1)
_register_comparison("Greater", "less", 1, exchanged=True)
_register_comparison("LessOrEqual", "less_equal", 12)
_register_comparison("GreaterOrEqual", "less_equal", 12, exchanged=True)


@operator("IsNaN", Trait.ELEMENTWISE, since=9)
def is_nan(context: Context, x: Value) -> Array:
    """Where x is not equal to itself."""
    wide = _floats(context, x)
    return ~wide.compare("equal", wide)


@operator("IsInf", Trait.ELEMENTWISE, since=10)
def is_inf(
    context: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Array:
    """Where x is equal to an infinity that is asked for."""
    below, above = (_floats(context, x).compare("equal", end) for end in (-math.inf, math.inf))
    return np.asarray(below & bool(detect_negative) | above & bool(detect_positive))


def _floats(context: Context, x: Value) -> Tensor:
    if not isinstance(wide := decoded(context.engine, x), Tensor):
        raise RefnxError(f"expected floating-point values, got {dtype_of(x)}")
    return wide


@operator("Not", Trait.ELEMENTWISE)
def not_(x: Array) -> Array:
    """True where false."""
    return np.asarray(np.logical_not(x))


def _register_connective(name: str, logical: np.ufunc, bitwise: np.ufunc, where: str) -> None:
    def on_booleans(a: Array, b: Array) -> Array:
        return np.asarray(logical(a, b))

    def on_bits(a: Array, b: Array) -> Array:
        return np.asarray(bitwise(integer_array(a), b))

    on_booleans.__doc__, on_bits.__doc__ = f"True where {where} true.", f"{name}, on each bit."
    operator(name, Trait.ELEMENTWISE)(on_booleans)
    operator(f"Bitwise{name}", Trait.ELEMENTWISE, since=18)(on_bits)


_register_connective("And", np.logical_and, np.bitwise_and, "both are")
_register_connective("Or", np.logical_or, np.bitwise_or, "either is")
_register_connective("Xor", np.logical_xor, np.bitwise_xor, "just one is")
