"""The arithmetics of tensor cores: one routine for a block, and each GPU as data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from . import exact
from .basic import add_kernel, special_product
from .conversions import convert
from .errors import OperandError
from .formats import BF16, E4M3FN, E5M2, F16, F32, TF32, Bits, Format
from .integers import bit_length, with_sign
from .rounding import round_pack, sign_of, unpack

# Far enough below every true exponent that a product with a zero never sets the alignment.
_EXPONENT_OF_ZERO = -1024


FP8_FORMATS = (E4M3FN, E5M2)


class Fp8Blocks(NamedTuple):
    """What a GPU's tensor cores do otherwise for fp8 operands."""

    products: int
    fraction_bits: int
    result_bits: int
    # Whether each block starts from zero, and is then added to the accumulator to nearest even.
    apart: bool = False


@dataclass(frozen=True)
class TensorCore:
    """How a GPU's tensor cores add a block of products to the accumulator.

    `operands`, `accumulator`, `bias_first` and `promotion` are options, to be set with
    `dataclasses.replace`.
    """

    name: str
    # How many a block has, and how many bits each keeps below the largest exponent among them.
    products: int
    fraction_bits: int
    # The lowest exponent to which terms are aligned, for f32 and f16 results.
    lowest: tuple[int, int]
    formats: tuple[Format, ...]
    # What f32 operands are rounded to. With None, a product of f32 tensors is `exact`.
    operands: Format | None = None
    accumulator: Format = F32
    # Whether the bias starts the accumulator, as an instruction's C does, or is added at the end.
    bias_first: bool = False
    # After how many fp8 products the sum moves to an f32 register. 0 is never, and with None the
    # operator decides.
    promotion: int | None = None
    fp8: Fp8Blocks | None = None
    # The fraction bits to which an f32 result is cut.
    result_bits: int = F32.fraction_bits
    # The formats that the two operands came from, if those are narrower than they are held in.
    origins: tuple[Format, Format] | None = None

    def for_fp8(self, a: Format, b: Format) -> TensorCore:
        """The one that multiplies values of those formats, held in f32."""
        for format in (a, b):
            if not self.fp8 or format not in FP8_FORMATS:
                raise OperandError(f"the {self.name} has no tensor cores for {format.name}")
        assert self.fp8
        products, fraction_bits, result_bits, _ = self.fp8
        blocks = replace(
            self, products=products, fraction_bits=fraction_bits, result_bits=result_bits
        )
        return replace(blocks, operands=F16, accumulator=F32, origins=(a, b))

    def lowest_binades(self, operands: Format) -> list[int]:
        """For each operand, the exponent of its subnormals, which are not normalised."""
        return [1 - format.bias for format in self.origins or (operands, operands)]

    def operand_format(self, format: Format) -> Format | None:
        """What the blocks multiply for tensors of `format`, or None if they leave it to `exact`."""
        narrow = format if format in (F16, BF16) else self.operands if format == F32 else None
        if narrow and narrow not in self.formats:
            raise OperandError(f"the {self.name} has no tensor cores for {narrow.name}")
        if narrow and self.accumulator not in (F32, F16 if narrow == F16 else F32):
            raise OperandError(
                f"{narrow.name} products cannot accumulate in {self.accumulator.name}"
            )
        return narrow

    def block_size(self, operands: Format) -> int:
        return self.products // 2 if operands == TF32 else self.products

    @property
    def lowest_alignment(self) -> int:
        return self.lowest[self.accumulator == F16]

    def dot(self, a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
        """For each row, the sum of a * b, with bias. The last axes of a and b are the terms."""
        operands = self.operand_format(format)
        if operands is None:
            return exact.dot(a, b, bias, format)
        a, b = (convert(x, to=operands, format=format) for x in (a, b))
        total = convert(bias, to=self.accumulator, format=format) * self.bias_first
        size = self.block_size(operands)
        for start in range(0, a.shape[-1], size):
            block = (..., slice(start, start + size))
            total = self._block(a[block], b[block], total, operands)
        total = convert(total, to=F32, format=self.accumulator)
        if not self.bias_first:
            total = add_kernel(total, convert(bias, to=F32, format=format), F32)
        return convert(total, to=format)

    def matmul(self, a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
        """a @ b.T with bias, for a [rows, terms], b [columns, terms] and bias [rows, columns]."""
        if self.operand_format(format) is None:
            return exact.matmul(a, b, bias, format)
        return self.dot(a[:, None], b[None], bias, format)

    def _block(self, a: Bits, b: Bits, c: Bits, operands: Format) -> Bits:
        result = self.accumulator
        lowest_a, lowest_b = self.lowest_binades(operands)
        size_a, exponent_a = _split(a, operands, lowest_a)
        size_b, exponent_b = _split(b, operands, lowest_b)
        size_c, exponent_c = _split(c, result, 1 - result.bias)
        exponents = exponent_a + exponent_b
        top = np.maximum(np.maximum(exponents.max(axis=-1), exponent_c), self.lowest_alignment)
        unit = top - self.fraction_bits
        terms = _truncated(
            size_a * size_b, exponents - 2 * operands.fraction_bits - unit[..., None]
        )
        total = with_sign(terms, sign_of(a ^ b, operands)).sum(axis=-1) + with_sign(
            _truncated(size_c, exponent_c - result.fraction_bits - unit), sign_of(c, result)
        )
        size = abs(total)
        if result == F32:
            excess = np.maximum(bit_length(size) - self.result_bits - 1, F32.lowest_exponent - unit)
            size, unit = _truncated(size, -excess), unit + excess
        rounded = round_pack((total < 0).astype(np.int64), size, unit, result)
        special = exact.special_sum(special_product(a, b, operands), operands)
        finite = (special == 0) & (c & result.magnitude_mask < result.infinity)
        if finite.all():
            return np.asarray(rounded)
        special = convert(special, to=result, format=operands)
        return np.asarray(np.where(finite, rounded, add_kernel(special, c, result)))


def _split(bits: Bits, format: Format, lowest: int) -> tuple[Bits, Bits]:
    """The significand, and an exponent of at least `lowest`: a subnormal is not normalised."""
    size, exponent = unpack(bits, format)
    raised = np.maximum(lowest - exponent - format.fraction_bits, 0)
    stored = np.where(size == 0, _EXPONENT_OF_ZERO, exponent + format.fraction_bits + raised)
    return size >> raised, stored


def _truncated(size: Bits, shift: Bits) -> Bits:
    """size * 2**shift, toward zero."""
    return np.asarray(size << np.clip(shift, 0, 63) >> np.clip(-shift, 0, 63))


# The V100 has no limit for f32 results, and no term of its blocks lies below 2**-126.
_V100 = TensorCore("v100", 4, 23, (-126, -19), (F16,))
_A100 = TensorCore("a100", 8, 24, (-132, -20), (F16, BF16, TF32))
_H100 = TensorCore("h100", 16, 25, (-133, -21), (F16, BF16, TF32), fp8=Fp8Blocks(32, 13, 13))
_ADA = replace(_A100, name="ada", fp8=Fp8Blocks(16, 13, 13))
# As its mma.sync instruction does.
_B200 = replace(_H100, name="b200", fp8=Fp8Blocks(32, 25, 23, apart=True))
# From a publication alone, and so no arithmetic: Blackwell's newer instructions.
UNCHECKED_BLACKWELL = replace(_H100, name="blackwell", fp8=Fp8Blocks(32, 25, 23))

# Those that differ for operands of 16 bits or more.
GENERATIONS = (_V100, _A100, _H100)
TENSOR_CORES = {
    core.name: core for core in (*GENERATIONS, _ADA, replace(_H100, name="h200"), _B200)
}
