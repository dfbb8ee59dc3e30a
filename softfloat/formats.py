"""Floating-point formats as data, and their relation to NumPy's storage types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bits = NDArray[np.int64]


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format: sign, exponent and fraction, from the high bit to the low."""

    name: str
    exponent_bits: int
    fraction_bits: int

    @cached_property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @cached_property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @cached_property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @cached_property
    def lowest_exponent(self) -> int:
        """The smallest subnormal is 2 to this power."""
        return 1 - self.bias - self.fraction_bits

    @cached_property
    def magnitude_mask(self) -> int:
        return (1 << (self.width - 1)) - 1

    @cached_property
    def sign_bit(self) -> int:
        """The pattern of -0, as int64 holds it."""
        return 1 << (self.width - 1) if self.width < 64 else -(1 << 63)

    @cached_property
    def one(self) -> int:
        return self.bias << self.fraction_bits

    @cached_property
    def infinity(self) -> int:
        return ((1 << self.exponent_bits) - 1) << self.fraction_bits

    @cached_property
    def nan(self) -> int:
        """The positive quiet NaN, the only one that an operation returns."""
        return self.infinity | 1 << (self.fraction_bits - 1)

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The smallest unsigned type that holds a pattern."""
        return np.min_scalar_type((1 << self.width) - 1)

    def __repr__(self) -> str:
        return self.name


F16 = Format("float16", 5, 10)
BF16 = Format("bfloat16", 8, 7)
TF32 = Format("tf32", 8, 10)
F32 = Format("float32", 8, 23)
F64 = Format("float64", 11, 52)

STORED_FORMATS = {format.name: format for format in (F16, BF16, F32, F64)}


def checked_bits(value: ArrayLike, format: Format) -> Bits:
    """`value` as int64, refused unless it holds bit patterns of `format`."""
    array = np.asarray(value)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"expected integer bit patterns, got {array.dtype}; use softfloat.to_bits")
    bits = array.astype(np.int64, copy=False)
    if format.width < 64 and int(np.bitwise_or.reduce(bits, axis=None)) >> format.width:
        raise ValueError(f"a {format.name} bit pattern lies between 0 and 2**{format.width} - 1")
    return bits


def to_bits(array: ArrayLike) -> Bits:
    """The bit patterns of a float16, bfloat16, float32 or float64 array. Nothing is rounded."""
    values = np.asarray(array)
    if values.dtype.name not in STORED_FORMATS:
        raise TypeError(f"expected an array of {', '.join(STORED_FORMATS)}, got {values.dtype}")
    storage = STORED_FORMATS[values.dtype.name].storage.newbyteorder(values.dtype.byteorder)
    return values.view(storage).astype(np.int64)


def from_bits(bits: ArrayLike, *, format: Format = F32) -> NDArray[Any]:
    """The NumPy float array with these bit patterns. bfloat16 needs ml_dtypes imported."""
    if format.name not in STORED_FORMATS:
        raise ValueError(f"NumPy has no {format.name} type; convert to F32 first")
    return checked_bits(bits, format).astype(format.storage).view(format.name)
