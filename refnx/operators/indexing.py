"""Operators that pick elements."""

from __future__ import annotations

import numpy as np

from softfloat.protocol import Array

from ..values import Value, move
from .axes import checked_axes, checked_axis, integers
from .registry import operator


def checked_indices(indices: Array, size: int) -> Array:
    if indices.dtype.kind != "i":
        raise ValueError(f"indices cannot be {indices.dtype}")
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise ValueError(f"index {indices[outside][0]} is out of range for a size of {size}")
    return indices


@operator("Gather", widen=False)
def gather(x: Value, indices: Array, *, axis: int = 0) -> Value:
    axis = checked_axis(axis, x.ndim)
    return move(lambda data: data.take(checked_indices(indices, x.shape[axis]), axis), x)


@operator("Slice", since=10, widen=False)
def slice_(
    x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Value:
    chosen = checked_axes(range(starts.size) if axes is None else integers(axes), x.ndim)
    strides = [1] * starts.size if steps is None else integers(steps)
    if not starts.size == ends.size == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have one length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), strides, strict=True
    ):
        # Going backward from before the first element, ONNX starts at it, and Python is empty.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return move(lambda data: data[(*index, ...)], x)


@operator("Slice", widen=False)
def slice_by_attributes(
    x: Value, *, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Value:
    return slice_(x, np.array(starts), np.array(ends), None if axes is None else np.array(axes))


@operator("Where", since=9, widen=False)
def where(condition: Array, yes: Value, no: Value) -> Value:
    return move(lambda a, b: np.where(condition, a, b), yes, no)
