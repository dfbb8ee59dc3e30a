"""What flows along a graph's edges: an engine's tensor if it is floating-point, else an array.

Floats of 8 bits or fewer are arrays too, since they are only ever moved or converted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from softfloat.formats import SMALL_FORMATS, STORED_FORMATS, Format
from softfloat.protocol import Array, Engine, Tensor
from softfloat.views import ensure_array

from ..errors import RefnxError


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence. `size` counts the elements of all its tensors."""

    items: tuple["Value", ...]
    size: int

    @staticmethod
    def of(*items: "Value") -> "TensorList":
        return TensorList(items, sum(item.size for item in items))


class Absent:
    """An optional that holds nothing. One that holds something is that thing itself."""


Value: TypeAlias = Tensor | Array
Anything: TypeAlias = Value | TensorList | Absent
# For isinstance: a Value.
TENSORS = (Tensor, np.ndarray)

FORMAT_OF: dict[np.dtype[Any], Format] = {
    np.dtype(getattr(ml_dtypes, name, name)): format for name, format in STORED_FORMATS.items()
}
DTYPE_OF = {format: dtype for dtype, format in FORMAT_OF.items()}

# The storage-only types, and their bits in a file. In memory an element has a byte to itself.
PACKED_BITS: dict[np.dtype[Any], int] = {
    **{np.dtype(name): format.width for name, format in SMALL_FORMATS.items()},
    **{np.dtype(f"{sign}int{width}"): width for sign in ("", "u") for width in (2, 4)},
}

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES: dict[str, np.dtype[Any]] = {
    dtype.name: dtype for dtype in (*FORMAT_OF, *PACKED_BITS, *map(np.dtype, ("bool", *_INTEGERS)))
}


def native_order(array: Array) -> Array:
    if array.dtype.isnative:
        return array
    return array.byteswap().view(array.dtype.newbyteorder("="))


def to_value(engine: Engine, array: Array) -> Value:
    """For an array in native byte order. The value may share its memory."""
    format = FORMAT_OF.get(array.dtype)
    return array if format is None else engine.from_bits(array.view(format.storage), format)


def to_array(value: Value) -> Array:
    """The array may share the value's memory."""
    if isinstance(value, Tensor):
        return value.engine.to_bits(value).view(DTYPE_OF[value.format])
    return value


def dtype_of(value: Value) -> np.dtype[Any]:
    return DTYPE_OF[value.format] if isinstance(value, Tensor) else value.dtype


def numbers(value: Value) -> Array:
    """Integers or booleans that NumPy may compute with. Its sums of small floats are not ours."""
    if isinstance(value, Tensor) or value.dtype in PACKED_BITS:
        raise RefnxError(f"it cannot compute with {dtype_of(value)}")
    return value


def move(function: Callable[..., Any], first: Value, *others: Value) -> Value:
    """function(first, *others), for a NumPy function that only moves elements of one type."""
    for other in others:
        if dtype_of(other) != dtype_of(first):
            raise RefnxError(f"types differ: {dtype_of(first)} and {dtype_of(other)}")
    if isinstance(first, Tensor):
        return first.move(function, *others)  # type: ignore[arg-type]
    return ensure_array(function(first, *others))


def constant_like(value: Value, number: int | float) -> Value:
    """A scalar of the same type as `value`."""
    return value.constant(number) if isinstance(value, Tensor) else np.array(number, value.dtype)
