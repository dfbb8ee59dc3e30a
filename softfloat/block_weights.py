"""Matrices of small integers, in which each block of a column has a scale and a zero point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .errors import OperandError
from .formats import F32, Format
from .protocol import Array, Tensor

# How many weights an engine without a kernel for them holds as floats at one time.
_AT_ONCE = 1 << 22


def unpacked(packed: Array, bits: int) -> Array:
    """The integers of 2, 4 or 8 bits in the bytes of the last axis, the lowest bits first."""
    parts = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


@dataclass(frozen=True)
class BlockWeights:
    """A matrix [K, N], stored by columns. An element is (code - zero) * scale, computed in f32."""

    # uint8 [N, bytes], which may hold more than K codes.
    codes: Array
    bits: int
    # int32 [K]: the block to which each term belongs.
    blocks: Array
    # f32 [N, blocks].
    scales: Tensor
    zeros: Tensor
    # Whether a kernel is allowed to round the other factor to 8-bit integers, in blocks this long.
    int8_block: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blocks), len(self.codes)

    def check(self) -> None:
        (depth, width), count = self.shape, self.scales.shape[1]
        if not (
            self.bits in (2, 4, 8)
            and self.codes.shape[1] * 8 >= depth * self.bits
            and self.scales.shape == self.zeros.shape == (width, count)
            and 0 <= self.blocks.min() <= self.blocks.max() < count
        ):
            raise ValueError("the quantised weights do not fit their scales and zero points")

    def columns(self, index: Any) -> BlockWeights:
        codes, scales, zeros = self.codes[index], self.scales[index], self.zeros[index]
        return replace(self, codes=codes, scales=scales, zeros=zeros)

    def as_read(self) -> BlockWeights:
        """An engine that replays a faulty kernel may misread them, in a method of this name."""
        read = getattr(self.scales.engine, "as_read", None)
        return read(self) if read else self

    def dequantised(self, format: Format) -> Tensor:
        codes = unpacked(self.codes, self.bits)[:, : len(self.blocks)]
        steps = self.scales.engine.from_integer(codes, F32) - self.zeros[:, self.blocks]
        return (steps * self.scales[:, self.blocks]).to(format).transpose(1, 0)


def block_matmul(a: Tensor, weights: BlockWeights, bias: Tensor | None = None) -> Tensor:
    """a [M, K] times the weights rounded to its format, with a bias [N].

    An engine may have a quicker way than `by_columns`, as a method named `block_matmul`.
    """
    bias = a.constant(0) if bias is None else bias
    if bias.format != a.format:
        raise OperandError(f"types differ: {a.format.name} and {bias.format.name}")
    if a.shape[1] != weights.shape[0]:
        raise OperandError(f"cannot multiply shapes {list(a.shape)} and {list(weights.shape)}")
    multiply = getattr(a.engine, "block_matmul", by_columns)
    return multiply(a, weights.as_read(), bias.broadcast_to((a.shape[0], weights.shape[1])))


def by_columns(a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
    """The definition, with a bias [M, N]."""
    depth, width = weights.shape
    step = max(_AT_ONCE // max(depth, 1), 1)
    first, *others = (
        a.engine.matmul(a, weights.columns(span).dequantised(a.format), bias[:, span], 1)
        for span in (slice(start, start + step) for start in range(0, max(width, 1), step))
    )
    return first.move(lambda *parts: np.concatenate(parts, 1), *others)
