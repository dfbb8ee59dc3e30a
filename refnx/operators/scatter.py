"""Operators that write updates into a copy of a tensor."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import Value, move, numbers
from .checks import checked_axis, checked_shape, integers, require_shape, reshaped
from .elements import filled, joined, moved_axis, with_shape
from .indexing import element_index, tuple_index
from .reductions import row_max, row_mean, row_min, row_product, row_sum
from .registry import operator
from .traits import Trait
from .windows import explicit_window, require_window


def _mean(rows: Value) -> Value:
    if isinstance(rows, Tensor):
        return row_mean(rows)
    if rows.dtype.kind == "b":
        raise RefnxError("booleans have no mean")
    return np.array(rows.astype(object).sum(-1, keepdims=True) // rows.shape[-1], rows.dtype)


_RULES: dict[str, Callable[[Value], Value]] = {
    "add": row_sum,
    "mul": row_product,
    "max": row_max,
    "min": row_min,
    "mean": _mean,
}


def _scattered(data: Value, targets: Array, updates: Value, reduction: str) -> Value:
    """Row i of `updates` goes to row targets[i] of `data`. Both are matrices."""
    one_of("reduction", reduction, "none", *_RULES)
    if reduction == "none" and (targets[1:] > targets[:-1]).all():
        # As when a slice is assigned to: no two updates meet.
        return _written(data, [(targets, updates)])
    order = np.argsort(targets, kind="stable")
    starts = np.flatnonzero(np.diff(targets[order], prepend=-1))
    counts, positions = np.diff(starts, append=order.size), targets[order[starts]]
    if reduction == "none":
        written = [(positions, updates[order[starts + counts - 1]])]
    else:
        written = []
        # Targets with equally many updates are reduced together.
        for count in np.unique(counts):
            group = counts == count
            terms = updates[order[starts[group, None] + np.arange(count)]]
            rows = moved_axis(joined([data[positions[group], None], terms], 1), 1, -1)
            if isinstance(rows, Tensor):
                reduced: Value = _RULES[reduction](widened(rows)).to(rows.format)  # type: ignore[union-attr]
            else:
                reduced = _RULES[reduction](numbers(rows))
            written.append((positions[group], reduced[..., 0]))
    return _written(data, written)


def _written(data: Value, written: list[tuple[Array, Value]]) -> Value:
    def write(old: Array, *new: Array) -> Array:
        whole = old.copy()
        for (rows, _), values in zip(written, new, strict=True):
            whole[rows] = values
        return whole

    return move(write, data, *(values for _, values in written))


def _flat_indices(index: Sequence[Array], sizes: Sequence[int], shape: Sequence[int]) -> Array:
    """Row-major positions among `sizes`, for indices that broadcast to `shape`."""
    flat = np.zeros(shape, np.int64)
    for part, size in zip(index, sizes, strict=False):
        flat = flat * size + part + size * (part < 0)
    return flat.ravel()


def _scatter_traits(node: Node) -> Trait:
    sums = node.attributes.get("reduction") in ("add", "mean")
    return Trait.REDUCTION if sums else Trait.NONE


@operator("ScatterElements", _scatter_traits, since=11, widen=False, lookups={1: 0})
@operator("Scatter", since=9, widen=False, lookups={1: 0})
def scatter_elements(
    data: Value, indices: Array, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """The last update of an element wins. A reduction is the Reduce operator's recipe over the old
    value and then its updates, in row-major order. An integer mean rounds down."""
    require_shape("updates", updates, *indices.shape)
    targets = _flat_indices(element_index(data.shape, indices, axis), data.shape, indices.shape)
    column, new = data.reshape(data.size, 1), updates.reshape(updates.size, 1)
    return with_shape(_scattered(column, targets, new, reduction), data.shape)


@operator("ScatterND", _scatter_traits, since=11, widen=False)
def scatter_nd(data: Value, indices: Array, updates: Value, *, reduction: str = "none") -> Value:
    """As ScatterElements."""
    index = tuple_index(data.shape, indices)
    outer, inner = data.shape[: len(index)], data.shape[len(index) :]
    require_shape("updates", updates, *indices.shape[:-1], *inner)
    targets = _flat_indices(index, outer, indices.shape[:-1])
    rows, new = data.reshape(prod(outer), prod(inner)), updates.reshape(targets.size, prod(inner))
    return with_shape(_scattered(rows, targets, new, reduction), data.shape)


@operator("TensorScatter", since=24, widen=False)
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    one_of("mode", mode, "linear", "circular")
    axis = checked_axis(axis, cache.ndim)
    require_shape("update", update, *cache.shape[:axis], "length", *cache.shape[axis + 1 :])
    batch, capacity, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    if not axis or length > capacity:
        raise RefnxError(f"{list(update.shape)} does not fit {list(cache.shape)} along axis {axis}")
    starts = np.zeros(batch, np.int64) if starts is None else starts
    positions = numbers(reshaped("write_indices", starts, batch, 1)) + np.arange(length)
    positions = positions % max(capacity, 1) if mode == "circular" else positions
    if (positions < 0).any():
        raise RefnxError("a write index is negative")
    indices = np.stack(np.broadcast_arrays(np.arange(batch)[:, None], positions), -1)
    result = scatter_nd(moved_axis(cache, axis, 1), indices, moved_axis(update, axis, 1))
    return moved_axis(result, 1, axis)


def _zeros(like: Value, *shape: int) -> Value:
    require_size(shape)
    return filled(like, 0, shape)


@operator("MaxUnpool", since=9, widen=False, attributes_of=explicit_window)
def max_unpool(
    x: Tensor,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: list[int],
    **shared: Any,
) -> Value:
    """Moves data onto zeros. The indices are row-major positions in the output."""
    space = explicit_window(x.shape[2:], kernel_shape, **shared).transposed_sizes(x.shape[2:])
    shape = [*x.shape[:2], *space] if output_shape is None else integers(output_shape)
    blank = _zeros(x, prod(checked_shape(shape)))
    return with_shape(scatter_elements(blank, indices.ravel(), x.reshape(x.size)), shape)


@operator("Col2Im", Trait.REDUCTION, since=18, attributes_of=explicit_window)
def col2im(x: Value, image_shape: Array, block_shape: Array, **shared: Any) -> Value:
    """The sum of the values that fall on a pixel, in the input's order."""
    space, kernel = integers(image_shape), integers(block_shape)
    window = explicit_window(checked_shape(space), kernel, **shared)
    require_window((1, 1, *space), window, copied=True)
    pixels = window.slide(np.arange(prod(space)).reshape(1, 1, *space), np.array(-1)).ravel()
    if x.ndim != 3 or x.shape[1] % prod(kernel) or x.shape[2] * prod(kernel) != pixels.size:
        raise RefnxError(f"{list(x.shape)} is not blocks of {kernel} from an image of {space}")
    batch, channels = x.shape[0], x.shape[1] // prod(kernel)
    updates = x.reshape(batch * channels, pixels.size).transpose(1, 0)[pixels >= 0]
    blank = _zeros(x, prod(space), batch * channels)
    image = _scattered(blank, pixels[pixels >= 0], updates, "add")
    return image.transpose(1, 0).reshape(batch, channels, *space)
