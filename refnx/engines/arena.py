"""Buffers that share one block of memory, since they are not all needed at once."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    live: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: (buffer.first, -buffer.size)):
        live = [other for other in live if other.last >= buffer.first]
        spent = buffer.overwrites
        inherits = spent is not None and spent.last == buffer.first
        buffer.offset = spent.offset if spent and inherits else _lowest_gap(live, buffer.size)
        live.append(buffer)
    return max((buffer.offset + buffer.size for buffer in buffers), default=0)


def _lowest_gap(live: Sequence[Buffer], size: int) -> int:
    offset = 0
    for other in sorted(live, key=lambda buffer: buffer.offset):
        if offset + size <= other.offset:
            break
        offset = max(offset, other.offset + lined(other.size))
    return offset


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + _LINE, np.uint8)
    skipped = -memory.__array_interface__["data"][0] % _LINE
    return memory[skipped : skipped + count]
