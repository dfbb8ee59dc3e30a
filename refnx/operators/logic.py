"""Comparisons and boolean operators."""

import math

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.values import Value, dtype_of, numbers
from .casts import decoded
from .registry import Context, operator
from .traits import Trait


def compare(relation: str, a: Value, b: Value) -> Array:
    """`equal`, `less` or `less_equal`, on values of one type."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.compare(relation, b)
    return np.asarray(getattr(np, relation)(numbers(a), b))


@operator("Equal", Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def equal(a: Value, b: Value) -> Array:
    """equal."""
    return compare("equal", a, b)


@operator("Less", Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def less(a: Value, b: Value) -> Array:
    """less."""
    return compare("less", a, b)


@operator("Greater", Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def greater(a: Value, b: Value) -> Array:
    """less, with the operands exchanged."""
    return compare("less", b, a)


@operator("LessOrEqual", Trait.ELEMENTWISE | Trait.DISCONTINUOUS, since=12)
def less_or_equal(a: Value, b: Value) -> Array:
    """less_equal."""
    return compare("less_equal", a, b)


@operator("GreaterOrEqual", Trait.ELEMENTWISE | Trait.DISCONTINUOUS, since=12)
def greater_or_equal(a: Value, b: Value) -> Array:
    """less_equal, with the operands exchanged."""
    return compare("less_equal", b, a)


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


@operator("And", Trait.ELEMENTWISE)
def and_(a: Array, b: Array) -> Array:
    """True where both are."""
    return np.asarray(np.logical_and(a, b))


@operator("Or", Trait.ELEMENTWISE)
def or_(a: Array, b: Array) -> Array:
    """True where either is."""
    return np.asarray(np.logical_or(a, b))


@operator("Xor", Trait.ELEMENTWISE)
def xor(a: Array, b: Array) -> Array:
    """True where just one is."""
    return np.asarray(np.logical_xor(a, b))
