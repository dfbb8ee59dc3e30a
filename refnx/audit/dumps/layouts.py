"""The ways in which another tool may have stored a tensor: flat, in another order or type."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, permutations
from math import prod
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from softfloat.protocol import Array

from ...graph.values import DTYPES, FORMAT_OF
from ...storage.tensor_files.tensors import interpret_raw, npy_type

Shape: TypeAlias = tuple[int, ...]
Type: TypeAlias = np.dtype[Any]

_FLOATS = [DTYPES[name] for name in ("float32", "float16", "bfloat16", "float64")]
_INTEGERS = [DTYPES[name] for name in ("int32", "int64")]
# The most axes longer than 1 of which every order is tried.
_MOST_PERMUTED = 5


class Form(NamedTuple):
    """A tensor's type and shape."""

    dtype: Type
    shape: Shape

    @staticmethod
    def of(array: Array) -> "Form":
        return Form(array.dtype, array.shape)


@dataclass(frozen=True)
class Layout:
    """How an array of the form `held` stands for a tensor of the form `model`."""

    held: Form
    model: Form
    # What its elements are, which differs from `held.dtype` where that is of bytes or patterns.
    element: Type
    # The model's axes in the order of storage, or None for row-major.
    order: Shape | None = None

    def elements(self, array: Array) -> Array:
        """Flat, in the order of storage."""
        if array.dtype == np.uint8 and (self.element.itemsize > 1 or self.element.kind == "b"):
            return interpret_raw(array.ravel(), self.element, [None])
        return array.ravel().view(self.element)

    def stored(self, tensor: Array) -> Array:
        """A view of the model's tensor, in the order of storage."""
        return tensor.transpose(self.order) if self.order else tensor

    def restored(self, array: Array) -> Array:
        """In the model's shape and type."""
        dtype, shape = self.model
        values = self.elements(array).astype(dtype, copy=False)
        if not self.order:
            return values.reshape(shape)
        stored = values.reshape([shape[axis] for axis in self.order])
        return np.ascontiguousarray(stored.transpose(np.argsort(self.order)))

    @property
    def channels_last(self) -> bool:
        return bool(self.order) and self.order == _channels_last(self.model.shape)

    @property
    def guessed(self) -> bool:
        """Whether the file leaves the order, or the meaning of its bytes, to be inferred."""
        return bool(self.order) or self.element not in (self.held.dtype, self.model.dtype)

    def words(self) -> list[str]:
        """What differs from the model's own form."""
        found, (dtype, shape) = [], self.held
        if self.order:
            found.append("channels last" if self.channels_last else "transposed")
        elif shape != self.model.shape and self.model.shape:
            found.append("flat" if len(shape) == 1 else "reshaped")
        if self.element != self.model.dtype:
            found.append(f"as {self.element}" + " bytes" * (dtype != self.element))
        return found


@lru_cache(maxsize=4096)
def layouts(held: Form, model: Form, raw: bool) -> list[Layout]:
    """All that fit, the likeliest first."""
    size, found = prod(model.shape), []
    for element in element_types(held, model, raw):
        count, rest = divmod(prod(held.shape) * held.dtype.itemsize, element.itemsize)
        if count == size and not rest:
            shape = held.shape if element.itemsize == held.dtype.itemsize else (size,)
            found += [Layout(held, model, element, order) for order in _orders(shape, model.shape)]
    return found


def element_types(held: Form, model: Form, raw: bool) -> list[Type]:
    """What the elements may be, for the model's type."""
    floats = model.dtype in FORMAT_OF
    if raw or (floats and held.dtype == np.uint8):
        others = _FLOATS if floats else _INTEGERS if model.dtype.kind in "iub" else []
        return list(dict.fromkeys([model.dtype, *others]))
    if held.dtype in (model.dtype, npy_type(model.dtype), np.dtype(f"V{model.dtype.itemsize}")):
        return [model.dtype]
    if floats and held.dtype == np.uint16:
        return [dtype for dtype in _FLOATS if dtype.itemsize == 2]
    usable = held.dtype.name in DTYPES and (held.dtype in FORMAT_OF or not floats)
    return [held.dtype] if usable else []


def _orders(held: Shape, model: Shape) -> list[Shape | None]:
    last, found = _channels_last(model), list[Shape | None]()
    if 0 in model or _regroups(held, model):
        found.append(None)
    if 0 in model:
        return found
    # A square matrix that is transposed is a kernel's bug, and so is never undone.
    same = _squeezed(held) == _squeezed(model)
    if last and _regroups(held, tuple(model[a] for a in last)) and (not same or len(model) > 3):
        found.append(last)
    long = [axis for axis, size in enumerate(model) if size != 1]
    units = [axis for axis, size in enumerate(model) if size == 1]
    for order in permutations(long) if not same and len(long) <= _MOST_PERMUTED else ():
        known = last and order == tuple(axis for axis in last if axis in long)
        if tuple(model[axis] for axis in order) == _squeezed(held) and not known:
            found.append((*units, *order))
    return found


def _channels_last(shape: Shape) -> Shape | None:
    """None where that order is row-major anyway."""
    if len(shape) < 3 or shape[1] == 1 or prod(shape[2:]) == 1:
        return None
    return (0, *range(2, len(shape)), 1)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _regroups(held: Shape, model: Shape) -> bool:
    """Whether merging neighbouring axes of the model, and adding axes of 1, gives `held`."""
    return set(accumulate(_squeezed(held), mul)) <= set(accumulate(_squeezed(model), mul))
