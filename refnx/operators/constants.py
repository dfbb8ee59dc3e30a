"""Operators that make tensors from attributes and shapes."""

from __future__ import annotations

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..values import Value, move, to_value
from .axes import integers
from .registry import Context, operator


@operator("Constant", widen=False)
def constant(
    context: Context,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    if len(context.node.attributes) != 1:
        raise ValueError("it needs exactly one value attribute")
    if value is not None:
        return to_value(context.engine, np.asarray(value))
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    doubles = np.array(value_floats if value_float is None else value_float, np.float64)
    return to_value(context.engine, doubles).to(F32)  # type: ignore[union-attr]


@operator("ConstantOfShape", since=9, widen=False)
def constant_of_shape(context: Context, shape: Array, *, value: Array | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else np.reshape(value, ())
    return move(lambda x: np.broadcast_to(x, integers(shape)), to_value(context.engine, fill))


@operator("Shape", widen=False)
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", widen=False)
def size_of(x: Value) -> Array:
    return np.array(x.size, np.int64)
