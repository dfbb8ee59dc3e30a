"""Where tensors lie while a program runs: as views of buffers in an arena."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from softfloat.protocol import Array

from ..engines.arena import Buffer, aligned_bytes
from .shape_inference import Shape


@dataclass(frozen=True)
class View:
    """Strides and the start are in floats."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    start: int = 0

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> View:
        """A new buffer. `order` lists the axes from the slowest in memory to the fastest."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], size = size, size * shape[axis]
        return View(Buffer(4 * size), shape, tuple(strides))

    def is_dense(self, order: Sequence[int]) -> bool:
        wanted = View.dense(self.shape, order).strides
        return all(self.strides[a] == wanted[a] for a in order if self.shape[a] > 1)

    def at(self, axis: int, index: int) -> View:
        """Select one index of an axis, and drop the axis. Either may count from the end."""
        shape, strides = list(self.shape), list(self.strides)
        skipped = index % shape.pop(axis) * strides.pop(axis)
        return View(self.buffer, tuple(shape), tuple(strides), self.start + skipped)

    def on(self, memory: Array, offset: int) -> Array:
        """NumPy checks that the view lies within the memory."""
        strides = [4 * stride for stride in self.strides]
        return np.ndarray(self.shape, np.float32, memory.data, 4 * (offset + self.start), strides)

    def like(self, array: Array, memory: Array) -> View:
        """Describe `array`, a NumPy view of `memory`, as a view of this one's buffer."""
        start = array.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
        strides = tuple(stride // 4 for stride in array.strides)
        return replace(self, shape=array.shape, strides=strides, start=start // 4)


def channels_last(rank: int, axis: int) -> tuple[int, ...]:
    return (*(a for a in range(rank) if a != axis), axis) if rank else ()


def aligned_floats(count: int) -> Array:
    return aligned_bytes(4 * count).view(np.float32)
