"""Products of matrices in formats of 8 bits or fewer, with a scale for each row or block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd

import numpy as np

from . import packed, products
from .errors import OperandError
from .formats import F32, Format
from .protocol import Array, Tensor
from .tensor_cores import TensorCore


@dataclass(frozen=True)
class Scaled:
    """A matrix whose rows hold the terms. An element is its value times its block's scale."""

    # uint8 [rows, terms]
    codes: Array
    format: Format
    # f32 [rows or 1, blocks]. A block has `block` terms, but the last may have fewer.
    scales: Tensor
    block: int

    @property
    def whole_rows(self) -> bool:
        return self.scales.shape[1] == 1

    def values(self) -> Tensor:
        return self.scales.engine.from_bits(packed.to_float32(self.codes, self.format), F32)

    def dequantised(self) -> Tensor:
        (rows, terms), blocks = self.codes.shape, self.scales.shape[1]
        if self.whole_rows or blocks * self.block != terms:
            spread = (
                self.scales if self.whole_rows else self.scales[:, np.arange(terms) // self.block]
            )
            return self.values() * spread
        if self.codes.flags.f_contiguous:
            # A product along the memory is several times as quick.
            columns = self.values().transpose(1, 0).reshape(blocks, self.block, rows)
            scaled = columns * self.scales.transpose(1, 0)[:, None]
            return scaled.reshape(terms, rows).transpose(1, 0)
        scaled = self.values().reshape(rows, blocks, self.block) * self.scales[..., None]
        return scaled.reshape(rows, terms)


def scaled_matmul(a: Scaled, b: Scaled, promotion: int = 0) -> Tensor:
    """The f32 dot of each row of a with each row of b.

    On tensor cores, the sum moves to an f32 register after each `promotion` terms. An engine that
    has those has a method of this name.
    """
    if a.codes.shape[1] != b.codes.shape[1]:
        raise OperandError(f"cannot multiply {a.codes.shape[1]} terms by {b.codes.shape[1]}")
    engine = a.scales.engine
    # An engine may model a kernel that dequantises before it multiplies.
    if getattr(engine, "scales_first", False):
        return products.matmul(a.dequantised(), b.dequantised().transpose(1, 0))
    own = getattr(engine, "scaled_matmul", None)
    return own(a, b, promotion) if own else by_factors(a, b)


def by_factors(a: Scaled, b: Scaled) -> Tensor:
    """Scales of whole rows multiply the sums, and any others the factors."""
    if a.whole_rows and b.whole_rows:
        return products.matmul(a.values(), b.values().transpose(1, 0)) * _scales(a, b, 0)
    return products.matmul(a.dequantised(), b.dequantised().transpose(1, 0))


def by_tensor_cores(
    a: Scaled,
    b: Scaled,
    core: TensorCore,
    promotion: int,
    multiply: Callable[[Tensor, Tensor, Tensor, int], Tensor],
) -> Tensor:
    """`multiply` is the `matmul` of an engine with that core. Each run of terms starts at 0."""
    assert core.fp8
    left, right, depth = a.values(), b.values().transpose(1, 0), a.codes.shape[1]
    outer = a.whole_rows and b.whole_rows
    ends = [promotion if core.promotion is None else core.promotion]
    ends += [core.products * core.fp8.apart, *(x.block for x in (a, b) if not x.whole_rows)]
    run = gcd(*ends) or max(depth, 1)
    total = zeros = left.constant(0).broadcast_to((len(a.codes), len(b.codes)))
    for first in range(0, depth, run):
        terms = slice(first, first + run)
        part = Tensor(left.engine, F32, multiply(left[:, terms], right[terms], zeros, 1).data)
        total = total + part if outer else part.apply("fma", _scales(a, b, first), total)
    return total * _scales(a, b, 0) if outer else total


def _scales(a: Scaled, b: Scaled, term: int) -> Tensor:
    left, right = (x.scales[:, 0 if x.whole_rows else term // x.block] for x in (a, b))
    return left[:, None] * right
