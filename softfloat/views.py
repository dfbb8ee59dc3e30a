"""Strided views. NumPy's own functions for them take longer than a small node's arithmetic."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from .errors import OperandError

Sizes = tuple[int, ...]


def ensure_array(x: Any) -> NDArray[Any]:
    """A NumPy scalar as an array. Unlike np.asarray, it does not read an engine's stand-in."""
    return x if isinstance(x, np.ndarray) else np.asarray(x)


def contiguous(data: NDArray[Any]) -> NDArray[Any]:
    return data if data.flags.c_contiguous else data.copy()


def strided(data: NDArray[Any], shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """A read-only view that starts at the first element of `data`, and stays within it."""
    if own := getattr(data, "strided", None):
        return own(shape, strides)  # type: ignore[no-any-return]
    if not data.flags.c_contiguous or not data.size or data.dtype.hasobject:
        return as_strided(data, shape, strides, writeable=False)
    view: NDArray[Any] = np.ndarray(shape, data.dtype, data, 0, strides)
    view.setflags(write=False)
    return view


def broadcast(data: NDArray[Any], shape: Sizes) -> NDArray[Any]:
    strides = broadcast_strides(data.shape, data.strides, shape)
    if not data.flags.c_contiguous or not data.size:
        return np.broadcast_to(data, shape)
    return strided(data, shape, strides)


@lru_cache(maxsize=4096)
def broadcast_shape(*shapes: Sizes) -> Sizes:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        raise OperandError(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


@lru_cache(maxsize=4096)
def broadcast_strides(shape: Sizes, strides: Sizes, target: Sizes) -> Sizes:
    added = len(target) - len(shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(shape, target[added:], strict=True)):
        raise OperandError(f"cannot broadcast shape {list(shape)} to {list(map(int, target))}")
    return (0,) * added + tuple(step * (n != 1) for n, step in zip(shape, strides, strict=True))
