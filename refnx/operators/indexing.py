"""Operators that pick elements and pad."""

from collections.abc import Sequence

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from ..graph.values import Value, constant_like, move
from .checks import (
    checked_axes,
    checked_axis,
    checked_indices,
    checked_lengths,
    integers,
    require_shape,
    reshaped,
    scalar,
)
from .elements import Same, along, sort_keys, taken
from .registry import operator
from .traits import Trait


@operator("Gather", Trait.MOVES_DATA, lookups={1: 0})
def gather(x: Value, indices: Array, *, axis: int = 0) -> Value:
    axis = checked_axis(axis, x.ndim)
    return taken(x, checked_indices(indices, x.shape[axis]), axis)


@operator("Slice", Trait.VIEW, since=10)
def slice_(
    x: Value, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Value:
    chosen = checked_axes(range(starts.size) if axes is None else integers(axes), x.ndim)
    strides = [1] * starts.size if steps is None else integers(steps)
    if not starts.size == ends.size == len(chosen) == len(strides):
        raise RefnxError("starts, ends, axes and steps must have one length")
    if 0 in strides:
        raise RefnxError("a step cannot be zero")
    index = [slice(None)] * x.ndim
    bounds = integers(starts), integers(ends)
    for axis, start, end, step in zip(chosen, *bounds, strides, strict=True):
        # Going backward from before the first element, ONNX starts at it, and Python is empty.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return move(lambda data: data[(*index, ...)], x)


@operator("Slice", Trait.VIEW)
def slice_by_attributes(
    x: Value, *, starts: list[int], ends: list[int], axes: list[int] | None = None
) -> Value:
    return slice_(x, np.array(starts), np.array(ends), None if axes is None else np.array(axes))


@operator("Where", Trait.ELEMENTWISE | Trait.MOVES_DATA, since=9)
def where(condition: Array, yes: Value, no: Value) -> Value:
    return move(lambda a, b: np.where(condition, a, b), yes, no)


def element_index(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """Each element's own place, but with its value from `indices` along one axis."""
    axis = checked_axis(axis, len(shape))
    if indices.ndim != len(shape) or any(
        size > shape[other] for other, size in enumerate(indices.shape) if other != axis
    ):
        raise RefnxError(f"indices {list(indices.shape)} do not fit {list(shape)}")
    own = np.indices(indices.shape, sparse=True)
    return (*own[:axis], checked_indices(indices, shape[axis]), *own[axis + 1 :])


def tuple_index(shape: tuple[int, ...], indices: Array) -> list[Array]:
    """The last axis of `indices` as an index into the first axes of `shape`."""
    if not indices.ndim or indices.shape[-1] > len(shape):
        raise RefnxError(f"indices {list(indices.shape)} do not fit {list(shape)}")
    return [checked_indices(indices[..., i], shape[i]) for i in range(indices.shape[-1])]


@operator("GatherElements", Trait.MOVES_DATA, since=11, lookups={1: 0})
def gather_elements(x: Value, indices: Array, *, axis: int = 0) -> Value:
    return x[element_index(x.shape, indices, axis)]


@operator("GatherND", Trait.MOVES_DATA, since=11)
def gather_nd(x: Value, indices: Array, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < indices.ndim or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise RefnxError(f"{list(x.shape)} and {list(indices.shape)} share no {batch_dims} axes")
    own = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    index = [*own, *tuple_index(x.shape[batch_dims:], indices)]
    require_size((*indices.shape[:-1], *x.shape[len(index) :]))
    # The added axis gives the result its shape even if the tuples are empty.
    return move(lambda data: data[None][np.zeros(indices.shape[:-1], np.intp), *index], x)


@operator("Compress", Trait.MOVES_DATA, since=9)
def compress(x: Value, condition: Array, *, axis: int | None = None) -> Value:
    require_shape("condition", condition, "length", ...)
    return gather(x.reshape(x.size) if axis is None else x, condition.nonzero()[0], axis=axis or 0)


@operator("NonZero", Trait.DISCONTINUOUS, since=9, widen=False)
def non_zero(x: Value) -> Array:
    return np.argwhere(sort_keys(x)).T.astype(np.int64)


@operator("Trilu", Trait.MOVES_DATA, since=14)
def trilu(x: Value, k: Array | None = None, *, upper: int = 1) -> Value:
    require_shape("the input", x, ..., "rows", "columns")
    rows, columns = x.shape[-2:]
    shift = 0 if k is None else min(max(scalar(k), -rows), columns)
    kept = ~np.tri(rows, columns, shift - 1, bool) if upper else np.tri(rows, columns, shift, bool)
    return where(kept, x, constant_like(x, 0))


@operator("ReverseSequence", Trait.MOVES_DATA, since=10)
def reverse_sequence(x: Value, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    one_of("batch_axis and time_axis", (batch_axis, time_axis), (0, 1), (1, 0))
    require_shape("the input", x, "length", "batch", ...)
    time = along(np.arange(x.shape[time_axis]), time_axis, 2)
    batch = along(np.arange(x.shape[batch_axis]), batch_axis, 2)
    ends = along(checked_lengths(lengths, batch.size, time.size), batch_axis, 2)
    source = np.where(time < ends, ends - 1 - time, time)
    return x[(batch, source) if time_axis else (source, batch)]


def padded(x: Same, widths: Sequence[tuple[int, int]], fill: Value | None = None) -> Same:
    """With so many copies of `fill`, or of zero, before and after each axis."""
    shape = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
    inside = [slice(first, first + n) for n, (first, _) in zip(x.shape, widths, strict=True)]
    require_size(shape)

    def surround(data: Array, value: Array) -> Array:
        whole = np.empty_like(data, order="C", shape=shape)
        whole[...] = value
        whole[tuple(inside)] = data
        return whole

    return move(surround, x, constant_like(x, 0) if fill is None else fill)  # type: ignore[return-value]


def padded_to(x: Same, axis: int, size: int) -> Same:
    """With zeros at the end of one axis."""
    return padded(x, [(0, (size - n) * (i == axis)) for i, n in enumerate(x.shape)])


def boundary_indices(indices: Array, size: int, mode: str) -> Array:
    """Indices outside an axis, mapped into it. `symmetric` is `reflect` with the edge repeated."""
    if not size and indices.size:
        raise RefnxError("an empty axis has nothing to repeat")
    if mode == "edge" or size <= 1:
        return np.clip(indices, 0, size - 1)
    if mode == "wrap":
        return indices % size
    period = 2 * size - 2 * (mode == "reflect")
    phase = indices % period
    return np.asarray(np.minimum(phase, period - phase - (mode == "symmetric")))


@operator("Pad", Trait.MOVES_DATA, since=11)
def pad(
    x: Value,
    pads: Array,
    fill: Value | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """Moves data. Negative pads cut first, and the other modes repeat what is left."""
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    chosen = checked_axes(range(x.ndim) if axes is None else integers(axes), x.ndim)
    amounts, widths = integers(pads), [(0, 0)] * x.ndim
    if len(amounts) != 2 * len(chosen):
        raise RefnxError(f"expected {2 * len(chosen)} pads, got {len(amounts)}")
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        if not before and not after:
            continue
        size, start, end = x.shape[axis], max(-before, 0), x.shape[axis] + min(after, 0)
        if size + before + after < 0:
            raise RefnxError(f"pads {amounts} cut more than {list(x.shape)} holds")
        x = x[(*[slice(None)] * axis, slice(start, max(end, 0)))]
        added = size + before + after - x.shape[axis]
        first = min(max(before, 0), added)
        widths[axis] = first, added - first
    if mode == "constant":
        value = reshaped("the fill", fill) if fill is not None and fill.size else None
        return padded(x, widths, value)
    require_size(size + sum(width) for size, width in zip(x.shape, widths, strict=True))
    for axis, (before, after) in enumerate(widths):
        if before or after:
            size = x.shape[axis]
            x = taken(x, boundary_indices(np.arange(-before, size + after), size, mode), axis)
    return x


@operator("Pad", Trait.MOVES_DATA)
def pad_by_attributes(
    x: Tensor, *, pads: list[int], mode: str = "constant", value: float = 0.0
) -> Value:
    """The same."""
    return pad(x, np.array(pads), x.constant(value), mode=mode)


@operator("CenterCropPad", Trait.MOVES_DATA, since=18)
def center_crop_pad(x: Value, shape: Array, *, axes: list[int] | None = None) -> Value:
    chosen = checked_axes(range(x.ndim) if axes is None else axes, x.ndim)
    require_shape("shape", shape := np.atleast_1d(shape), len(chosen))
    totals = shape.astype(np.int64) - [x.shape[axis] for axis in chosen]
    before = abs(totals) // 2 * np.sign(totals)
    return pad(x, np.concatenate([before, totals - before]), None, np.array(chosen))
