"""Scales and zero points: their checks and shapes, and the rounding that applies them."""

from typing import Any, cast

import numpy as np

from softfloat.protocol import Array, Engine, Tensor
from softfloat.views import broadcast_shape

from ..errors import RefnxError
from ..graph.values import DTYPES, PACKED_BITS, Value, to_array
from .casts import converted, packed_range
from .checks import checked_axis
from .elements import Shaped

BYTES = (DTYPES["uint8"], DTYPES["int8"])


def as_floats(engine: Engine, x: Value, dtype: np.dtype[Any] = DTYPES["float32"]) -> Tensor:
    return cast(Tensor, converted(engine, x, dtype))


def rounded_steps(quotient: Tensor, zero: Array) -> Array:
    """round(quotient) + zero, saturated. The sum is exact wherever it does not saturate.

    An engine that replays a kernel may round another way, in a method named `round_to_grid`.
    """
    engine = quotient.engine
    if hasattr(engine, "round_to_grid"):
        total = engine.round_to_grid(quotient, zero)
    else:
        total = quotient.apply("round") + as_floats(engine, zero).to(quotient.format)
    if zero.dtype not in PACKED_BITS:
        return engine.to_integer(total, zero.dtype)
    clipped = np.clip(engine.to_integer(total, BYTES[1]), *packed_range(zero.dtype))
    return to_array(converted(engine, np.asarray(clipped), zero.dtype))


def requantised(total: Array, scale: Tensor, y_scale: Tensor, y_zero: Array) -> Array:
    steps = scale.engine.from_integer(total, scale.format) * (scale / single(y_scale))
    return rounded_steps(steps, single(zero_point(y_zero, y_zero)))


def zero_point(x: Array, zero: Array | None) -> Array:
    if x.dtype not in BYTES:
        raise RefnxError(f"only int8 and uint8 are supported, not {x.dtype}")
    if zero is not None and zero.dtype != x.dtype:
        raise RefnxError(f"the zero point of {x.dtype} values cannot be {zero.dtype}")
    return np.zeros((), x.dtype) if zero is None else zero


def single(parameter: Shaped) -> Shaped:
    if parameter.size != 1:
        raise RefnxError(f"expected one scale or zero point, got {list(parameter.shape)}")
    return parameter.reshape(1)[0, ...]


def per_line(parameter: Shaped, shape: tuple[int, ...], depth_axis: int) -> Shaped:
    """One value for a matrix, or for each of its rows or columns, shaped to broadcast."""
    if parameter.ndim < 2 or parameter.size == 1:
        return per_axis(parameter, shape, -3 - depth_axis)
    lines = list(shape)
    lines[depth_axis] = 1
    if broadcast_shape(parameter.shape, tuple(lines)) != tuple(lines):
        raise RefnxError(_mismatch(parameter, shape))
    return parameter


def per_axis(parameter: Shaped, shape: tuple[int, ...], axis: int, block: int = 0) -> Shaped:
    """One value for a tensor, or for each index or block along an axis, shaped to broadcast."""
    if parameter.size == 1:
        return single(parameter)
    axis = checked_axis(axis, len(shape))
    if not block and parameter.shape == shape[axis : axis + 1]:
        return parameter[(..., *[None] * (len(shape) - axis - 1))]
    blocks = -(-shape[axis] // max(block, 1))
    if block < 1 or parameter.shape != (*shape[:axis], blocks, *shape[axis + 1 :]):
        raise RefnxError(f"{_mismatch(parameter, shape)} on axis {axis} with block_size {block}")
    index: tuple[Any, ...] = (*[slice(None)] * axis, np.arange(shape[axis]) // block)
    repeated: Shaped = parameter[index]
    return repeated


def _mismatch(parameter: Value, shape: tuple[int, ...]) -> str:
    return f"a scale or zero point of shape {list(parameter.shape)} does not fit {list(shape)}"
