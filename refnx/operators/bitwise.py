"""Operators on the bits of integers."""

from __future__ import annotations

from math import prod

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..storage.onnx_tensors import dtype_of_code
from .axes import checked_axis
from .registry import operator
from .traits import Trait


def _integers(x: Array) -> Array:
    if x.dtype.kind not in "iu":
        raise RefnxError(f"expected integers, got {x.dtype}")
    return x


@operator("BitwiseNot", Trait.ELEMENTWISE, since=18)
def bitwise_not(x: Array) -> Array:
    """Flips each bit."""
    return ~_integers(x)


@operator("BitwiseAnd", Trait.ELEMENTWISE, since=18)
def bitwise_and(a: Array, b: Array) -> Array:
    """Bits set in both."""
    return np.asarray(_integers(a) & b)


@operator("BitwiseOr", Trait.ELEMENTWISE, since=18)
def bitwise_or(a: Array, b: Array) -> Array:
    """Bits set in either."""
    return np.asarray(_integers(a) | b)


@operator("BitwiseXor", Trait.ELEMENTWISE, since=18)
def bitwise_xor(a: Array, b: Array) -> Array:
    """Bits set in just one."""
    return np.asarray(_integers(a) ^ b)


@operator("BitShift", Trait.ELEMENTWISE, since=11)
def bit_shift(x: Array, count: Array, *, direction: str) -> Array:
    """A right shift copies the sign bit. A negative count, or one of the type's width or more,
    shifts every bit out."""
    if direction not in ("LEFT", "RIGHT"):
        raise RefnxError(f"direction must be 'LEFT' or 'RIGHT', not {direction!r}")
    shift, last = np.left_shift if direction == "LEFT" else np.right_shift, 8 * x.itemsize - 1
    within = (_integers(count) >= 0) & (count <= last)
    return np.asarray(shift(shift(x, np.where(within, count, last)), (~within).astype(x.dtype)))


@operator("Pack", since=29)
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Array:
    """Each group of codes is a number, lowest digit first. Their bits run on, lowest first."""
    word, (radix, places, width) = dtype_of_code(output_type), _layout(bits, radix, group_size)
    rows = _rows(x, axis, "uint8")
    if word.name not in ("uint8", "uint32"):
        raise RefnxError(f"output_type must be uint8 or uint32, not {word}")
    if rows.size and int(rows.max()) >= radix:
        raise RefnxError(f"the code {rows.max()} is not below the radix {radix}")
    numbers = _grouped(rows, len(places)) @ places
    stream = (numbers[..., None] >> np.arange(width) & 1).astype(np.uint8)
    words = _number(_grouped(_merged(stream), 8 * word.itemsize))
    return np.moveaxis(words.astype(word), -1, axis)


@operator("Unpack", since=29)
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Array:
    """The inverse of Pack."""
    rows = _rows(x, axis, "uint8", "uint32")
    radix, places, width = _layout(bits, radix, group_size)
    codes, word_bits = int(_integers(count).item()), 8 * x.itemsize
    used = -(-codes // len(places)) * width
    if codes < 0 or rows.shape[-1] != -(-used // word_bits):
        raise RefnxError(f"{rows.shape[-1]} words do not hold exactly {codes} codes")
    stream = _merged((rows[..., None] >> np.arange(word_bits) & 1).astype(np.uint8))
    digits = _number(_grouped(stream[..., :used], width))[..., None] // places % radix
    return np.moveaxis(_merged(digits)[..., :codes].astype(np.uint8), -1, axis)


def _layout(bits: int | None, radix: int | None, group: int | None) -> tuple[int, Array, int]:
    """(the radix, the value of each digit's place, the bits of a group)."""
    if bits is not None and radix is None and group is None and 1 <= bits <= 8:
        radix, group = 1 << bits, 1
    elif bits is not None or radix is None or group is None:
        raise RefnxError("give either bits from 1 to 8, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group < 63 and radix**group < 1 << 63):
        raise RefnxError(f"groups of {group} codes in radix {radix} are out of range")
    return radix, radix ** np.arange(group), (radix**group - 1).bit_length()


def _rows(x: Array, axis: int, *types: str) -> Array:
    if x.dtype.name not in types:
        raise RefnxError(f"expected {' or '.join(types)}, got {x.dtype}")
    return np.moveaxis(x, checked_axis(axis, x.ndim), -1)


def _grouped(rows: Array, size: int) -> Array:
    """The last axis cut into groups, the last of them filled with zeros."""
    padded = np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -rows.shape[-1] % size)])
    return padded.reshape(*rows.shape[:-1], padded.shape[-1] // size, size)


def _merged(groups: Array) -> Array:
    return groups.reshape(*groups.shape[:-2], prod(groups.shape[-2:]))


def _number(bits: Array) -> Array:
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])))
