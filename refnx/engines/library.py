"""Opening the C library, choosing its instruction set, and describing arrays to it."""

import os
import struct
import sys
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib import metadata
from itertools import count, repeat, takewhile
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import numpy as np
from cffi import FFI

from softfloat.errors import OperandError
from softfloat.protocol import Array
from softfloat.views import Sizes, broadcast_strides

from ..errors import RefnxError, log
from .calls import Call
from .cpu_quota import cpu_quota

MAX_THREADS = 1024
_NOT_BUILT = "this installation has no C library"
_POOL = "libdispatch" if sys.platform == "darwin" else "OpenMP"
_ONE_THREAD = "built without OpenMP, so it computes on one thread"
_REMEDY = "install a C compiler, then refnx again"

_ADDRESS = struct.Struct("P")


class Library:
    def __init__(self, path: Path) -> None:
        header = path.with_name("refnx.h").read_text(encoding="utf-8").splitlines()
        self.ffi = FFI()
        self.ffi.cdef("\n".join(line for line in header if not line.startswith("#")))
        self.c = cast(Any, self.ffi.dlopen(str(path)))
        tables = takewhile(bool, map(self.c.refnx_isa_at, count()))
        self.isas = {os.fsdecode(self.ffi.string(table.name)): table for table in tables}
        self.has_openmp = self.c.refnx_default_threads() > 0
        self.path = path
        self._views, self._floats = self.ffi.typeof("refnx_view[]"), self.ffi.typeof("float[]")
        self._layout = lru_cache(maxsize=4096)(self._fields_after_address)
        self.call = lru_cache(maxsize=1024)(self._call)

    def kernels(self, isa: str | None = None) -> Any:
        """The table for `isa`, else for REFNX_ISA, else the fastest."""
        name = isa or os.environ.get("REFNX_ISA") or next(iter(self.isas))
        if name not in self.isas:
            raise RefnxError(f"this machine has no ISA {name!r}; it runs {', '.join(self.isas)}")
        if self.isas[name].contracts():
            raise RefnxError(
                f"the compiler fused multiplications with additions in the {name} kernels, which "
                "changes their bits; install refnx again with -ffp-contract=off or /fp:strict"
            )
        return self.isas[name]

    def threads(self, wanted: int | None) -> int:
        check_threads(wanted)
        if not self.has_openmp and wanted != 1:
            _say_once(f"the C library was {_ONE_THREAD}")
            return 1
        quota = None if os.environ.get("OMP_NUM_THREADS") else cpu_quota()
        return int(wanted or min(self.c.refnx_default_threads(), quota or MAX_THREADS, MAX_THREADS))

    def code(self, name: str | int) -> int:
        """The value of a constant of refnx.h. A number stands for itself."""
        return int(getattr(self.c, f"REFNX_{name.upper()}") if isinstance(name, str) else name)

    def _call(self, call: Call) -> Any:
        head = f"kernel_{call.kernel}", call.variant, len(call.itemsizes) - 1, call.depth_axes
        fields = map(self.code, (*head, call.source, call.target, call.arithmetic))
        return self.ffi.new("refnx_call *", (*fields, [*map(self.code, call.core)]))

    def views(self, itemsize: int, *arrays: Array) -> Any:
        """A C array of refnx_view. The caller holds the arrays."""
        return self.mixed_views(repeat(itemsize), arrays)

    def mixed_views(
        self, itemsizes: Iterable[int], arrays: Sequence[Array], shape: Sizes | None = None
    ) -> Any:
        """The same for several sizes of element, broadcast to `shape` if it is given."""
        fields: list[bytes] = []
        for array, itemsize in zip(arrays, itemsizes, strict=False):
            if array.itemsize != itemsize or not array.flags.aligned:
                raise TypeError(f"the kernel needs aligned elements of {itemsize} bytes")
            address = _ADDRESS.pack(array.__array_interface__["data"][0])
            fields += address, self._layout(array.shape, array.strides, shape)
        return self.ffi.from_buffer(self._views, b"".join(fields))

    def _fields_after_address(self, sizes: Sizes, strides: Sizes, shape: Sizes | None) -> bytes:
        if shape is not None:
            sizes, strides = shape, broadcast_strides(sizes, strides, shape)
        if len(sizes) > self.c.REFNX_MAX_RANK:
            raise OperandError(f"tensors of over {self.c.REFNX_MAX_RANK} axes are not supported")
        view = self.ffi.new("refnx_view *", (self.ffi.NULL, len(sizes), sizes, strides))
        return self.ffi.buffer(view)[_ADDRESS.size :]

    def floats(self, array: Array) -> Any:
        """A pointer to a contiguous array of 4-byte elements."""
        if array.itemsize != 4 or not array.flags.aligned or not array.flags.c_contiguous:
            raise TypeError("the kernel needs contiguous, aligned elements of 4 bytes")
        return self.ffi.from_buffer(self._floats, array.data)

    def pointer(self, element: str, array: Array) -> Any:
        """A pointer to the array if it is contiguous and aligned, and else to a copy that is."""
        if array.itemsize != self.ffi.sizeof(element):
            raise TypeError(f"the kernel needs elements of type {element}, not {array.dtype}")
        return self.ffi.from_buffer(f"{element}[]", np.require(array, requirements=("C", "A")).data)


def check_threads(wanted: int | None) -> None:
    if wanted is not None and not (isinstance(wanted, Integral) and 1 <= wanted <= MAX_THREADS):
        raise RefnxError(f"threads must lie between 1 and {MAX_THREADS}, got {wanted!r}")


@cache
def library() -> Library:
    """The installed library, or the one at REFNX_LIBRARY."""
    if not (path := _path()):
        raise RefnxError(f"{_NOT_BUILT}, which the fast path needs; {_REMEDY}")
    try:
        return Library(path)
    except OSError as error:
        raise RefnxError(
            f"cannot open the C library: {error}; install refnx again, or use the soft engine"
        ) from error


def falls_back() -> bool:
    """Whether the soft engine must stand in for the native one. If so, the user is told."""
    if _path():
        return False
    _say_once(f"{_NOT_BUILT}, so the soft engine stands in: the same bits, far slower; {_REMEDY}")
    return True


def installed_version() -> str | None:
    """None in a source tree that is not installed."""
    return next((found.version for found in metadata.distributions(name="refnx-onnx")), None)


def description() -> str:
    """What this installation computes with."""
    if not _path():
        return f"no C library, so no fast path, and only the slow soft engine; {_REMEDY}"
    built = library()
    threads = f"{_POOL}, threads: {built.threads(None)}" if built.has_openmp else _ONE_THREAD
    return f"C library: {', '.join(built.isas)}; {threads}"


@cache
def _path() -> Path | None:
    if chosen := os.environ.get("REFNX_LIBRARY"):
        return Path(chosen)
    # An editable install keeps the sources and the built files in different folders.
    homes = map(Path, sys.modules["refnx"].__path__)
    return next((path for home in homes for path in home.glob("lib/librefnx.*")), None)


@cache
def _say_once(notice: str) -> None:
    log.warning(notice)
