"""Cutting a large matrix product into pieces, since Python sees Ctrl-C only between calls to C."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from softfloat.protocol import Array

# Multiply-adds that take one thread under a second: as the CPU does them, and emulated.
PLAIN_WORK, EMULATED_WORK = 1 << 34, 1 << 29


class Product(NamedTuple):
    """As `Engine.matmul` takes it. The axes of `b` are the batch's, the depth's, the columns'."""

    a: Array
    b: Array
    bias: Array
    out: Array
    depth_axes: int

    def pieces(self, work: int) -> Iterator["Product"]:
        """Each has at most `work` multiply-adds, or one result. No sum is cut in two."""
        if self.out.size * self.a.shape[-1] <= work or self.out.size == 1:
            yield self
            return
        for half in self._halves():
            yield from half.pieces(work)

    def _halves(self) -> Iterator["Product"]:
        *batch, rows, columns = self.out.shape
        a, b, bias, out, depth_axes = self
        if prod(batch) > 1:
            axis = _first_long(a, 0)
            for part in _parts(batch[axis]):
                at = _along(axis, part)
                yield Product(a[at], b[at], bias[at], out[at], depth_axes)
        elif rows >= columns:
            for part in _parts(rows):
                at = _along(len(batch), part)
                yield Product(a[at], b, bias[at], out[at], depth_axes)
        else:
            axis = _first_long(b, len(batch) + depth_axes)
            inner = columns // b.shape[axis]
            for part in _parts(b.shape[axis]):
                span = slice(part.start * inner, part.stop * inner)
                yield Product(a, b[_along(axis, part)], bias[..., span], out[..., span], depth_axes)


def _first_long(array: Array, start: int) -> int:
    return next(axis for axis in range(start, array.ndim) if array.shape[axis] > 1)


def _parts(size: int) -> tuple[slice, slice]:
    return slice(0, size // 2), slice(size // 2, size)


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)
