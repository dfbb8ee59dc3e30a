"""Sequences and optionals."""

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..graph.ir import Port
from ..graph.limits import ITERATIONS
from ..graph.values import Absent, Anything, TensorList, Value, dtype_of
from .checks import checked_axis, integers, scalar
from .elements import joined, moved_axis, stacked
from .registry import operator
from .shapes import pieces


def _position(position: Array | None, length: int, last: int) -> int:
    index = last if position is None else scalar(position)
    if not -length <= index <= last or last < 0:
        raise RefnxError(f"position {index} is out of range for a sequence of {length}")
    return index + length * (index < 0)


@operator("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> TensorList:
    return TensorList.of()


@operator("SequenceConstruct", since=11, widen=False)
def sequence_construct(first: Value, *others: Value) -> TensorList:
    return TensorList.of(first, *others)


@operator("SequenceInsert", since=11, widen=False)
def sequence_insert(sequence: TensorList, x: Value, position: Array | None = None) -> TensorList:
    items = sequence.items
    if items and dtype_of(items[0]) != dtype_of(x):
        raise RefnxError(f"a sequence of {dtype_of(items[0])} cannot take {dtype_of(x)}")
    index = _position(position, len(items), len(items))
    return TensorList((*items[:index], x, *items[index:]), sequence.size + x.size)


@operator("SequenceErase", since=11)
def sequence_erase(sequence: TensorList, position: Array | None = None) -> TensorList:
    items = sequence.items
    index = _position(position, len(items), len(items) - 1)
    return TensorList(items[:index] + items[index + 1 :], sequence.size - items[index].size)


@operator("SequenceAt", since=11)
def sequence_at(sequence: TensorList, position: Array) -> Value:
    return sequence.items[_position(position, len(sequence.items), len(sequence.items) - 1)]


@operator("SequenceLength", since=11)
def sequence_length(sequence: TensorList) -> Array:
    return np.array(len(sequence.items), np.int64)


@operator("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: int = 0) -> Value:
    if not sequence.items:
        raise RefnxError("the sequence is empty")
    axis = checked_axis(axis, sequence.items[0].ndim + bool(new_axis))
    return (stacked if new_axis else joined)(sequence.items, axis)


@operator("SplitToSequence", since=11, widen=False)
def split_to_sequence(
    x: Value, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    axis = checked_axis(axis, x.ndim)
    if split is not None and split.ndim:
        return TensorList.of(*pieces(x, axis, integers(split)))
    size, step = x.shape[axis], 1 if split is None else scalar(split)
    if step < 1:
        raise RefnxError(f"split must be positive, not {step}")
    ITERATIONS.require(size // step)
    if split is None and not keepdims:
        rows = moved_axis(x, axis, 0)
        return TensorList.of(*(rows[index, ...] for index in range(size)))
    return TensorList.of(*pieces(x, axis, [min(step, size - at) for at in range(0, size, step)]))


@operator("Optional", since=15, widen=False)
def optional(x: Anything | None = None, *, type: Port | None = None) -> Anything:
    return Absent() if x is None else x


@operator("OptionalHasElement", since=15, widen=False)
def optional_has_element(x: Anything | None = None) -> Array:
    return np.array(x is not None and not isinstance(x, Absent))


@operator("OptionalGetElement", since=15, widen=False)
def optional_get_element(x: Anything) -> Anything:
    if isinstance(x, Absent):
        raise RefnxError("the optional is empty")
    return x
