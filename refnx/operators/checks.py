"""Checks of a node's inputs and attributes. Whatever NumPy raises past them is our own bug."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import isfinite, prod
from types import EllipsisType

import numpy as np

from softfloat.protocol import Array, Number, Tensor

from ..errors import RefnxError
from ..graph.limits import ELEMENTS, MAX_RANK, element_count
from ..graph.values import Value, numbers
from .elements import Same, with_shape


def require_shape(name: str, x: Value | None, *shape: int | str | EllipsisType) -> None:
    """An input that is left out passes. A string stands for any size, and `...` for any axes."""
    if x is None or x.shape == shape:
        return
    full = list(shape)
    if ... in shape:
        at = shape.index(...)
        full[at : at + 1] = [""] * (x.ndim - len(shape) + 1)
    pairs = zip(full, x.shape, strict=False)
    if len(full) != x.ndim or not all(isinstance(a, str) or a == b for a, b in pairs):
        wanted = ", ".join("..." if size is ... else str(size) for size in shape)
        raise RefnxError(f"{name} must have shape [{wanted}], not {list(x.shape)}")


def reshaped(name: str, x: Same, *shape: int) -> Same:
    """An input whose own shape is free, provided that it has the right number of values."""
    if x.size != prod(shape):
        wanted = "one value" if prod(shape) == 1 else f"{prod(shape)} values"
        raise RefnxError(f"{name} must have {wanted}, but has shape {list(x.shape)}")
    return with_shape(x, shape)


def computable(x: Value) -> Value:
    """Any type but those that only store values."""
    return x if isinstance(x, Tensor) else numbers(x)


def integer_array(x: Array) -> Array:
    if x.dtype.kind not in "iu":
        raise RefnxError(f"expected integers, got {x.dtype}")
    return x


def integers(values: Array | Sequence[int]) -> list[int]:
    """An input or attribute that lists sizes or axes."""
    array = np.asarray(values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise RefnxError(f"expected a list of integers, got {array.dtype} {list(array.shape)}")
    return list(array.tolist()) if array.ndim else [array.item()]


def scalar(value: Array) -> int:
    """An input that holds one integer or boolean."""
    if value.size != 1:
        raise RefnxError(f"expected one value, got shape {list(value.shape)}")
    return int(numbers(value).item())


def checked_shape(shape: Sequence[int]) -> Sequence[int]:
    """The shape that a node asks for. NumPy cannot make even a view of 2^63 bytes."""
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise RefnxError(f"a tensor cannot have shape {list(shape)}")
    if (count := element_count(shape)) >> 56:
        ELEMENTS.require(count)
    return shape


def finite(name: str, value: Number) -> Fraction:
    if not isfinite(value):
        raise RefnxError(f"{name} cannot be {value}")
    return Fraction(value)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise RefnxError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    if len(set(checked)) < len(checked):
        raise RefnxError(f"axes {checked} name one axis twice")
    return checked


def checked_indices(indices: Array, size: int, *, negative: bool = True) -> Array:
    """With `negative`, an index may count from the end."""
    if indices.dtype.kind != "i":
        raise RefnxError(f"indices cannot be {indices.dtype}")
    outside = (indices < -size * negative) | (indices >= size)
    if outside.any():
        raise RefnxError(f"index {indices[outside][0]} is out of range for a size of {size}")
    return indices


def checked_lengths(lengths: Array, batch: int, longest: int) -> Array:
    if lengths.shape != (batch,) or ((numbers(lengths) < 0) | (lengths > longest)).any():
        raise RefnxError(f"expected {batch} sequence lengths from 0 to {longest}")
    return lengths.astype(np.int64)
