"""Conversions between formats, and to and from integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .blocks import in_blocks
from .formats import F32, Bits, Format, checked_bits
from .integers import Integers, bit_length, choose
from .rounding import is_nan, round_pack, sign_of, unpack


def convert(a: ArrayLike, *, to: Format, format: Format = F32) -> Bits:
    """`a` rounded to the format `to`. Any NaN becomes the positive quiet NaN."""
    return in_blocks(lambda block: convert_kernel(block, format, to), checked_bits(a, format))


def from_integer(values: ArrayLike, *, format: Format = F32) -> Bits:
    """Integers or booleans of any NumPy type, rounded to `format`. Zero is +0."""
    array = np.asarray(values)
    if array.dtype.kind not in "iub":
        raise TypeError(f"expected integers of at most 64 bits, got {array.dtype}")

    def kernel(block: NDArray[Any]) -> Integers:
        negative = block < 0
        wrapped = block.astype(np.uint64)
        size = np.where(negative, -wrapped, wrapped)
        huge = size >> 62 != 0
        size = np.where(huge, size >> 2 | (size & 3 != 0), size).astype(np.int64)
        return round_pack(negative.astype(np.int64), size, 2 * huge, format)

    return in_blocks(kernel, array)


def to_integer(a: ArrayLike, *, dtype: DTypeLike = np.int64, format: Format = F32) -> NDArray[Any]:
    """`a` cut toward zero and saturated to the range of `dtype`. NaN gives 0."""
    target: np.dtype[Any] = np.dtype(dtype)
    if target.kind not in "iu":
        raise TypeError(f"expected an integer dtype, got {target}")
    limits = np.iinfo(target)

    def kernel(block: Bits) -> Integers:
        significand, exponent = unpack(block, format)
        negative = sign_of(block, format) == 1
        size = (significand >> np.clip(-exponent, 0, 63)).astype(np.uint64)
        size <<= np.clip(exponent, 0, 63).astype(np.uint64)
        limit = np.where(negative, np.uint64(-limits.min), np.uint64(limits.max))
        infinite = block & format.magnitude_mask == format.infinity
        beyond = infinite | (bit_length(significand) + exponent > 64)
        size = np.where(beyond, limit, np.minimum(size, limit))
        return np.where(is_nan(block, format), 0, np.where(negative, -size, size).astype(np.int64))

    return in_blocks(kernel, checked_bits(a, format)).astype(target)


def convert_kernel(bits: Integers, source: Format, target: Format) -> Integers:
    sign = sign_of(bits, source)
    size = bits & source.magnitude_mask
    finite = round_pack(sign, *unpack(bits, source), target)
    special = choose(size > source.infinity, target.nan, target.infinity | sign * target.sign_bit)
    return choose(size < source.infinity, finite, special)
