"""Floats of 8 bits or fewer. They only store values: nothing computes in them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .blocks import in_blocks
from .errors import OperandError
from .formats import F32, Bits, Format
from .integers import Integers, choose, smaller
from .rounding import is_nan, normalise, round_pack, sign_of, unpack


@dataclass(frozen=True)
class Minifloat:
    """Sign, exponent and fraction. A code whose magnitude is over `largest` is infinite or NaN.

    Where `nan` is the code of -0, there is only one zero.
    """

    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    largest: int
    nan: int | None = None
    infinity: int | None = None

    @property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @cached_property
    def values(self) -> Bits:
        """The f32 pattern of each code."""
        codes = np.arange(1 << self.width)
        sign, size = np.divmod(codes, 1 << (self.width - 1))
        significand, exponent = unpack(size, self._unbounded)
        values: Bits = round_pack(sign, significand, exponent + F32.bias - self.bias, F32)
        values[(size > self.largest) | (codes == self.nan)] = F32.nan
        return np.where(size == self.infinity, F32.infinity | sign * F32.sign_bit, values)

    def encode(self, bits: Bits, format: Format, saturate: bool) -> Bits:
        """The nearest codes, ties to even. A type with no NaN saturates, and gives +0 for one."""
        sign_bit = 1 << (self.width - 1)

        def kernel(block: Bits) -> Integers:
            significand, exponent = unpack(block, format)
            size = round_pack(0, significand, exponent + self.bias - F32.bias, self._unbounded)
            beyond = (size > self.largest) | (block & format.magnitude_mask == format.infinity)
            size = choose(beyond, self.infinity or self.largest, size)
            signed = sign_of(block, format) & ((size != 0) | (self.nan != sign_bit))
            invalid = is_nan(block, format)
            if saturate:
                size = smaller(size, self.largest)
            elif self.nan and not self.infinity:
                invalid |= beyond
            return choose(invalid, self.nan or 0, size | signed * sign_bit)

        return in_blocks(kernel, bits)

    @cached_property
    def _unbounded(self) -> Format:
        """Has the same codes for the same values, but for a scale, and goes on far above them."""
        return Format(self.name, F32.exponent_bits, self.fraction_bits)


MINIFLOATS = {
    minifloat.name: minifloat
    for minifloat in (
        Minifloat("float8_e4m3fn", 4, 3, bias=7, largest=0x7E, nan=0x7F),
        Minifloat("float8_e4m3fnuz", 4, 3, bias=8, largest=0x7F, nan=0x80),
        Minifloat("float8_e5m2", 5, 2, bias=15, largest=0x7B, nan=0x7E, infinity=0x7C),
        Minifloat("float8_e5m2fnuz", 5, 2, bias=16, largest=0x7F, nan=0x80),
        Minifloat("float6_e2m3fn", 2, 3, bias=1, largest=0x1F),
        Minifloat("float6_e3m2fn", 3, 2, bias=3, largest=0x1F),
        Minifloat("float4_e2m1fn", 2, 1, bias=1, largest=0x7),
    )
}

# The scale of a block of such floats is a bare exponent: code c is 2**(c - 127), and 255 is NaN.
E8M0 = "float8_e8m0fnu"
E8M0_VALUES: Bits = np.append(
    round_pack(0, np.ones(255, np.int64), np.arange(-127, 128), F32), F32.nan
)


def encode_e8m0(bits: Bits, format: Format, saturate: bool, direction: str) -> Bits:
    """The magnitudes rounded `up`, `down` or to the `nearest`, ties up."""
    one = 1 << format.fraction_bits
    pushes = {"up": one - 1, "down": 0, "nearest": one // 2}
    if direction not in pushes:
        raise OperandError(f"the rounding must be 'up', 'down' or 'nearest', not {direction!r}")

    def kernel(block: Bits) -> Integers:
        significand, exponent = normalise(*unpack(block, format), format.precision)
        below = choose(significand == 0, -2, exponent + format.fraction_bits + 127)
        below = choose(block & format.magnitude_mask == format.infinity, 255, below)
        outside = (below < 0) | (below + (significand > one) > 254)
        code = np.clip(below + (significand + pushes[direction] >= 2 * one), 0, 254)
        return choose(is_nan(block, format) | outside & (not saturate), 255, code)

    return in_blocks(kernel, bits)
