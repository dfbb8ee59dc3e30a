"""Conversions between formats, and to and from integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .blocks import in_blocks
from .errors import OperandError
from .formats import F32, Bits, Format, checked_bits
from .integers import Integers, bit_length, choose
from .rounding import Rounding, is_nan, pack, round_pack, sign_of, unpack


def convert(
    a: ArrayLike,
    *,
    to: Format,
    format: Format = F32,
    rounding: Rounding = Rounding.NEAREST_EVEN,
    saturate: bool = False,
) -> Bits:
    """`a` rounded once to another format.

    Any NaN becomes the target's one NaN, or +0 if it has none. A zero keeps its sign if the target
    has -0. An infinity stays one, or becomes NaN if the target has none. So does an overflow,
    unless it is rounded toward zero, which gives the largest number. A value below the range of a
    format with no sign or no zero gives NaN.

    Args:
        a: Bit patterns of `format`.
        to: The format of the result.
        format: The format of `a`.
        rounding: The rounding direction.
        saturate: Give the nearer end of the finite range for a value outside it, infinities
            included. A target with no NaN always does.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([1e6, 2049]))
        >>> half = sf.convert(x, to=sf.F16, saturate=True)
        >>> sf.from_bits(half, format=sf.F16).tolist()
        [65504.0, 2048.0]
    """
    if not isinstance(rounding, Rounding):
        raise OperandError(f"rounding must be a member of softfloat.Rounding, not {rounding!r}")
    bits = checked_bits(a, format)
    return in_blocks(lambda block: convert_kernel(block, format, to, rounding, saturate), bits)


def from_integer(values: ArrayLike, *, format: Format = F32) -> Bits:
    """Integers rounded to nearest even. Zero is +0, and an overflow is as in `convert`.

    Args:
        values: Integers or booleans of any NumPy type.
        format: The format of the result.

    Example:
        >>> import softfloat as sf
        >>> sf.from_bits(sf.from_integer([2049, 70000], format=sf.F16), format=sf.F16).tolist()
        [2048.0, inf]
    """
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
    """`a` rounded toward zero and saturated, infinities included. NaN and -0 give 0.

    Args:
        a: Bit patterns.
        dtype: The integer type of the result.
        format: The format of `a`.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([-1.9, 300, np.nan]))
        >>> sf.to_integer(x, dtype=np.int8).tolist()
        [-1, 127, 0]
    """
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


def convert_kernel(
    bits: Integers,
    source: Format,
    target: Format,
    rounding: Rounding = Rounding.NEAREST_EVEN,
    saturate: bool = False,
) -> Integers:
    sign = sign_of(bits, source)
    result = round_pack(sign, *unpack(bits, source), target, rounding, saturate)
    infinite = bits & source.magnitude_mask == source.infinity
    result = choose(infinite, pack(sign, target.infinity, target, saturate), result)
    return choose(is_nan(bits, source), target.nan, result)
