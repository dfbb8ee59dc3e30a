"""Operators that rank elements. -0 equals +0, and equal values keep their order."""

from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..graph.values import Value, move
from .checks import checked_axis, computable, scalar
from .elements import moved_axis, sort_keys, taken
from .registry import operator
from .traits import Trait


def _arg_best(
    find: Any, keys: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    if not (size := keys.shape[checked_axis(axis, keys.ndim)]):
        raise RefnxError(f"axis {axis} is empty")
    found = find(np.flip(keys, axis) if select_last_index else keys, axis, keepdims=bool(keepdims))
    return np.asarray(size - 1 - found if select_last_index else found, np.int64)


@operator("ArgMax", Trait.DISCONTINUOUS, widen=False, attributes_of=_arg_best)
def arg_max(x: Value, **shared: Any) -> Array:
    """Compares only. A NaN wins."""
    return _arg_best(np.argmax, sort_keys(x), **shared)


@operator("ArgMin", Trait.DISCONTINUOUS, widen=False, attributes_of=_arg_best)
def arg_min(x: Value, **shared: Any) -> Array:
    """Compares only. A NaN wins."""
    return _arg_best(np.argmin, sort_keys(x, nan_first=True), **shared)


@operator("TopK", Trait.DISCONTINUOUS, since=10, widen=False)
def top_k(
    x: Value, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Array]:
    """Always sorted. NaN is the largest value, and of equal values the first comes first."""
    axis, count = checked_axis(axis, x.ndim), scalar(k)
    if not 0 <= count <= x.shape[axis]:
        raise RefnxError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    keys = np.moveaxis(sort_keys(computable(x), descending=bool(largest)), axis, -1)
    if keys.itemsize <= 4 and count and keys.shape[-1] < 1 << 31:
        # With the index in the low bits no two keys are equal, so a partial sort is stable.
        packed = keys.astype(np.int64) << 31 | np.arange(keys.shape[-1])
        order = np.sort(np.partition(packed, count - 1)[..., :count]) & (1 << 31) - 1
    else:
        order = keys.argsort(kind="stable")[..., :count].astype(np.int64)
    indices = np.moveaxis(order, -1, axis)
    return move(lambda data: np.take_along_axis(data, indices, axis), x), indices


@operator("TopK", Trait.DISCONTINUOUS, widen=False)
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Array]:
    """The same."""
    return top_k(x, np.array(k), axis=axis)


@operator("Unique", Trait.DISCONTINUOUS, since=11, widen=False)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    """Keeps the first of equal values. All NaNs are one value, the largest."""
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, checked_axis(axis, x.ndim))
    keys = moved_axis(sort_keys(x), axis, 0)
    _, first, inverse, counts = np.unique(keys, True, True, True, 0 if keys.ndim > 1 else None)
    order = np.arange(first.size) if sorted else first.argsort()
    extras = first[order], order.argsort()[inverse.ravel()], counts[order]
    return taken(x, extras[0], axis), *(fact.astype(np.int64) for fact in extras)
