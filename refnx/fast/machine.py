"""The C library's tuned kernels, as the planner calls them."""

from __future__ import annotations

import os
from typing import Any, cast

import numpy as np

from softfloat.protocol import Array

from ..engines.library import library
from ..engines.native import NativeEngine


class Machine:
    """The kernels to run, and on how many threads."""

    def __init__(self, threads: int | None) -> None:
        self.library = library()
        self.ffi, kernels = cast(Any, self.library.ffi), self.library.kernels()
        self.isa = os.fsdecode(self.ffi.string(kernels.name))
        self.tuned, self.threads = kernels.tuned, self.library.threads(threads)
        self.reference = NativeEngine(threads=threads)

    def pointer(self, array: Array | None) -> Any:
        """To an f32 array's first element. The caller keeps the array alive."""
        if array is None:
            return self.ffi.NULL
        if array.dtype != np.float32 or not array.flags.aligned:
            raise TypeError(f"the kernel needs aligned float32, not {array.dtype}")
        return self.ffi.cast("float *", array.__array_interface__["data"][0])

    def copy(self, source: Array, target: Array) -> None:
        """Into a row-major array."""
        if source.shape != target.shape or not target.flags.c_contiguous:
            raise ValueError(f"cannot copy {list(source.shape)} into {list(target.shape)}")
        self.tuned.copy(self.library.views(4, source), self.pointer(target), self.threads)
