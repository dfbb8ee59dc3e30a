"""Opening the C library, choosing its instruction set, and describing arrays to it."""

from __future__ import annotations

import operator
import os
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any, cast

import numpy as np
from cffi import FFI

import refnx
from softfloat.protocol import Array

from ..errors import RefnxError

MAX_THREADS = 1024


class Library:
    def __init__(self, path: Path) -> None:
        header = path.with_name("refnx.h").read_text().splitlines()
        self.ffi = FFI()
        self.ffi.cdef("\n".join(line for line in header if not line.startswith("#")))
        self.c = cast(Any, self.ffi.dlopen(str(path)))
        tables = takewhile(bool, map(self.c.refnx_isa_at, count()))
        self.isas = {os.fsdecode(self.ffi.string(table.name)): table for table in tables}
        self._pointer, self._views = self.ffi.typeof("void *"), self.ffi.typeof("refnx_view[]")

    def kernels(self, isa: str | None = None) -> Any:
        """The table for `isa`, else for REFNX_ISA, else the fastest."""
        name = isa or os.environ.get("REFNX_ISA") or next(iter(self.isas))
        if name not in self.isas:
            raise RefnxError(f"this machine has no ISA {name!r}; it runs {', '.join(self.isas)}")
        return self.isas[name]

    def threads(self, wanted: int | None) -> int:
        if wanted is None:
            return min(max(int(self.c.refnx_default_threads()), 1), MAX_THREADS)
        if not 1 <= operator.index(wanted) <= MAX_THREADS:
            raise RefnxError(f"threads must lie between 1 and {MAX_THREADS}, got {wanted}")
        return int(wanted)

    def views(self, itemsize: int, *arrays: Array, shape: tuple[int, ...] | None = None) -> Any:
        """A C array of refnx_view, broadcast to `shape` if given. The caller holds the arrays."""
        fields = []
        for array in arrays:
            if array.itemsize != itemsize or not array.flags.aligned:
                raise TypeError(f"the kernel needs aligned elements of {itemsize} bytes")
            sizes, strides = array.shape, array.strides
            if shape is not None and shape != sizes:
                # Several times quicker than NumPy's broadcast_to, which shows on small tensors.
                own = [stride * (size != 1) for size, stride in zip(sizes, strides, strict=True)]
                sizes, strides = shape, (*[0] * (len(shape) - len(own)), *own)
            if len(sizes) > self.c.REFNX_MAX_RANK:
                raise ValueError(f"tensors of over {self.c.REFNX_MAX_RANK} axes are not supported")
            address = self.ffi.cast(self._pointer, array.__array_interface__["data"][0])
            fields.append((address, len(sizes), sizes, strides))
        return self.ffi.new(self._views, fields)

    def floats(self, array: Array) -> Any:
        """A pointer to a contiguous array of 4-byte elements."""
        if array.itemsize != 4 or not array.flags.aligned or not array.flags.c_contiguous:
            raise TypeError("the kernel needs contiguous, aligned elements of 4 bytes")
        return self.ffi.from_buffer("float[]", array.data)

    def pointer(self, element: str, array: Array) -> Any:
        """A pointer to the array if it is contiguous and aligned, and else to a copy that is."""
        if array.itemsize != self.ffi.sizeof(element):
            raise TypeError(f"the kernel needs elements of type {element}, not {array.dtype}")
        return self.ffi.from_buffer(f"{element}[]", np.require(array, requirements=("C", "A")).data)


@cache
def library() -> Library:
    """The installed library, or the one at REFNX_LIBRARY."""
    if chosen := os.environ.get("REFNX_LIBRARY"):
        candidates = [Path(chosen)]
    else:
        # An editable install keeps the sources and the built files in different folders.
        candidates = [path for home in refnx.__path__ for path in Path(home).glob("lib/librefnx.*")]
    if not candidates:
        raise RefnxError(
            "the native engine is not built; install refnx with pip, or use the soft engine"
        )
    try:
        return Library(candidates[0])
    except OSError as error:
        raise RefnxError(f"cannot open the native library: {error}") from error
