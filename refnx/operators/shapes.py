"""Operators that change a tensor's shape and keep its bits."""

from __future__ import annotations

from math import prod

import numpy as np

from softfloat.protocol import Array

from ..values import Value, move
from .axes import checked_axes, checked_axis, integers
from .registry import operator


@operator("Identity", widen=False)
def identity(x: Value) -> Value:
    return x


@operator("Reshape", widen=False)
def reshape(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = integers(shape)
    if min(sizes, default=0) < -1 or (not allowzero and 0 in sizes[x.ndim :]):
        raise ValueError(f"cannot reshape {list(x.shape)} to {sizes}")
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return move(lambda data: data.reshape(sizes), x)


@operator("Flatten", widen=False)
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@operator("Transpose", widen=False)
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return move(lambda data: data.transpose(perm), x)


@operator("Unsqueeze", since=13, widen=False)
def unsqueeze(x: Value, axes: Array) -> Value:
    added = checked_axes(integers(axes), x.ndim + axes.size)
    return move(lambda data: np.expand_dims(data, added), x)


@operator("Unsqueeze", widen=False)
def unsqueeze_by_attribute(x: Value, *, axes: list[int]) -> Value:
    return unsqueeze(x, np.array(axes))


@operator("Squeeze", since=13, widen=False)
def squeeze(x: Value, axes: Array | None = None) -> Value:
    dropped = None if axes is None else tuple(checked_axes(integers(axes), x.ndim))
    return move(lambda data: data.squeeze(dropped), x)


@operator("Squeeze", widen=False)
def squeeze_by_attribute(x: Value, *, axes: list[int] | None = None) -> Value:
    return squeeze(x, np.array(axes) if axes else None)


@operator("Expand", since=8, widen=False)
def expand(x: Value, shape: Array) -> Value:
    target = np.broadcast_shapes(x.shape, integers(shape))
    return move(lambda data: np.broadcast_to(data, target), x)


@operator("Concat", widen=False)
def concat(first: Value, *others: Value, axis: int) -> Value:
    axis = checked_axis(axis, first.ndim)
    return move(lambda *parts: np.concatenate(parts, axis), first, *others)
