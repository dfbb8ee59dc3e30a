"""Engines that compute as other people's kernels do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import pi, sqrt
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from softfloat.formats import F32, TF32, Format
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened

from ..engines.native import NativeEngine
from ..graph.values import DTYPE_OF, to_array
from ..judging.bounds import winograd
from ..judging.bounds.engine import BoundsEngine
from ..judging.bounds.sampled import Tape


def rounded(x: Tensor, format: Format, how: str = "to nearest") -> Tensor:
    """`x` in its own type, with the precision of `format`. `how` may change the rounding of f32."""
    if format.precision >= x.format.precision:
        return x
    if x.format != F32 or (format != TF32 and how == "to nearest"):
        return x.to(format).to(x.format)
    cut = _shortened(x, format, how)
    return cut if format == TF32 else cut.to(format).to(F32)


def _shortened(x: Tensor, format: Format, how: str) -> Tensor:
    unit, bits = np.uint32(1 << F32.precision - format.precision), x.data
    half = unit // 2
    up = {"toward zero": 0, "ties away": half, "to nearest": half - 1 + (bits & unit > 0)}[how]
    kept = np.where(x.compare("equal", x), (bits + up).astype(np.uint32) & ~(unit - 1), bits)
    return x.engine.from_bits(kept, F32)


def flushed(x: Tensor) -> Tensor:
    sign = x.format.storage.type(1 << x.format.width - 1)
    return x.engine.from_bits(np.where(x.data & x.format.infinity, x.data, x.data & sign), x.format)


class Wide(NativeEngine):
    """Holds f16 and bf16 tensors in f32."""

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        return widened(super().from_bits(bits, format))

    def convert(self, x: Tensor, format: Format) -> Tensor:
        format = F32 if format.precision < F32.precision else format
        return x if format == x.format else super().convert(x, format)

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return super().from_integer(values, F32 if format.precision < F32.precision else format)


class Truncating(NativeEngine):
    """Cuts f32 toward zero when it stores a narrow type."""

    def convert(self, x: Tensor, format: Format) -> Tensor:
        narrowing = x.format == F32 and format.precision < F32.precision
        return super().convert(_shortened(x, format, "toward zero") if narrowing else x, format)


class NarrowOperands(NativeEngine):
    def __init__(self, format: Format, how: str, **options: Any) -> None:
        super().__init__(**options)
        self._rounding = format, how

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        left, right = (rounded(x, *self._rounding) for x in (a, b))
        return super().matmul(left, right, bias, depth_axes)


class NarrowSums(NativeEngine):
    """Keeps sums in `format`, and with `steps` every other result too.

    With `channels_last`, a convolution takes all the channels of one tap before the next tap.
    """

    def __init__(self, format: Format, steps: bool, channels_last: bool, **options: Any) -> None:
        super().__init__("stepwise", **options)
        self._format, self._steps, self._channels_last = format, steps, channels_last
        self.overflowed = False

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        result = super().apply(name, *operands)
        return rounded(result, self._format) if self._steps else result

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        if name == "max" or not rows[0].size:
            return super().reduce(name, *rows)
        terms = rows[0] if name == "sum" else rows[0] * rows[1]
        terms = terms.reshape(-1, terms.shape[-1])
        ones = terms.constant(1).broadcast_to((terms.shape[1], 1))
        zeros = terms.constant(0).broadcast_to((terms.shape[0], 1))
        return self.matmul(terms, ones, zeros, 1).reshape(*rows[0].shape[:-1], 1)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        if self._channels_last and depth_axes > 1:
            channel = a.ndim - 2
            depth = b.shape[channel : channel + depth_axes]
            order = np.moveaxis(np.arange(a.shape[-1]).reshape(depth), 0, -1).ravel()
            a = a.move(lambda data: data[..., order])
            b = b.move(lambda data: np.moveaxis(data, channel, channel + depth_axes - 1))
        left, right, addend = (x.to(self._format) for x in (a, b, bias))
        result = super().matmul(left, right, addend, depth_axes).to(a.format)
        self.overflowed |= bool(np.isinf(to_array(result)).any())
        return result


class Dropping(NativeEngine):
    """Leaves out of a matrix product the term whose absence best accounts for `errors`."""

    def __init__(self, errors: Array, **options: Any) -> None:
        super().__init__(**options)
        self._errors, self.term = errors, ""

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        if bias.size == self._errors.size and 0 < b.size <= 1 << 25:
            left, right = (to_array(x).astype(np.float32) for x in (a, b))
            right = right.reshape(*a.shape[:-2], a.shape[-1], -1)
            shared = left * (self._errors.reshape(bias.shape) @ right.mT)
            rest = 2 * shared + np.square(left) * np.square(right).sum(-1)[..., None, :]
            term = rest.reshape(-1, a.shape[-1]).sum(0).argmin()
            self.term = f"term {term} of {a.shape[-1]}"
            a = self.from_bits(a.data * (np.arange(a.shape[-1]) != term), a.format)
        return super().matmul(a, b, bias, depth_axes)


class OtherGelu(NativeEngine):
    def apply(self, name: str, *operands: Tensor) -> Tensor:
        if name == "erf":
            # GELU spelled out takes erf of x / sqrt(2).
            x = operands[0] * sqrt(2)
            return ((x + x * x * x * 0.044715) * sqrt(2 / pi)).apply("tanh")
        return super().apply({"gelu": "gelu_tanh", "gelu_tanh": "gelu"}.get(name, name), *operands)


class Winograd(NativeEngine):
    """Computes 3x3 convolutions of stride 1 as F(tile, 3)."""

    def __init__(self, tile: int, **options: Any) -> None:
        super().__init__(**options)
        self._tile = tile
        # For each matrix product in turn, the errors [..., H, W] if it was such a convolution.
        self.errors: list[Array | None] = []

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        exact = super().matmul(a, b, bias, depth_axes)
        # Such windows are a view [N, G, C, 3, 3, H, W] that steps alike in kernel and image.
        steps, fits = b.data.strides, (b.ndim, depth_axes, b.shape[3:5]) == (7, 3, (3, 3))
        if not fits or any(b.shape[i] > 1 and steps[i] != steps[i - 2] for i in (5, 6)):
            self.errors.append(None)
            return exact
        stored, (height, width) = DTYPE_OF[a.format], b.shape[5:]
        padded = as_strided(b.data, (*b.shape[:3], height + 2, width + 2), steps[:5])
        x, weight, y = (data.view(stored).astype("f4") for data in (padded, a.data, bias.data))
        for item in np.ndindex(b.shape[:2]):
            filters = weight[item].reshape(a.shape[-2], -1, 3, 3)
            y[item] += winograd.convolved(x[item], filters, self._tile, stored).reshape(y.shape[2:])
        self.errors.append((y - to_array(exact).astype("f4")).reshape(-1, height, width))
        return self.from_bits(y.view(np.uint32), F32).to(a.format)


class WinogradTape(Tape):
    """Allows each output a few times the largest error that a replay made near it."""

    def __init__(self, errors: Sequence[Array | None], engine: BoundsEngine) -> None:
        super().__init__(engine)
        self._errors = iter(errors)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        y, errors = super().matmul(a, b, bias, depth_axes), next(self._errors)
        if errors is None:
            return y
        near = np.pad(np.abs(errors), [(0, 0), (3, 3), (3, 3)])
        for axis in (1, 2):
            near = reduce(np.maximum, np.moveaxis(sliding_window_view(near, 7, axis), -1, 0))
        return self.plus(y, 4 * near)


class _OnePass:
    """Turns the normalisation recipe's sum, sum and dot into mean(x * x) - mean(x) ** 2."""

    _rows: Tensor | None = None
    clamped = False

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        plain: Any = super().reduce  # type: ignore[misc]
        x, count = self._rows, rows[0].shape[-1]
        if x is None or x.shape != rows[0].shape or name == "max":
            self._rows = rows[0] if name == "sum" else None
            return plain(name, *rows)  # type: ignore[no-any-return]
        if name == "sum":
            return x.constant(0).broadcast_to((*x.shape[:-1], 1))
        self._rows, mean = None, plain("sum", x) / count
        variance: Tensor = plain("dot", x, x) / count - mean * mean
        return (variance.apply("maximum", 0) if self.clamped else variance) * count


class OnePass(_OnePass, NativeEngine):
    pass


class OnePassTape(_OnePass, Tape):
    pass
