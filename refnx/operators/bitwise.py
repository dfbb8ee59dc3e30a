"""Operators that flip, shift and pack the bits of integers."""

from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, one_of
from ..storage.onnx_tensors import dtype_of_code
from .checks import checked_axis, integer_array, scalar
from .registry import operator
from .traits import Trait


@operator("BitwiseNot", Trait.ELEMENTWISE, since=18)
def bitwise_not(x: Array) -> Array:
    """Flips each bit."""
    return ~integer_array(x)


@operator("BitShift", Trait.ELEMENTWISE, since=11)
def bit_shift(x: Array, count: Array, *, direction: str) -> Array:
    """A right shift copies the sign bit. A negative count, or one of the type's width or more,
    shifts every bit out."""
    one_of("direction", direction, "LEFT", "RIGHT")
    shift, last = np.left_shift if direction == "LEFT" else np.right_shift, 8 * x.itemsize - 1
    within = (integer_array(count) >= 0) & (count <= last)
    return np.asarray(shift(shift(x, np.where(within, count, last)), (~within).astype(x.dtype)))


def _layout(
    *, bits: int | None = None, group_size: int | None = None, radix: int | None = None
) -> tuple[int, Array, int]:
    """(the radix, the place value of each digit, the bits of a group)."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        radix, group_size = 1 << bits, 1
    elif bits is not None or radix is None or group_size is None:
        raise RefnxError("give either bits from 1 to 8, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 1 << 63):
        raise RefnxError(f"groups of {group_size} codes in radix {radix} are out of range")
    return radix, radix ** np.arange(group_size), (radix**group_size - 1).bit_length()


@operator("Pack", since=29, attributes_of=_layout)
def pack(x: Array, *, axis: int = -1, output_type: int = 2, **shared: Any) -> Array:
    """Each group of codes is a number, lowest digit first. Their bits run on, lowest first."""
    word, (radix, place_values, width) = dtype_of_code(output_type), _layout(**shared)
    rows = _rows(x, axis, "uint8")
    one_of("output_type", word.name, "uint8", "uint32")
    if rows.size and int(rows.max()) >= radix:
        raise RefnxError(f"the code {rows.max()} is not below the radix {radix}")
    numbers = _grouped(rows, len(place_values)) @ place_values
    stream = (numbers[..., None] >> np.arange(width) & 1).astype(np.uint8)
    words = _from_bits(_grouped(_ungrouped(stream), 8 * word.itemsize))
    return np.moveaxis(words.astype(word), -1, axis)


@operator("Unpack", since=29, attributes_of=_layout)
def unpack(x: Array, count: Array, *, axis: int = -1, **shared: Any) -> Array:
    """The inverse of Pack."""
    rows = _rows(x, axis, "uint8", "uint32")
    radix, place_values, width = _layout(**shared)
    codes, word_bits = scalar(integer_array(count)), 8 * x.itemsize
    used = -(-codes // len(place_values)) * width
    if codes < 0 or rows.shape[-1] != -(-used // word_bits):
        raise RefnxError(f"{rows.shape[-1]} words do not hold exactly {codes} codes")
    stream = _ungrouped((rows[..., None] >> np.arange(word_bits) & 1).astype(np.uint8))
    digits = _from_bits(_grouped(stream[..., :used], width))[..., None] // place_values % radix
    return np.moveaxis(_ungrouped(digits)[..., :codes].astype(np.uint8), -1, axis)


def _rows(x: Array, axis: int, *types: str) -> Array:
    one_of("the input's type", x.dtype.name, *types)
    return np.moveaxis(x, checked_axis(axis, x.ndim), -1)


def _grouped(rows: Array, size: int) -> Array:
    """The last axis cut into groups, the last of them filled with zeros."""
    padded = np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -rows.shape[-1] % size)])
    return padded.reshape(*rows.shape[:-1], padded.shape[-1] // size, size)


def _ungrouped(groups: Array) -> Array:
    return groups.reshape(*groups.shape[:-2], prod(groups.shape[-2:]))


def _from_bits(bits: Array) -> Array:
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])))
