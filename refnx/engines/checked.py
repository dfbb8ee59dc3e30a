"""The native engine, with a sample of every result recomputed by the soft engine."""

import random
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

import softfloat
from softfloat.block_weights import BlockWeights
from softfloat.formats import Format
from softfloat.integer_products import batched_product
from softfloat.protocol import Array, Tensor
from softfloat.scaled import Scaled

from ..errors import InternalError
from .native import NativeEngine

_ELEMENTS = 8
# The soft engine's other arithmetics take microseconds a term, so their samples are smaller.
_EXACT_TERMS, _OTHER_TERMS = 1 << 14, 1 << 10
_LONGEST_STEPWISE_ROW = 1 << 15


class CheckedEngine(NativeEngine):
    def __init__(self, arithmetic: str, *, threads: int | None = None) -> None:
        super().__init__(arithmetic, threads=threads)
        self._random = random.Random(0)

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        result = super().apply(name, *operands)
        at = self._sample(result.shape)
        sampled = (self._softened(x.broadcast_to(result.shape)[at]) for x in operands)
        _require_equal(name, result.data[at], self.soft.apply(name, *sampled).data)
        return result

    def convert(self, x: Tensor, format: Format) -> Tensor:
        result = super().convert(x, format)
        at = self._sample(x.shape)
        expected = self.soft.convert(self._softened(x[at]), format)
        _require_equal("convert", result.data[at], expected.data)
        return result

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        result = super().compare(name, a, b)
        at = self._sample(result.shape)
        sampled = (self._softened(x.broadcast_to(result.shape)[at]) for x in (a, b))
        _require_equal(name, result[at], self.soft.compare(name, *sampled))
        return result

    def from_integer(self, values: Array, format: Format) -> Tensor:
        result = super().from_integer(values, format)
        at = self._sample(values.shape)
        expected = self.soft.from_integer(values[at], format)
        _require_equal("from_integer", result.data[at], expected.data)
        return result

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        result = super().to_integer(x, dtype)
        at = self._sample(x.shape)
        _require_equal("to_integer", result[at], self.soft.to_integer(self._softened(x[at]), dtype))
        return result

    def integer_matmul(self, a: Array, a_zeros: Array, b: Array, b_zeros: Array) -> Array:
        result = super().integer_matmul(a, a_zeros, b, b_zeros)
        item, row, column = at = self._sample(result.shape)
        left = a[item, row, None], a_zeros[item, row, None]
        sampled = *left, b[item, :, column, None], b_zeros[item, column, None]
        _require_equal("integer product", result[at], batched_product(*sampled))
        return result

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        result = super().reduce(name, *rows)
        at = self._sample(result.shape[:-1], self._rows_of(rows[0].shape[-1]))
        sampled, actual = [x[at] for x in rows], result[at]
        if self.soft.arithmetic == "stepwise" and rows[0].shape[-1] > _LONGEST_STEPWISE_ROW:
            sampled = [x[..., :_LONGEST_STEPWISE_ROW] for x in sampled]
            actual = super().reduce(name, *sampled)
        expected = self.soft.reduce(name, *map(self._softened, sampled))
        _require_equal(name, actual.data, expected.data)
        return result

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        result = super().matmul(a, b, bias, depth_axes)
        if not result.size:
            return result
        *item, row, column = at = self._sample(result.shape, self._rows_of(a.shape[-1]))
        split = len(item) + depth_axes
        columns = np.moveaxis(b.data, range(len(item), split), range(-depth_axes, 0))
        terms = columns[(*item, *np.unravel_index(column, b.shape[split:]))]
        expected = softfloat.dot(
            a.data[(*item, row)],
            terms.reshape(len(row), a.shape[-1]),
            bias=bias.data[at],
            format=a.format,
            arithmetic=self.soft.arithmetic,
        )
        _require_equal("dot", result.data[at], expected)
        return result

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        result = super().block_matmul(a, weights, bias)
        row, column = at = self._sample(result.shape, self._rows_of(a.shape[-1]))
        part = weights.columns(column)
        part = replace(part, scales=self._softened(part.scales), zeros=self._softened(part.zeros))
        expected = softfloat.dot(
            a.data[row],
            part.dequantised(a.format).data.T,
            bias=bias.data[at],
            format=a.format,
            arithmetic=self.soft.arithmetic,
        )
        _require_equal("dot of quantised weights", result.data[at], expected)
        return result

    def scaled_matmul(self, a: Scaled, b: Scaled, promotion: int) -> Tensor:
        result = super().scaled_matmul(a, b, promotion)
        at = self._sample(result.shape, 2)
        left, right = (
            replace(
                x, codes=x.codes[rows], scales=self._softened(x.scales[rows % x.scales.shape[0]])
            )
            for x, rows in zip((a, b), at, strict=True)
        )
        expected = self.soft.scaled_matmul(left, right, promotion).data.diagonal()
        _require_equal("scaled product", result.data[at], expected)
        return result

    def _rows_of(self, length: int) -> int:
        terms = _EXACT_TERMS if self.soft.arithmetic == "exact" else _OTHER_TERMS
        return min(max(terms // max(length, 1), 2), _ELEMENTS)

    def _sample(self, shape: tuple[int, ...], count: int = _ELEMENTS) -> tuple[Array, ...]:
        """Indices of the last element, where remainders are handled, and of random others."""
        size = prod(shape)
        places = [size - 1] if size else []
        places += self._random.sample(range(size - 1), min(count, size) - len(places))
        return np.unravel_index(np.array(places, np.intp), shape) if shape else ()


def _require_equal(name: str, native: Array, soft: Array) -> None:
    for got, expected in zip(np.ravel(native), np.ravel(soft.astype(native.dtype)), strict=True):
        if got != expected:
            raise InternalError(
                f"the native engine's {name} gave {int(got):#x} where the soft engine gives "
                f"{int(expected):#x}. The soft engine is right"
            )
