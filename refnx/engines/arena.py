"""Buffers that share one block of memory, since they are not all needed at once."""

import sys
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np

from softfloat.protocol import Array

_LINE = 64


@dataclass(eq=False)
class Buffer:
    """Its size and offset are in bytes."""

    size: int
    # The first and last kernel call that touch it.
    first: int = -1
    last: int = -1
    offset: int = 0
    # A buffer that it may overwrite in place, if that one's last use is its own first.
    overwrites: "Buffer | None" = None

    def use(self, call: int) -> None:
        self.first, self.last = call if self.first < 0 else self.first, call


def lined(size: int) -> int:
    """Rounded up to whole cache lines."""
    return -(-size // _LINE) * _LINE


def assign_offsets(buffers: Sequence[Buffer]) -> int:
    """Give each buffer the lowest offset that is free while it lives. Returns the bytes needed."""
    # The free ranges in order, and a heap of the taken ones by when each may next be free.
    free, taken = [(0, sys.maxsize)], list[tuple[int, int, int]]()
    holders: dict[int, Buffer] = {}
    for buffer in sorted(buffers, key=lambda buffer: (buffer.first, -buffer.size)):
        while taken and taken[0][0] < buffer.first:
            last, start, end = heappop(taken)
            if holders[start].last == last:
                _release(free, start, end)
            else:
                heappush(taken, (holders[start].last, start, end))
        if (spent := buffer.overwrites) and spent.last == buffer.first:
            buffer.offset = spent.offset
        else:
            size = lined(buffer.size or 1)
            index = next(i for i, (start, end) in enumerate(free) if end - start >= size)
            buffer.offset, end = free[index]
            free[index : index + 1] = [(buffer.offset + size, end)] * (buffer.offset + size < end)
            heappush(taken, (buffer.last, buffer.offset, buffer.offset + size))
        holders[buffer.offset] = buffer
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)


def _release(free: list[tuple[int, int]], start: int, end: int) -> None:
    index = bisect(free, (start, end))
    if free[index][0] == end:
        end = free.pop(index)[1]
    if index and free[index - 1][1] == start:
        start = free.pop(index := index - 1)[0]
    free.insert(index, (start, end))


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + _LINE, np.uint8)
    skipped = -memory.__array_interface__["data"][0] % _LINE
    return memory[skipped : skipped + count]
