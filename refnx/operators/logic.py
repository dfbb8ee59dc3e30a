"""Comparisons and boolean operators."""

from __future__ import annotations

import numpy as np

from softfloat.protocol import Array, Tensor

from ..values import Value
from .registry import operator


def compare(relation: str, a: Value, b: Value) -> Array:
    """`equal`, `less` or `less_equal`, on values of one type."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.compare(relation, b)
    return np.asarray(getattr(np, relation)(a, b))


@operator("Equal")
def equal(a: Value, b: Value) -> Array:
    return compare("equal", a, b)


@operator("Less")
def less(a: Value, b: Value) -> Array:
    return compare("less", a, b)


@operator("Greater")
def greater(a: Value, b: Value) -> Array:
    return compare("less", b, a)


@operator("LessOrEqual", since=12)
def less_or_equal(a: Value, b: Value) -> Array:
    return compare("less_equal", a, b)


@operator("GreaterOrEqual", since=12)
def greater_or_equal(a: Value, b: Value) -> Array:
    return compare("less_equal", b, a)


@operator("IsNaN", since=9)
def is_nan(x: Tensor) -> Array:
    return ~x.compare("equal", x)


@operator("Not")
def not_(x: Array) -> Array:
    return np.asarray(np.logical_not(x))


@operator("And")
def and_(a: Array, b: Array) -> Array:
    return np.asarray(np.logical_and(a, b))


@operator("Or")
def or_(a: Array, b: Array) -> Array:
    return np.asarray(np.logical_or(a, b))
