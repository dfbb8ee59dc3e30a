"""Reusing the memory of large results.

malloc tends to return large blocks to the system, and the page faults of fetching them again cost
a convolutional model a tenth of its time.
"""

import weakref
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

# In bytes. Below the first, malloc reuses memory by itself.
_SMALLEST, _LARGEST, _IDLE_LIMIT = 64 << 10, 32 << 20, 64 << 20

# By id, the most recently used last. It has no lock, which a finaliser or a forked child could
# wait on for ever: each access is one atomic operation, and whoever pops a buffer owns it.
_idle: dict[int, Array] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As np.empty. The memory is reused once the array and all its views are gone."""
    size = prod(shape) * dtype.itemsize
    if not _SMALLEST <= size <= _LARGEST:
        return np.empty(shape, dtype)
    buffer = _take(size)
    # Made from a memoryview, this array is the base of all its views, in place of the buffer.
    array = np.frombuffer(buffer.data[:size], dtype)
    weakref.finalize(array, _release, buffer).atexit = False
    return array.reshape(shape)


def _take(size: int) -> Array:
    for key, buffer in reversed(_idle.copy().items()):
        if size <= len(buffer) <= 2 * size and _idle.pop(key, None) is not None:
            return buffer
    return np.empty(size, np.uint8)


def _release(buffer: Array) -> None:
    _idle[id(buffer)], room = buffer, _IDLE_LIMIT
    for key, kept in reversed(_idle.copy().items()):
        room -= len(kept)
        if room < 0:
            _idle.pop(key, None)
