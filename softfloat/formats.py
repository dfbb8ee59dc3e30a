"""Floating-point formats as data, and their relation to NumPy's storage types."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import OperandError

Bits = NDArray[np.int64]


@dataclass(frozen=True)
class Format:
    """A binary floating-point format: sign, exponent and fraction, from the high bit to the low.

    With no options it is laid out as in IEEE 754. Every format can be converted to and from, but
    only those with infinities have arithmetic.

    Args:
        name: What messages call it.
        exponent_bits: The width of the exponent field.
        fraction_bits: The width of the fraction field, one less than the precision.
        exponent_bias: By default 2**(exponent_bits - 1) - 1.
        has_infinity: If not, the highest exponent holds numbers too, and NaN has all its exponent
            and fraction bits set. The four options below need this to be false.
        has_nan: If not, every pattern is a number.
        has_negative_zero: If not, the pattern of -0 is the only NaN, as in the FNUZ formats.
        has_sign: If not, there is no sign bit.
        has_zero: If not, the lowest exponent holds normal numbers, as in E8M0. It needs no sign.

    Raises:
        ValueError: If the options contradict each other, or the format is too wide.

    Example:
        >>> import softfloat as sf
        >>> e2m1 = sf.Format("e2m1", 2, 1, has_infinity=False, has_nan=False)
        >>> sf.from_bits(sf.convert(range(8), format=e2m1, to=sf.F32)).tolist()
        [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
    """

    name: str
    exponent_bits: int
    fraction_bits: int
    _: KW_ONLY
    exponent_bias: int | None = None
    has_infinity: bool = True
    has_nan: bool = True
    has_negative_zero: bool = True
    has_sign: bool = True
    has_zero: bool = True

    def __post_init__(self) -> None:
        usual = self.has_nan and self.has_negative_zero and self.has_sign and self.has_zero
        widest = 64 if self.has_infinity else 32
        rules = {
            "an exponent bit": self.exponent_bits > 0,
            # Rounding works on 62 bits, of which two must lie below the precision.
            "0 to 59 fraction bits": 0 <= self.fraction_bits < 60,
            f"at most {widest} bits": self.width <= widest,
            "a fraction bit, a NaN and both zeros, as it has infinities": (
                not self.has_infinity or (usual and self.fraction_bits > 0)
            ),
            "a sign and a NaN, as NaN takes the place of -0": (
                self.has_negative_zero or (self.has_sign and self.has_nan)
            ),
            "a zero, as it has a sign": self.has_zero or not self.has_sign,
        }
        for rule, holds in rules.items():
            if not holds:
                raise OperandError(f"the format {self.name} must have {rule}")

    @cached_property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @cached_property
    def width(self) -> int:
        return self.magnitude_bits + self.has_sign

    @cached_property
    def precision(self) -> int:
        return self.fraction_bits + 1

    @cached_property
    def bias(self) -> int:
        if self.exponent_bias is not None:
            return self.exponent_bias
        return (1 << (self.exponent_bits - 1)) - 1

    @cached_property
    def lowest_normal_field(self) -> int:
        """The exponent field of the smallest normal number."""
        return int(self.has_zero)

    @cached_property
    def base_exponent(self) -> int:
        """Where the exponent field is 1, a unit in the last place is 2 to this power."""
        return 1 - self.bias - self.fraction_bits

    @cached_property
    def lowest_exponent(self) -> int:
        """The smallest unit in the last place, a subnormal if there are any, is 2 to this power."""
        return self.lowest_normal_field - self.bias - self.fraction_bits

    @cached_property
    def magnitude_mask(self) -> int:
        return (1 << self.magnitude_bits) - 1

    @cached_property
    def sign_bit(self) -> int:
        """As int64 holds it, and 0 if there is none."""
        return self.has_sign << self.magnitude_bits if self.width < 64 else -(1 << 63)

    @cached_property
    def one(self) -> int:
        return self.bias << self.fraction_bits

    @cached_property
    def largest(self) -> int:
        """The pattern of the largest finite number."""
        if self.has_infinity:
            return self.magnitude_mask - (1 << self.fraction_bits)
        return self.magnitude_mask - (self.has_nan and self.has_negative_zero)

    @cached_property
    def infinity(self) -> int:
        """The magnitude after `largest`. Without `has_infinity` it only marks an overflow."""
        return self.largest + 1

    @cached_property
    def nan(self) -> int:
        """The only NaN that an operation returns: quiet, and positive if it can be. Else +0."""
        if self.has_infinity:
            return self.infinity | 1 << (self.fraction_bits - 1)
        if not self.has_negative_zero:
            return self.sign_bit
        return self.magnitude_mask if self.has_nan else 0

    @cached_property
    def has_arithmetic(self) -> bool:
        """The primitives assume IEEE 754's special values and bias, and `mul` holds 55 bits."""
        usual_bias = self.bias == (1 << (self.exponent_bits - 1)) - 1
        return self.has_infinity and usual_bias and self.precision <= 55

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The smallest unsigned type that holds a pattern."""
        return np.min_scalar_type((1 << self.width) - 1)

    def __hash__(self) -> int:
        # Engines look formats up for every primitive, and hashing all fields takes twice as long.
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


F16 = Format("float16", 5, 10)
BF16 = Format("bfloat16", 8, 7)
TF32 = Format("tf32", 8, 10)
F32 = Format("float32", 8, 23)
F64 = Format("float64", 11, 52)

E4M3FN = Format("float8_e4m3fn", 4, 3, has_infinity=False)
E4M3FNUZ = Format(
    "float8_e4m3fnuz", 4, 3, exponent_bias=8, has_infinity=False, has_negative_zero=False
)
E5M2 = Format("float8_e5m2", 5, 2)
E5M2FNUZ = Format(
    "float8_e5m2fnuz", 5, 2, exponent_bias=16, has_infinity=False, has_negative_zero=False
)
E2M3 = Format("float6_e2m3fn", 2, 3, has_infinity=False, has_nan=False)
E3M2 = Format("float6_e3m2fn", 3, 2, has_infinity=False, has_nan=False)
E2M1 = Format("float4_e2m1fn", 2, 1, has_infinity=False, has_nan=False)
E8M0 = Format("float8_e8m0fnu", 8, 0, has_infinity=False, has_sign=False, has_zero=False)

# By the names of their types in NumPy and ml_dtypes.
STORED_FORMATS = {format.name: format for format in (F16, BF16, F32, F64)}
SMALL_FORMATS = {
    format.name: format for format in (E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ, E2M3, E3M2, E2M1, E8M0)
}


def require_arithmetic(format: Format) -> None:
    if not format.has_arithmetic:
        raise OperandError(f"arithmetic on {format.name} is not supported; convert it first")


def operand_bits(value: ArrayLike, format: Format) -> Bits:
    """As `checked_bits`, for an operand of arithmetic."""
    require_arithmetic(format)
    return checked_bits(value, format)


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
    """The bit patterns of floats, as int64. Nothing is rounded, and a NaN keeps its payload.

    Args:
        array: Of float16, bfloat16, float32 or float64. Python's floats count as float64.

    Example:
        >>> import softfloat as sf
        >>> hex(sf.to_bits(np.float32(-0.0)))
        '0x80000000'
    """
    values = np.asarray(array)
    if values.dtype.name not in STORED_FORMATS:
        raise TypeError(f"expected an array of {', '.join(STORED_FORMATS)}, got {values.dtype}")
    storage = STORED_FORMATS[values.dtype.name].storage.newbyteorder(values.dtype.byteorder)
    return values.view(storage).astype(np.int64)


def from_bits(bits: ArrayLike, *, format: Format = F32) -> NDArray[Any]:
    """The NumPy floats with these bit patterns. Nothing is rounded, and a NaN keeps its payload.

    Args:
        bits: Integers that hold the patterns.
        format: F16, F32, F64, or BF16 if ml_dtypes is imported.

    Example:
        >>> import softfloat as sf
        >>> sf.from_bits([0x3C00, 0x7C00], format=sf.F16).tolist()
        [1.0, inf]
    """
    if format.name not in STORED_FORMATS:
        raise ValueError(f"NumPy has no {format.name} type; convert to F32 first")
    return checked_bits(bits, format).astype(format.storage).view(format.name)
