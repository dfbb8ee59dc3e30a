"""An engine that carries error bounds beside true values, so that every recipe has its bound."""

from typing import Any

import numpy as np

import softfloat
from softfloat.block_weights import BlockWeights, by_columns
from softfloat.formats import F32, F64, Format
from softfloat.protocol import Array, Tensor

from ...graph.values import DTYPE_OF
from ..kernel_model import KernelModel, Order
from . import arithmetic, functions, sums, winograd
from .bounded import Bounded, chosen, finite_size, fits
from .fp8_sums import with_fp8_sums
from .int8_blocks import steps_of
from .precision import Precision, precision_of, spacing

ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}


class BoundsEngine:
    """See `softfloat.protocol.Engine`. A tensor's data are the records of `Bounded`.

    Call it with NumPy's floating-point warnings off.
    """

    def __init__(self, model: KernelModel, *, rescaled: bool) -> None:
        self.model, self.rescaled = model, rescaled
        self.rounded_coordinates = model.rounded_coordinates
        # Scaled factors have more digits than their codes, and so lose more in a sum.
        self.scales_first = True
        # The largest share of a step's comparisons or integers that could come out otherwise.
        self.undecided = 0.0
        # If set, the nth decision that has close calls takes them all up or down, by its nth bit.
        self.branch: int | None = None
        self.close_calls = 0
        # Whether bit patterns that are in doubt were read, as for sorting.
        self.ranked_close = False

    def precision(self, format: Format) -> Precision:
        return precision_of(format, self.model.flush_results)

    def steps(self, format: Format) -> Precision:
        """The precision of a step whose recipe computes in `format`."""
        return self.precision(format if format == F64 else self.model.steps)

    def sums(self, format: Format) -> Precision:
        return self.precision(format if format == F64 else self.model.accumulator or format)

    def factors(self, format: Format) -> Precision:
        return self.precision(self.model.operands if format == F32 else format)

    def tensor(self, x: Bounded, format: Format) -> Tensor:
        return Tensor(self, format, x.records())

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        with np.errstate(invalid="ignore"):
            x = Bounded(bits.astype(format.storage).view(DTYPE_OF[format]).astype(float))
        if self.model.flush_inputs:
            size = finite_size(x.value)
            x = x.plus(size * (size < self.precision(format).smallest_normal))
        return self.tensor(x, format)

    def to_bits(self, x: Tensor) -> Array:
        parts = Bounded.of(x.data)
        direction: Any = self._direction(parts.worst > 0)
        self.ranked_close |= bool(direction)
        if direction and self.branch and self.branch > 1:
            direction = np.random.default_rng(self.branch).choice([-1, 1], x.shape)
        # The whole of a bound, since half a ULP would round back to the same pattern.
        shift = direction * 1.01 * finite_size(parts.likely)
        doubles = softfloat.to_bits(np.where(shift, parts.value + shift, parts.value))
        return softfloat.convert(doubles, to=x.format, format=F64).astype(x.format.storage)

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        format, precision = operands[0].format, self.steps(operands[0].format)
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        parts = [_operand(x.broadcast_to(shape)) for x in operands]
        if name in ROUNDINGS and self.branch is not None:
            result = self._rounded_to_whole(ROUNDINGS[name], parts[0])
        elif name in arithmetic.RULES:
            result = arithmetic.RULES[name](*parts, precision)
        else:
            result = functions.apply(name, parts, precision, self.model.absolute_functions)
        exact = name in ("neg", "absolute")
        return self.tensor(result, format) if exact else self._stored(result, precision, format)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        x, y = Bounded.of(a.data), Bounded.of(b.data)
        slack = x.likely + y.likely
        close = (slack > 0) & (np.abs(x.value - y.value) <= slack) & (a.data is not b.data)
        result, direction = getattr(np, name)(x.value, y.value), self._direction(close)
        return np.asarray(np.where(close, direction > 0, result) if direction else result)

    def convert(self, x: Tensor, format: Format) -> Tensor:
        parts = Bounded.of(x.data)
        if format.precision < x.format.precision or format.bias < x.format.bias:
            parts = parts.stored(self.precision(format))
        return self.tensor(parts, format)

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return self.tensor(Bounded(values.astype(float)).stored(self.precision(format)), format)

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        parts = Bounded.of(x.data)
        low, middle, high = (
            softfloat.to_integer(softfloat.to_bits(parts.value + shift), dtype=dtype, format=F64)
            for shift in (-parts.likely, 0.0, parts.likely)
        )
        return (middle, high, low)[self._direction(low != high)]

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        format, parts = rows[0].format, [_operand(x) for x in rows]
        precision = self.sums(format)
        if name == "max":
            return self.tensor(sums.row_maximum(parts[0]), format)
        terms = parts[0] if name == "sum" else arithmetic.mul(parts[0], parts[1], precision)
        return self._stored(sums.row_sum(terms, precision, self.rescaled), precision, format)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        precision, usual = self.sums(a.format), self.model.order != Order.ANY
        batch, depth = a.shape[:-2], a.shape[-1]
        left = self._factor(a, len(batch), a.shape[-2:])
        right = self._factor(b, len(batch), (depth, bias.shape[-1]))
        addend = Bounded.of(bias.data)
        result = sums.matmul(left, right, addend, precision, self.rescaled, usual)
        if self.model.fp8_sums is not None:
            result = with_fp8_sums(result, left.value, right.value, self.model.fp8_sums)
        image = winograd.image_of(b, depth_axes) if self.model.winograd else None
        if image is not None:
            records = result.records()
            for item in winograd.batches(image, self.model.winograd):
                x, weight = image[item], a.data[item][0].reshape(a.shape[-2], -1, 3, 3)
                direct, pixels, filters = map(Bounded.of, (records[item], x, weight))
                records[item] = winograd.with_added_error(
                    direct, pixels, filters, self.model.winograd, precision, self.factors(a.format)
                ).records()
            result = Bounded.of(records)
        held = self.model.unbiased if self.model.steps == F32 else self.model.steps
        if held != F32 and a.format != F64:
            unbiased = finite_size(result.value - addend.value) * (addend.value != 0)
            result = result.plus(self.precision(held).unit * unbiased)
        return self._stored(result, precision, a.format)

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        if self.model.int8_activations is not None and weights.int8_block:
            parts = Bounded.of(a.data)
            sizes = finite_size(parts.value) + parts.likely
            steps = steps_of(sizes, self.model.int8_activations or weights.int8_block)
            error = np.minimum(steps / 2, sizes)
            noise = np.hypot(parts.noise, np.minimum(steps / np.sqrt(12), sizes))
            a = self.tensor(parts._replace(worst=parts.worst + error, noise=noise), a.format)
        return by_columns(a, weights, bias)

    def held_as(self, x: Tensor, format: Format) -> Tensor:
        """For a kernel that may have read `x` rounded to `format`, or unrounded if that's wider."""
        parts, precision = Bounded.of(x.data), self.precision(format)
        size = finite_size(parts.value)
        error = precision.unit * size + precision.floor
        if format.precision > x.format.precision:
            # An infinity may have been finite in the wider type.
            error = np.where(np.isinf(parts.value), np.inf, spacing(size, x.format) / 2)
        noise = np.hypot(parts.noise, error / np.sqrt(3))
        return self.tensor(parts._replace(worst=parts.worst + error, noise=noise), x.format)

    def with_coordinate_error(self, weights: Tensor, taps: Array) -> Tensor:
        """A filter's weights. Their slope is at most 1.5, and a coordinate has three roundings."""
        error = (
            4.5 * self.steps(weights.format).unit * (np.abs(taps) + 1) * self.rounded_coordinates
        )
        return self.tensor(Bounded.of(weights.data).plus(error), weights.format)

    def tie_order(self, order: Array) -> Array:
        """In which a sort that is not stable meets equal values. Each is a close call."""
        self.undecided, self.ranked_close = 1.0, True
        return order[::-1] if self.branch else order

    def _direction(self, close: Any) -> int:
        """Which way a decision's close calls go: 1 up, -1 down, or 0 as the true values do."""
        self.undecided = max(self.undecided, np.count_nonzero(close) / max(np.size(close), 1))
        if self.branch is None or not np.any(close):
            return 0
        self.close_calls += 1
        return 1 if self.branch >> (self.close_calls - 1) % 4 & 1 else -1

    def _rounded_to_whole(self, function: Any, x: Bounded) -> Bounded:
        low, high = (function(x.value + shift) for shift in (-x.likely, x.likely))
        value = (function(x.value), high, low)[self._direction(low < high)]
        # Past the neighbouring value, there are more outcomes than two.
        far = (x.likely > 0) & ~(high - low <= 1)
        return chosen(far, Bounded(function(x.value)).plus(x.likely + 1), Bounded(value))

    def _factor(self, x: Tensor, batch_axes: int, matrix: tuple[int, ...]) -> Bounded:
        """One that is broadcast along the batch is read once."""
        once = tuple(slice(None if stride else 1) for stride in x.data.strides[:batch_axes])
        parts = Bounded.of(x.data[once])
        shape = (*parts.value.shape[:batch_axes], *matrix)
        fields = parts[:4] if parts.worst.any() else parts[:1]
        factor = Bounded(*(np.ascontiguousarray(field).reshape(shape) for field in fields))
        precision = self.factors(x.format)
        if precision.format == x.format:
            return factor
        # Tensor cores cut their operands toward zero, which can lose two units.
        kept = (factor.worst == 0) & fits(factor.value, precision)
        return factor if kept.all() else chosen(kept, factor, factor.rounded(precision, 2))

    def _stored(self, result: Bounded, working: Precision, format: Format) -> Tensor:
        """A result in the working precision, as `format` holds it."""
        if working.format != format != F32:
            result = result.stored(self.precision(format))
        return self.tensor(result, format)


def _operand(x: Tensor) -> Bounded:
    parts = Bounded.of(x.data)
    return parts.shared() if repeats(x) else parts


def repeats(x: Tensor) -> bool:
    """Whether it is a broadcast view."""
    return any(n > 1 and not s for n, s in zip(x.shape, x.data.strides, strict=True))
