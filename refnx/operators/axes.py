"""Checking axes, and laying tensors out as rows for the reductions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TypeVar

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError

Shaped = TypeVar("Shaped", Tensor, Array)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise RefnxError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    if len(set(checked)) < len(checked):
        raise RefnxError(f"axes {checked} name one axis twice")
    return checked


def integers(values: Array | Sequence[int]) -> list[int]:
    """An input or attribute that lists sizes or axes."""
    array = np.asarray(values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise RefnxError(f"expected a list of integers, got {array.dtype} {list(array.shape)}")
    return list(array.tolist()) if array.ndim else [array.item()]


def as_rows(x: Shaped, axes: Sequence[int]) -> Shaped:
    """[*the other axes, the elements of `axes` in row-major order]."""
    if len(axes) == 1 and axes[0] == x.ndim - 1:
        return x
    kept: list[int] = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in axes))
    return x.transpose(*kept, *sorted(axes)).reshape(*shape) if x.ndim else x.reshape(1)


def split_at(x: Tensor, axis: int) -> Tensor:
    """[the axes before `axis`, the rest]."""
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def scalar(value: Array) -> int:
    """An input that holds one integer or boolean."""
    if value.size != 1:
        raise RefnxError(f"expected one value, got shape {list(value.shape)}")
    return int(value.item())


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return vector.reshape(vector.size, *[1] * (rank - axis - 1))


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise RefnxError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
