"""Operators that make tensors from attributes and shapes."""

import math

import numpy as np

from softfloat.formats import F32, F64
from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.limits import require_size
from ..graph.values import Value, dtype_of, move, to_array, to_value
from .casts import converted, result_type
from .checks import checked_axis, checked_shape, integers, require_shape, reshaped
from .elements import along, exact_values, multiply_add
from .registry import Context, operator
from .traits import Trait


@operator("Constant", Trait.CONSTANT)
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
        raise RefnxError("it needs exactly one value attribute")
    if value is not None:
        return to_value(context.engine, np.asarray(value))
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    doubles = np.array(value_floats if value_float is None else value_float, np.float64)
    return to_value(context.engine, doubles).to(F32)  # type: ignore[union-attr]


@operator("ConstantOfShape", Trait.FILL, since=9)
def constant_of_shape(context: Context, shape: Array, *, value: Array | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else reshaped("value", value)
    sizes = checked_shape(integers(shape))
    return move(lambda x: np.broadcast_to(x, sizes), to_value(context.engine, fill))


@operator("Shape", Trait.READS_SHAPE, widen=False)
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", Trait.READS_SHAPE, widen=False)
def size_of(x: Value) -> Array:
    return np.array(x.size, np.int64)


@operator("Range", since=11)
def range_(
    context: Context, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    """fma(i, delta, start). The count is
    ceil((limit - start) / delta), with a float's sub and div in binary64."""
    start, limit, delta = (reshaped("each input", x) for x in (start, limit, delta))
    (first,), (last,), (step,) = map(exact_values, (start, limit, delta))
    if not step:
        raise RefnxError("delta is zero")
    span = (last - first) / step
    if isinstance(start, Tensor) and isinstance(limit, Tensor) and isinstance(delta, Tensor):
        (span,) = exact_values((limit.to(F64) - start.to(F64)) / delta.to(F64))
    require_size([count := max(math.ceil(span), 0)])
    if isinstance(start, Tensor) and isinstance(delta, Tensor):
        i = context.engine.from_integer(np.arange(count), start.format)
        return multiply_add(i, delta, start)
    steps = np.arange(count, dtype=np.uint64) * (int(step) % 2**64)
    return (steps + int(first) % 2**64).astype(dtype_of(start))


@operator("EyeLike", since=9, widen=False)
def eye_like(context: Context, like: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require_shape("the input", like, "rows", "columns")
    ones = np.eye(like.shape[0], like.shape[1], k, bool)
    return converted(context.engine, ones, result_type(like, dtype))


@operator("OneHot", since=11, widen=False)
def one_hot(
    context: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1
) -> Value:
    """Moves data. A negative index counts from the end."""
    return _one_hot(context, indices, depth, values, axis, wraps=True)


@operator("OneHot", since=9, widen=False)
def one_hot_from_zero(
    context: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1
) -> Value:
    """Moves data. A negative index selects nothing."""
    return _one_hot(context, indices, depth, values, axis, wraps=False)


def _one_hot(
    context: Context, indices: Value, depth: Value, values: Value, axis: int, *, wraps: bool
) -> Value:
    size, axis = int(*exact_values(reshaped("depth", depth))), checked_axis(axis, indices.ndim + 1)
    require_shape("values", values, 2)
    require_size(checked_shape((size, *indices.shape)))
    classes = np.expand_dims(to_array(converted(context.engine, indices, np.dtype(np.int64))), axis)
    hot = classes + size * (wraps & (classes < 0)) == along(np.arange(size), axis, classes.ndim)
    return values[hot.view(np.uint8)]
