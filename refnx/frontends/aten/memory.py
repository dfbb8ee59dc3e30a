"""What a storage holds. With this, every view and every write in place needs no code of its own."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import torch

from ...errors import RefnxError
from ...storage.onnx_tensors import code_of_dtype
from .tensors import numpy_type
from .writer import Ref


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(x: torch.Tensor) -> Geometry:
        # The stride of an axis of one element means nothing.
        strides = tuple(step * (size > 1) for size, step in zip(x.shape, x.stride(), strict=True))
        return Geometry(tuple(x.shape), strides, x.storage_offset())

    @staticmethod
    def flat(size: int) -> Geometry:
        return Geometry((size,), (int(size > 1),))

    @property
    def order(self) -> list[int]:
        """Its axes from the slowest to the fastest. Those of one element stay where they are."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        moved = dict(zip(long, sorted(long, key=lambda axis: -self.strides[axis]), strict=True))
        return [moved.get(axis, axis) for axis in range(len(self.shape))]

    def fills(self, size: int) -> bool:
        """Whether it has each of a storage's elements once."""
        step = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] != step:
                return False
            step *= self.shape[axis]
        return step == size

    def attributes(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "strides": list(self.strides), "offset": self.offset}


class Memory:
    """One storage, as a tensor of the graph that fills it."""

    def __init__(self, contents: Ref, geometry: Geometry) -> None:
        self._hold(contents, geometry)

    def read(self, x: torch.Tensor) -> Ref:
        geometry, dtype = Geometry.of(x), self.contents.dtype
        if geometry not in self._views:
            self._views[geometry] = self._in_order().op("refnx.View", **geometry.attributes())
        if x.dtype == dtype:
            return self._views[geometry]
        if x.dtype.itemsize != dtype.itemsize:
            raise RefnxError(f"memory of {dtype} cannot be viewed as {x.dtype}")
        code = code_of_dtype(numpy_type(x.dtype))
        return self._views[geometry].op("BitCast", to=code).typed(x.dtype)

    def write(self, x: torch.Tensor, value: Ref) -> None:
        """For a tensor that is only a part of the storage."""
        if x.dtype != self.contents.dtype:
            raise RefnxError(f"memory of {self.contents.dtype} cannot be written as {x.dtype}")
        geometry = Geometry.of(x)
        whole = self._in_order().op("refnx.Overwrite", value, **geometry.attributes())
        self._hold(whole, Geometry.flat(prod(self._geometry.shape)))
        self._views[geometry] = value

    def forget_views(self) -> None:
        self._hold(self.contents, self._geometry)

    def _hold(self, contents: Ref, geometry: Geometry) -> None:
        self.contents, self._geometry = contents, geometry
        self._views = {geometry: contents}

    def _in_order(self) -> Ref:
        order = self._geometry.order
        if order == sorted(order):
            return self.contents
        return self.contents.op("Transpose", perm=order)


def storage_size(x: torch.Tensor) -> int:
    return int(x.untyped_storage().nbytes() // x.element_size())


def whole_storage(x: torch.Tensor) -> torch.Tensor:
    """The tensor if it fills its storage, and else a flat one that does."""
    size = storage_size(x)
    return x if Geometry.of(x).fills(size) else x.as_strided([size], [1], 0)
