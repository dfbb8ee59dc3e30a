"""The `v100`, `a100` and `h100` arithmetics: one routine for a block, and each GPU as data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import exact
from .basic import add_kernel, special_product
from .conversions import convert
from .errors import OperandError
from .formats import BF16, F16, F32, TF32, Bits, Format
from .integers import bit_length, with_sign
from .rounding import round_pack, sign_of, unpack

# Far enough below every true exponent that a product with a zero never sets the alignment.
_EXPONENT_OF_ZERO = -1024


@dataclass(frozen=True)
class TensorCore:
    """How a GPU's tensor cores add a block of products to the accumulator.

    The last three fields are options, to be set with `dataclasses.replace`.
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
        (size_a, exponent_a), (size_b, exponent_b) = _split(a, operands), _split(b, operands)
        size_c, exponent_c = _split(c, result)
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
            excess = np.maximum(bit_length(size) - F32.precision, F32.lowest_exponent - unit)
            size, unit = _truncated(size, -excess), unit + excess
        rounded = round_pack((total < 0).astype(np.int64), size, unit, result)
        special = exact.special_sum(special_product(a, b, operands), operands)
        finite = (special == 0) & (c & result.magnitude_mask < result.infinity)
        if finite.all():
            return np.asarray(rounded)
        special = convert(special, to=result, format=operands)
        return np.asarray(np.where(finite, rounded, add_kernel(special, c, result)))


def _split(bits: Bits, format: Format) -> tuple[Bits, Bits]:
    """The significand, and the exponent as it is stored: a subnormal is not normalised."""
    size, exponent = unpack(bits, format)
    return size, np.where(size == 0, _EXPONENT_OF_ZERO, exponent + format.fraction_bits)


def _truncated(size: Bits, shift: Bits) -> Bits:
    """size * 2**shift, toward zero."""
    return np.asarray(size << np.clip(shift, 0, 63) >> np.clip(-shift, 0, 63))


TENSOR_CORES = {
    core.name: core
    for core in (
        # The V100 has no limit for f32 results, and no term of its blocks lies below 2**-126.
        TensorCore("v100", 4, 23, (-126, -19), (F16,)),
        TensorCore("a100", 8, 24, (-132, -20), (F16, BF16, TF32)),
        TensorCore("h100", 16, 25, (-133, -21), (F16, BF16, TF32)),
    )
}
