"""Stand-ins for arrays whose values only a later run will have.

They have a shape, a type and a layout. What moves their elements is recorded on a tape, and
whatever would read a value raises NotRecordable. So a recording cannot depend on the values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from softfloat.protocol import Array
from softfloat.views import Sizes, broadcast_shape, broadcast_strides, strided

from ..arena import Buffer
from ..calls import BITS, Call
from ..library import library
from .tape import Entry, NotRecordable, Place

_BITWISE = {f: f"map_{f.__name__}" for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)}


def is_pending(x: Any) -> bool:
    return type(x) is Pending


def pending(tape: list[Entry], shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """A new contiguous array. One with no elements has nothing to wait for, and is real."""
    layout = np.empty(shape, dtype)
    return Pending(tape, Buffer(layout.nbytes), _address(layout), layout) if layout.size else layout


def record(call: Call, operands: Sequence[Any], out: Any) -> Any:
    """Add a call that writes `out`, and return that."""
    if not out.size:
        return out
    places = [place_of(x) for x in (*operands, out)]
    if tuple(place.itemsize for place in places) != call.itemsizes:
        raise NotRecordable
    if call.kernel in ("map", "copy"):
        for place in places:
            place.strides = broadcast_strides(place.shape, place.strides, out.shape)
            place.shape = out.shape
        places = [place.merged() for place in places]
    if any(len(place.shape) > library().c.REFNX_MAX_RANK for place in places):
        raise NotRecordable
    out.tape.append(Entry(call, places))
    return out


def place_of(x: Any) -> Place:
    if is_pending(x):
        return Place(x.buffer, _address(x.layout) - x.origin, x.shape, x.strides, x.itemsize)
    x = np.require(x, requirements="A")
    return Place(x, _address(x), x.shape, x.strides, x.itemsize)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _of_layout(name: str) -> Any:
    return property(lambda self: getattr(self.layout, name))


def _viewing(function: Any) -> Any:
    def method(self: Pending, *arguments: Any, **options: Any) -> Any:
        return self.like(function(self.layout, *arguments, **options))

    return method


class Pending(NDArrayOperatorsMixin):
    """`layout` is a NumPy view of memory that nothing writes, which starts at `origin`."""

    __slots__ = ("buffer", "layout", "origin", "tape")

    def __init__(self, tape: list[Entry], buffer: Buffer, origin: int, layout: Array) -> None:
        self.tape, self.buffer, self.origin, self.layout = tape, buffer, origin, layout

    # It passes Python's isinstance, but not the checks of NumPy's C code.
    __class__ = property(lambda self: np.ndarray)
    shape, ndim, size, dtype, itemsize, strides, flags = map(
        _of_layout, ("shape", "ndim", "size", "dtype", "itemsize", "strides", "flags")
    )
    view, transpose, swapaxes, squeeze = map(
        _viewing, (np.ndarray.view, np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze)
    )
    strided = _viewing(strided)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotRecordable

    __array__ = __bool__ = __getattr__ = __iter__ = _refuse

    def __len__(self) -> int:
        return len(self.layout)

    def like(self, layout: Array) -> Any:
        """Another view of the same buffer."""
        if layout.size and not 0 <= _address(layout) - self.origin < self.buffer.size:
            raise NotRecordable
        return (
            Pending(self.tape, self.buffer, self.origin, layout) if layout.size else layout.copy()
        )

    def copy(self) -> Any:
        whole = pending(self.tape, self.shape, self.dtype)
        whole[...] = self
        return whole

    def astype(self, dtype: np.dtype[Any], *, copy: bool = True) -> Any:
        if dtype != self.dtype:
            raise NotRecordable
        return self.copy() if copy else self

    def reshape(self, *shape: Any) -> Any:
        layout = self.layout.reshape(*shape)
        shared = np.may_share_memory(layout, self.layout)
        return self.like(layout) if shared else self.copy().reshape(*shape)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, np.ndarray | list) for part in parts):
            if not all(isinstance(part, slice) and part == slice(None) for part in parts[:-1]):
                raise NotRecordable
            return self.take(parts[-1], len(parts) - 1)
        return self.like(self.layout[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, index: Any, value: Any) -> None:
        target, bits = self[index], BITS[self.itemsize]
        if value.dtype != self.dtype or (target.size and target.buffer is not self.buffer):
            raise NotRecordable
        record(Call("copy", 0, (self.itemsize,) * 2, bits, bits), [value], target)

    def take(self, indices: Array, axis: int) -> Any:
        """Indices that are evenly spaced, even if each is repeated, make a strided view."""
        axis, indices = normalize_axis_index(axis, self.ndim), np.asarray(indices)
        if indices.dtype.kind not in "iu" or not indices.size:
            raise NotRecordable
        grid = indices.astype(np.int64) % self.shape[axis]
        if grid.ndim == 1 and not grid.size % (repeats := int((grid != grid[0]).argmax()) or 1):
            grid = grid.reshape(-1, repeats)
        first = int(grid.flat[0])
        steps = [
            int(np.diff(grid, axis=i).flat[0]) if n > 1 else 0 for i, n in enumerate(grid.shape)
        ]
        places = np.indices(grid.shape, sparse=True)
        if (grid != first + sum(step * at for step, at in zip(steps, places, strict=True))).any():
            raise NotRecordable
        before, after = slice(axis), slice(axis + 1, None)
        shape = *self.shape[before], *grid.shape, *self.shape[after]
        strides = (
            *self.strides[before],
            *(n * self.strides[axis] for n in steps),
            *self.strides[after],
        )
        start = self.layout[(slice(None),) * axis + (slice(first, first + 1),)]
        view = np.lib.stride_tricks.as_strided(start, shape, strides)
        return self.like(view).reshape(*self.shape[before], *indices.shape, *self.shape[after])

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        if function is np.invert and method == "__call__" and not options:
            return self ^ ~np.zeros((), self.dtype)
        alike = all(getattr(x, "dtype", None) == self.dtype for x in operands)
        if function not in _BITWISE or method != "__call__" or options or not alike:
            raise NotRecordable
        return self._map(_BITWISE[function], operands, self.dtype)

    def _map(self, name: str, operands: Sequence[Any], dtype: np.dtype[Any]) -> Any:
        sizes, bits = (*(x.itemsize for x in operands), dtype.itemsize), BITS[dtype.itemsize]
        out = pending(self.tape, broadcast_shape(*(x.shape for x in operands)), dtype)
        return record(Call("map", name, sizes, bits, bits), operands, out)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in (np.broadcast_to, np.moveaxis, np.lib.stride_tricks.sliding_window_view):
            return _viewing(function)(*arguments, **options)
        if function is np.empty_like:
            return pending(self.tape, options["shape"], self.dtype)
        if function is np.where and len(arguments) == 3:
            condition, yes, no = arguments
            if condition.dtype == np.bool_ and yes.dtype == no.dtype:
                return self._map("map_select", arguments, yes.dtype)
        if function in (np.concatenate, np.stack) and len(arguments) == 2 and not options:
            return self._joined(*arguments, new_axis=function is np.stack)
        raise NotRecordable

    def _joined(self, parts: Sequence[Any], axis: int, *, new_axis: bool) -> Any:
        axis = normalize_axis_index(axis, self.ndim + new_axis)
        before: list[Any] = [slice(None)] * axis
        parts = [part[(*before, None)] if new_axis else part for part in parts]
        shape: Sizes = parts[0].shape
        length, start = sum(part.shape[axis] for part in parts), 0
        whole = pending(self.tape, (*shape[:axis], length, *shape[axis + 1 :]), self.dtype)
        for part in parts:
            whole[(*before, slice(start, start := start + part.shape[axis]))] = part
        return whole
