"""Converting the types of 8 bits or fewer, whose elements each take one byte in memory."""

from __future__ import annotations

from functools import cache

import numpy as np

from .conversions import convert
from .formats import E8M0, F32, Bits, Format
from .protocol import Array
from .rounding import Rounding


def integer_range(width: int, signed: bool) -> tuple[int, int]:
    """The least and greatest value."""
    low = -(signed << (width - 1))
    return low, low + (1 << width) - 1


def low_bits(values: Array, width: int) -> Array:
    """Integers wrapped to `width` bits, as uint8."""
    return np.asarray(values.astype(np.uint8, copy=False) & (1 << width) - 1)


def to_int8(codes: Array, width: int, signed: bool) -> Array:
    """The integers in the low bits of bytes, for a width below 8."""
    sign = signed << (width - 1)
    return np.asarray((low_bits(codes, width).view(np.int8) ^ sign) - sign)


def to_float32(codes: Array, format: Format) -> Array:
    """The f32 patterns, as uint32, of the floats in the low bits of bytes."""
    if codes.ndim == 2 and codes.flags.f_contiguous and not codes.flags.c_contiguous:
        return to_float32(codes.T, format).T
    if codes.flags.c_contiguous and codes.size > 1 << 18 and not codes.size % 2:
        # NumPy's cost is by the index, so two codes share one.
        pairs = _pair_table(format).take(codes.reshape(-1).view(np.uint16))
        return np.asarray(pairs.view(F32.storage).reshape(codes.shape))
    return np.asarray(_float32_table(format)[low_bits(codes, format.width)])


@cache
def _pair_table(format: Format) -> Array:
    return to_float32(np.arange(1 << 16, dtype=np.uint16).view(np.uint8), format).view(np.uint64)


@cache
def _float32_table(format: Format) -> Array:
    return convert(np.arange(1 << format.width), to=F32, format=format).astype(F32.storage)


def to_scale(bits: Bits, format: Format, rounding: Rounding, saturate: bool) -> Bits:
    """The magnitudes as E8M0 by ONNX's rule: unlike in `convert`, all above 2**127 overflow."""
    magnitudes = bits & format.magnitude_mask
    codes = convert(magnitudes, to=E8M0, format=format, rounding=rounding, saturate=saturate)
    if saturate or rounding is Rounding.UP:
        return codes
    above = convert(magnitudes, to=E8M0, format=format, rounding=Rounding.UP)
    return np.where(above == E8M0.nan, E8M0.nan, codes)
