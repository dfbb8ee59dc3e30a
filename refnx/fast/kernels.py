"""The C library's tuned kernels, and the conversion of their arguments to C."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from softfloat.protocol import Array

from ..engines.library import library
from ..engines.native import NativeEngine
from .memory import View


class Struct(NamedTuple):
    """A pointer to a structure of refnx.h. Among its fields, a dictionary is a nested one."""

    type: str
    fields: dict[str, Any]


class Strided(NamedTuple):
    """A refnx_view of a tensor, after a NumPy function that only changes shape and strides."""

    view: View
    arrange: Callable[[Array], Array]


def views_in(arguments: Iterable[Any]) -> Iterator[View]:
    for argument in arguments:
        match argument:
            case (View() as view) | Strided(view):
                yield view
            case Struct(_, fields) | (dict() as fields):
                yield from views_in(fields.values())


class TunedKernels:
    """The kernels for this CPU, and the number of threads to run them on."""

    def __init__(self, threads: int | None) -> None:
        self.library = library()
        self.ffi, table = cast(Any, self.library.ffi), self.library.kernels()
        self.isa = os.fsdecode(self.ffi.string(table.name))
        self.c, self.threads = table.tuned, self.library.threads(threads)
        # For the nodes that have no tuned kernel.
        self.reference = NativeEngine(threads=threads)

    def to_c(self, argument: Any, array_of: Callable[[View], Array]) -> Any:
        """A View, an f32 array or None becomes a pointer. The caller keeps the arrays alive."""
        match argument:
            case Struct(type, fields):
                return self.ffi.new(f"{type} *", self.to_c(fields, array_of))
            case dict():
                fields = {name: self.to_c(x, array_of) for name, x in argument.items()}
                # A structure holds a refnx_view itself, where a function takes a pointer to it.
                # The copy owns its memory, which an element of a cffi array does not.
                for name, x in argument.items():
                    if isinstance(x, Strided):
                        fields[name] = self.ffi.new("refnx_view *", fields[name][0])[0]
                return fields
            case Strided(view, arrange):
                return self.library.views(4, arrange(array_of(view)))
            case View():
                return self._pointer(array_of(argument))
            case np.ndarray():
                return self._pointer(argument)
        return self.ffi.NULL if argument is None else argument

    def copy(self, source: Array, target: Array) -> None:
        """Into a row-major array."""
        assert source.shape == target.shape
        self.c.copy(self.library.views(4, source), self.library.floats(target), self.threads)

    def _pointer(self, array: Array) -> Any:
        assert array.dtype == np.float32
        assert array.flags.aligned
        return self.ffi.cast("float *", array.__array_interface__["data"][0])
