"""Random operators. They draw from the run's seed and their output's name."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import FORMAT_OF, Value
from ..storage import seeded
from ..storage.onnx_tensors import dtype_of_code
from .casts import converted, result_type
from .checks import checked_shape, reshaped, scalar
from .cumulative import prefix_scan
from .elements import choose, sort_keys
from .registry import Context, operator
from .traits import Trait

_PI = Fraction(0x3243F6A8885A308D3, 1 << 64)
_Sampler = Callable[..., Tensor]


def _bits(context: Context, shape: Sequence[int], count: int) -> Array:
    require_size(checked_shape(shape))
    name = context.node.outputs[0] + context.scope.path
    return seeded.top_bits(context.scope.seed, name, tuple(shape), count)


def _unit_interval(context: Context, integers: Array) -> Tensor:
    return context.engine.from_integer(integers, F32) * Fraction(1, 1 << 24)


def _uniform(context: Context, shape: Sequence[int]) -> Tensor:
    return _unit_interval(context, _bits(context, shape, 24))


def _as_float(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if dtype not in FORMAT_OF:
        raise RefnxError(f"it cannot give {dtype}")
    return x.to(FORMAT_OF[dtype])


def _distribution(name: str) -> Callable[[_Sampler], _Sampler]:
    """Register both forms of an operator: with the shape as an attribute, and like an input."""

    def register(draw: _Sampler) -> _Sampler:
        def of_shape(context: Context, *, shape: list[int], dtype: int = 1, **rest: Any) -> Tensor:
            return _as_float(draw(context, shape, **rest), dtype_of_code(dtype))

        def like(context: Context, x: Value, *, dtype: int | None = None, **rest: Any) -> Tensor:
            return _as_float(draw(context, x.shape, **rest), result_type(x, dtype))

        of_shape.__doc__, like.__doc__ = draw.__doc__, f"As {name}."
        operator(name, Trait.RANDOM, attributes_of=draw)(of_shape)
        operator(f"{name}Like", Trait.RANDOM, widen=False, attributes_of=draw)(like)
        return draw

    return register


@_distribution("RandomUniform")
def random_uniform(
    context: Context, shape: list[int], *, high: float = 1.0, low: float = 0.0, seed: float = 0.0
) -> Tensor:
    """u * (high - low) + low, in f32."""
    u = _uniform(context, shape)
    return u * (u.constant(high) - low) + low


@_distribution("RandomNormal")
def random_normal(
    context: Context, shape: list[int], *, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Tensor:
    """sqrt(log(u + 2^-24) * -2) * cos(v * 2π) * scale + mean, in f32."""
    bits = _bits(context, shape, 48)
    radius = (_unit_interval(context, np.asarray((bits >> 24) + 1)).apply("log") * -2).apply("sqrt")
    angle = _unit_interval(context, np.asarray(bits & 0xFFFFFF)) * (2 * _PI)
    return radius * angle.apply("cos") * scale + mean


@operator("Bernoulli", Trait.RANDOM | Trait.DISCONTINUOUS, since=15, widen=False)
def bernoulli(context: Context, p: Tensor, *, dtype: int | None = None, seed: float = 0.0) -> Value:
    """u < p, in f32."""
    hits = _uniform(context, p.shape).compare("less", p.to(F32))
    return converted(context.engine, np.asarray(hits), result_type(p, dtype))


@operator("Multinomial", Trait.RANDOM | Trait.DISCONTINUOUS)
def multinomial(
    context: Context, logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0
) -> Value:
    """The first class at which the CumSum of exp(x - max(x)) exceeds u times its last value."""
    if logits.ndim != 2 or not logits.shape[1]:
        raise RefnxError(f"expected [batch, classes], got {list(logits.shape)}")
    totals = prefix_scan((logits - logits.max()).apply("exp"), Tensor.__add__)
    u = _uniform(context, (logits.shape[0], sample_size))
    thresholds = u.to(totals.format) * totals[:, -1:]
    # Prefix sums that round separately need not ascend, and a binary search needs them to.
    rows = zip(np.maximum.accumulate(sort_keys(totals), -1), sort_keys(thresholds), strict=True)
    found = np.array([row.searchsorted(threshold, "right") for row, threshold in rows], np.int64)
    classes = np.minimum(found.reshape(thresholds.shape), logits.shape[1] - 1)
    return converted(context.engine, classes, dtype_of_code(dtype))


def _dropout_traits(node: Node) -> Trait:
    """Without its third input it cannot be in training."""
    return Trait.RANDOM if any(node.inputs[2:]) else Trait.MOVES_DATA


@operator("Dropout", _dropout_traits, since=12, widen=False)
def dropout(
    context: Context,
    x: Tensor,
    ratio: Tensor | None = None,
    training: Array | None = None,
    *,
    seed: int = 0,
) -> tuple[Tensor, Array]:
    """The input. In training, x / (1 - ratio) where u >= ratio, and +0 elsewhere."""
    if training is None or not scalar(training):
        return x, np.broadcast_to(True, x.shape)
    wide = widened(x)
    ratio = wide.constant(0.5) if ratio is None else reshaped("ratio", ratio).to(wide.format)
    if ratio.compare("less", 0) or not ratio.compare("less", 1):
        raise RefnxError("ratio must be at least 0 and below 1")
    kept = ratio.compare("less_equal", _uniform(context, x.shape).to(wide.format))
    return choose(kept, wide / (ratio.constant(1) - ratio), 0).to(x.format), kept


@operator("Dropout", Trait.MOVES_DATA, since=10)
def dropout_for_inference(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Array]:
    """The input."""
    return x, np.broadcast_to(True, x.shape)


@operator("Dropout", Trait.MOVES_DATA, since=7)
def dropout_with_float_mask(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    """The input."""
    return x, x.constant(1).broadcast_to(x.shape)
