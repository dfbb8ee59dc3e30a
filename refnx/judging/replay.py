"""Computing as a KernelModel says: what such a kernel would give."""

from collections.abc import Callable
from dataclasses import replace
from math import pi, sqrt

import numpy as np

from softfloat.block_weights import BlockWeights, by_columns
from softfloat.formats import F16, F32, TF32, Format
from softfloat.protocol import Array, Engine, Tensor
from softfloat.rounding import Rounding
from softfloat.tensor_cores import TensorCore

from ..engines.native import NativeEngine
from ..execution.executor import Inputs, Step, Values
from ..graph.values import DTYPE_OF, to_array, to_value
from ..operators.registry import Scope
from .bounds import winograd
from .bounds.int8_blocks import on_int8_grids
from .kernel_model import KernelModel, Order
from .region import Region
from .stepped_formulas import FORMULAS
from .summation_tree import SummationTree


def replay(model: KernelModel, region: Region) -> Array:
    return ReplayEngine(model, region.threads).run(region)


class ReplayEngine(NativeEngine):
    def __init__(self, model: KernelModel, threads: int | None = None) -> None:
        self.model, self.rounded_coordinates = model, model.rounded_coordinates
        self.scales_first = model.operands != F32
        self._in_order = model.order in (Order.SEQUENTIAL, Order.CHANNELS_LAST)
        arithmetic: str | TensorCore = "stepwise" if self._in_order else "exact"
        if isinstance(model.order, TensorCore):
            operands = None if model.operands == F32 else model.operands
            arithmetic = replace(
                model.order, operands=operands, accumulator=model.accumulator or F32
            )
        super().__init__(arithmetic, threads=threads)
        self._narrow_sums = self._in_order and model.accumulator not in (None, F32)
        self._reduce = with_variance(model, self._summed)
        # Whether a narrow accumulator has overflowed.
        self.overflowed = False
        # For each matrix product in turn, its errors [..., H, W] if Winograd computed it.
        self.winograd_errors: list[Array | None] = []

    def run(self, region: Region) -> Array:
        """Where the model cannot run the region, the reference's result, which explains nothing."""
        model = self.model

        def store(name: str, x: Tensor) -> Tensor:
            if model.int8_weights and name in region.weights:
                return _on_int8_grid(x, *model.int8_weights)
            format = model.result if name == region.target else model.storage
            flush = model.flush_inputs if name in region.inputs else model.flush_results
            x = rounded(x, format) if format and format != F32 else x
            return _flushed(x) if flush else x

        result = region.attempt(self, store, self.compute)
        return region.expected if result is None else to_array(result)

    def compute(self, step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
        return step.run(engine, inputs, scope)

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        x = super().from_bits(bits, format)
        return x if self._held_as(format) == format else super().convert(x, F32)

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return super().from_integer(values, self._held_as(format))

    def convert(self, x: Tensor, format: Format) -> Tensor:
        format, rounding = self._held_as(format), self.model.rounding
        if (
            x.format == F32
            and format.precision < F32.precision
            and rounding != Rounding.NEAREST_EVEN
        ):
            x = _shortened(x, format, rounding)
        return x if format == x.format else super().convert(x, format)

    def held_as(self, x: Tensor, format: Format) -> Tensor:
        return rounded(x, format) if self.model.rounds_where_it_may else x

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        if name == "round" and self.model.rounding != Rounding.NEAREST_EVEN:
            exact = to_array(operands[0]).astype(np.float64)
            half = 0.5 * (self.model.rounding == Rounding.NEAREST_AWAY)
            return with_values(operands[0], np.trunc(exact + np.copysign(half, exact)))
        if self.model.other_gelu:
            if name == "erf":
                # GELU spelled out takes erf of x / sqrt(2).
                x = operands[0] * sqrt(2)
                return ((x + x * x * x * 0.044715) * sqrt(2 / pi)).apply("tanh")
            name = {"gelu": "gelu_tanh", "gelu_tanh": "gelu"}.get(name, name)
        if self.model.steps != F32 and name in FORMULAS:
            x, steps, rounding = operands[0], self.model.steps, self.model.constant_rounding
            return FORMULAS[name](x, lambda value: rounded(x.constant(value), steps, rounding))
        result = super().apply(name, *operands)
        return result if self.model.steps == F32 else rounded(result, self.model.steps)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        return self._reduce(name, *rows)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        model, format = self.model, a.format
        if model.operands != F32:
            a, b = (rounded(x, model.operands, model.operand_rounding) for x in (a, b))
        if model.dropped_term is not None:
            a = self.from_bits(a.data * (np.arange(a.shape[-1]) != model.dropped_term), format)
        if isinstance(model.order, SummationTree):
            return model.order.matmul(a, b, bias, model.accumulator or format)
        if model.winograd:
            return self._by_winograd(a, b, bias, depth_axes)
        if model.order == Order.CHANNELS_LAST and depth_axes > 1:
            channel = a.ndim - 2
            depth = b.shape[channel : channel + depth_axes]
            order = np.moveaxis(np.arange(a.shape[-1]).reshape(depth), 0, -1).ravel()
            a = a.move(lambda data: data[..., order])
            b = b.move(lambda data: np.moveaxis(data, channel, channel + depth_axes - 1))
        if self._in_order and model.accumulator and format.precision <= F32.precision:
            a, b, bias = (x.to(model.accumulator) for x in (a, b, bias))
        elif model.rounding != Rounding.NEAREST_EVEN and format.precision < F32.precision:
            a, b, bias = (x.to(F32) for x in (a, b, bias))
        result = super().matmul(a, b, bias, depth_axes).to(format)
        self.overflowed |= self._narrow_sums and bool(np.isinf(to_array(result)).any())
        return result

    def as_read(self, weights: BlockWeights) -> BlockWeights:
        return self.model.misreads(weights) if self.model.misreads else weights

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        model = self.model
        if model.int8_activations is not None and weights.int8_block:
            wide, block = a.to(F32), model.int8_activations or weights.int8_block
            steps = with_values(wide, on_int8_grids(to_array(wide), block))
            return super().block_matmul(steps, weights, bias.to(F32)).to(a.format)
        plain = replace(model, misreads=None, int8_activations=None) == KernelModel()
        return (super().block_matmul if plain else by_columns)(a, weights, bias)

    def running_sum(self, rows: Tensor) -> Tensor | None:
        """Along the last axis, or None for the recipe's own order."""
        if not self._narrow_sums or not self.model.accumulator:
            return None
        terms = to_array(rows.to(self.model.accumulator))
        return with_values(rows, np.add.accumulate(terms, -1, terms.dtype))

    def integer_matmul(self, a: Array, a_zeros: Array, b: Array, b_zeros: Array) -> Array:
        total = super().integer_matmul(a, a_zeros, b, b_zeros)
        if self.model.saturated_pairs:
            # The instruction multiplies the bytes as they are stored, before any zero point.
            left, right = a.astype(np.int32), b.astype(np.int32)
            for k in range(0, a.shape[-1] - 1, 2):
                pairs = left[..., k : k + 2] @ right[:, k : k + 2]
                total += pairs.clip(-(2**15), 2**15 - 1) - pairs
        return total

    def _held_as(self, format: Format) -> Format:
        return F32 if self.model.storage == F32 and format.precision < F32.precision else format

    def _summed(self, name: str, *rows: Tensor) -> Tensor:
        if not self._narrow_sums or name == "max" or not rows[0].size:
            return super().reduce(name, *rows)
        terms = rows[0] if name == "sum" else rows[0] * rows[1]
        terms = terms.reshape(-1, terms.shape[-1])
        if self.model.rounding != Rounding.NEAREST_EVEN and self.model.accumulator:
            total = terms[:, :1]
            for index in range(1, terms.shape[1]):
                total = total + terms[:, index : index + 1]
                total = rounded(total, self.model.accumulator, self.model.rounding)
            return total.reshape(*rows[0].shape[:-1], 1)
        if (threads := self.model.threads) > 1 and self.model.accumulator:
            lanes = np.pad(
                to_array(terms.to(self.model.accumulator)), [(0, 0), (0, -terms.shape[1] % threads)]
            )
            lanes = np.add.accumulate(lanes.reshape(len(lanes), -1, threads), 1, lanes.dtype)[:, -1]
            while lanes.shape[1] > 1:
                lanes = np.add(*np.split(lanes, 2, 1))
            return with_values(terms, lanes).reshape(*rows[0].shape[:-1], 1)
        ones = terms.constant(1).broadcast_to((terms.shape[1], 1))
        zeros = terms.constant(0).broadcast_to((terms.shape[0], 1))
        return self.matmul(terms, ones, zeros, 1).reshape(*rows[0].shape[:-1], 1)

    def _by_winograd(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        exact, padded = super().matmul(a, b, bias, depth_axes), winograd.image_of(b, depth_axes)
        if padded is None:
            self.winograd_errors.append(None)
            return exact
        stored = DTYPE_OF[a.format]
        x, weight, y = (data.view(stored).astype("f4") for data in (padded, a.data, bias.data))
        for item in np.ndindex(b.shape[:2]):
            filters = weight[item].reshape(a.shape[-2], -1, 3, 3)
            image = winograd.convolved(x[item], filters, self.model.winograd, stored)
            y[item] += image.reshape(y.shape[2:])
        self.winograd_errors.append((y - to_array(exact).astype("f4")).reshape(-1, *b.shape[5:]))
        return self.from_bits(y.view(np.uint32), F32).to(a.format)


def with_variance(model: KernelModel, reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An engine's `reduce`, changed so that normalisations take the variance as the model does.

    Neither one pass nor a kernel with narrow steps corrects its mean.
    """
    corrects = model.variance == "two-pass" and model.steps == F32
    return reduce if corrects else with_uncorrected_mean(model, reduce)


def with_uncorrected_mean(
    model: KernelModel, reduce: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """The normalisation recipe calls sum, sum and dot on rows of one shape. The second sum is the
    one that corrects the mean."""
    seen: list[Tensor] = []

    def changed(name: str, *rows: Tensor) -> Tensor:
        if not seen or seen[0].shape != rows[0].shape or name == "max":
            seen[:] = rows if name == "sum" else []
            return reduce(name, *rows)
        if name == "sum":
            return seen[0].constant(0).broadcast_to((*seen[0].shape[:-1], 1))
        x, count = seen.pop(), rows[0].shape[-1]
        if model.variance == "two-pass":
            return reduce(name, *rows)
        mean = reduce("sum", x) / count
        variance = reduce("dot", x, x) / count - mean * mean
        return (variance.apply("maximum", 0) if model.variance == "clamped" else variance) * count

    return changed


def rounded(x: Tensor, format: Format, rounding: Rounding = Rounding.NEAREST_EVEN) -> Tensor:
    """`x` in its own type, with the precision of `format`. Only f32 follows `rounding`."""
    if format.precision >= x.format.precision:
        return x
    if x.format == F32 and (format == TF32 or rounding != Rounding.NEAREST_EVEN):
        x = _shortened(x, format, rounding)
    return x if format == TF32 and x.format == F32 else x.to(format).to(x.format)


def rounded_array(array: Array, format: Format) -> Array:
    x = to_value(NativeEngine(), np.asarray(array))
    assert isinstance(x, Tensor)
    return to_array(rounded(x, format))


def _shortened(x: Tensor, format: Format, rounding: Rounding) -> Tensor:
    """An f32 tensor on the grid of `format`, with its own largest values."""
    unit, bits = np.uint32(1 << F32.precision - format.precision), x.data
    increment = {
        Rounding.TOWARD_ZERO: 0,
        Rounding.NEAREST_AWAY: unit // 2,
        Rounding.NEAREST_EVEN: unit // 2 - 1 + (bits & unit > 0),
    }[rounding]
    shortened = (bits + increment).astype(np.uint32) & ~(unit - 1)
    if format == F16:
        # Its subnormals have fewer bits still.
        steps = bits.view(np.float32).astype(np.float64) * 2**24
        nudge = 0.5 * (rounding == Rounding.NEAREST_AWAY)
        even = rounding == Rounding.NEAREST_EVEN
        whole = np.rint(steps) if even else np.trunc(steps + np.copysign(nudge, steps))
        tiny = np.asarray(whole / 2**24, np.float32).view(np.uint32)
        shortened = np.where(np.abs(steps) < 2**10, tiny, shortened)
    return x.engine.from_bits(np.where(x.compare("equal", x), shortened, bits), F32)


def with_values(x: Tensor, values: Array) -> Tensor:
    return x.engine.from_bits(
        np.asarray(values).astype(DTYPE_OF[x.format]).view(x.format.storage), x.format
    )


def _on_int8_grid(x: Tensor, kept: int | None, symmetric: bool) -> Tensor:
    w = to_array(x).astype(np.float32)
    axes = tuple(axis for axis in range(w.ndim) if kept is None or axis != kept % w.ndim)
    low, high = w.min(axes, keepdims=True, initial=0), w.max(axes, keepdims=True, initial=0)
    step = np.maximum(high, -low) / 127 if symmetric else (high - low) / 255
    return with_values(x, np.where(step, np.rint(w / step) * step, 0))


def _flushed(x: Tensor) -> Tensor:
    sign = x.format.storage.type(1 << x.format.width - 1)
    return x.engine.from_bits(np.where(x.data & x.format.infinity, x.data, x.data & sign), x.format)
