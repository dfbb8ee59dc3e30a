"""Elementwise arithmetic. Integers wrap around."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..values import Value
from .registry import operator


def binary(primitive: str, on_integers: Callable[..., Any], a: Value, b: Value) -> Value:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.apply(primitive, b)
    return np.asarray(on_integers(a, b))


@operator("Add")
def add(a: Value, b: Value) -> Value:
    """add."""
    return binary("add", np.add, a, b)


@operator("Sub")
def sub(a: Value, b: Value) -> Value:
    """sub."""
    return binary("sub", np.subtract, a, b)


@operator("Mul")
def mul(a: Value, b: Value) -> Value:
    """mul."""
    return binary("mul", np.multiply, a, b)


@operator("Div")
def div(a: Value, b: Value) -> Value:
    """div. Integers divide toward zero, and a zero divisor is an error."""
    return binary("div", _divide_toward_zero, a, b)


def _divide_toward_zero(a: Array, b: Array) -> Any:
    if not np.broadcast_to(b, np.broadcast(a, b).shape).all():
        raise ZeroDivisionError("integer division by zero")
    with np.errstate(over="ignore"):
        quotient, remainder = np.divmod(a, b)
        return quotient + ((remainder != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


@operator("Min")
def minimum(first: Value, *others: Value) -> Value:
    """minimum."""
    return reduce(lambda a, b: binary("minimum", np.minimum, a, b), others, first)


@operator("Max")
def maximum(first: Value, *others: Value) -> Value:
    """maximum."""
    return reduce(lambda a, b: binary("maximum", np.maximum, a, b), others, first)


@operator("Pow")
def power(x: Tensor, exponent: Value) -> Tensor:
    """x * x. Exponents other than 2 are refused."""
    two = exponent.compare("equal", 2) if isinstance(exponent, Tensor) else exponent == 2
    if not two.all():
        raise ValueError("only an exponent of 2 is supported")
    return (x * x).broadcast_to(np.broadcast_shapes(x.shape, exponent.shape))


@operator("Neg", widen=False)
def neg(x: Value) -> Value:
    """Flips the sign bit."""
    return -x if isinstance(x, Tensor) else np.negative(x)


@operator("Abs", widen=False)
def absolute(x: Value) -> Value:
    """Clears the sign bit."""
    return abs(x) if isinstance(x, Tensor) else np.absolute(x)


def _register_primitive(name: str) -> None:
    def function(x: Tensor) -> Tensor:
        return x.apply(name.lower())

    function.__doc__ = f"{name.lower()}."
    operator(name)(function)


for _name in ("Sqrt", "Exp", "Log", "Tanh", "Erf", "Sigmoid"):
    _register_primitive(_name)
