"""Products of 8-bit integers, and the fused layers whose weights are quantised."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, cast

import numpy as np

from softfloat.formats import F32
from softfloat.products import matmul
from softfloat.protocol import Array, Number, Tensor
from softfloat.views import broadcast

from ...errors import RefnxError
from ...graph.ir import Node
from ...graph.values import Value
from ..checks import checked_indices, require_shape
from ..elements import stacked
from ..products import conv_window
from ..quantisation_parameters import (
    as_floats,
    per_axis,
    per_line,
    requantised,
    single,
    zero_point,
)
from ..quantised import matmul_integer, qlinear_conv, quantise_dynamically
from ..recurrent import lstm_step, recurrence
from ..registry import Context
from ..traits import Trait
from .attention import attention
from .common import contrib_operator, with_bias
from .normalisation import embed_layer_normalization


def _real(x: Array, scale: Tensor, zero: Array | None) -> Tensor:
    """With one scale and zero point, or one for each index of the last axis."""
    steps = np.subtract(x, per_axis(zero_point(x, zero), x.shape, -1), dtype=np.int16)
    return as_floats(scale.engine, np.asarray(steps)) * per_axis(scale, x.shape, -1).to(F32)


def _gemm_traits(node: Node) -> Trait:
    return Trait.PRODUCT | (Trait.DISCONTINUOUS if any(node.inputs[7:8]) else Trait.NONE)


@contrib_operator("QGemm", _gemm_traits)
def qgemm(
    context: Context,
    a: Array,
    a_scale: Tensor,
    a_zero: Array,
    b: Array,
    b_scale: Tensor,
    b_zero: Array,
    c: Array | None = None,
    y_scale: Tensor | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """t = MatMulInteger + C, and s = a_scale * alpha * b_scale in f32. The result is t * s, or with
    y_scale round(t * (s / y_scale)) + y_zero, saturated."""
    require_shape("A", a, "rows", "columns")
    require_shape("B", b, "rows", "columns")
    if (y_scale is None) != (y_zero is None):
        raise RefnxError("y_scale and y_zero_point go together")
    a, b = a.T if transA else a, b.T if transB else b
    total = matmul_integer(context, a, b, single(a_zero), b_zero)
    if c is not None:
        if c.dtype != total.dtype:
            raise RefnxError(f"C must be int32, not {c.dtype}")
        total = total + broadcast(c, total.shape)
    scale = single(a_scale).to(F32) * alpha * per_axis(b_scale, total.shape, 1).to(F32)
    if y_scale is None or y_zero is None:
        return as_floats(context.engine, total) * scale
    return requantised(total, scale, y_scale.to(F32), y_zero)


@contrib_operator("MatMulIntegerToFloat", Trait.PRODUCT | Trait.SCALES)
def matmul_integer_to_float(
    context: Context,
    a: Array,
    b: Array,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """MatMulInteger * (a_scale * b_scale) + bias."""
    require_shape("A", a, ..., "rows", "columns")
    require_shape("B", b, ..., "rows", "columns")
    total = context.engine.from_integer(
        matmul_integer(context, a, b, a_zero, b_zero), a_scale.format
    )
    scale = per_line(a_scale, a.shape, -1) * per_line(b_scale, b.shape, -2)
    return with_bias(total * scale, bias)


def _matmul_of_dequantised(
    context: Context,
    a: Array,
    b: Array,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """No recipe, but a model of kernels that have no integer product."""

    def real(x: Array, scale: Tensor, zero: Array | None, axis: int) -> Tensor:
        steps = x.astype(np.int32) - per_line(zero_point(x, zero), x.shape, axis)
        return context.engine.from_integer(steps, scale.format) * per_line(scale, x.shape, axis)

    return with_bias(matmul(real(a, a_scale, a_zero, -1), real(b, b_scale, b_zero, -2)), bias)


@contrib_operator("DynamicQuantizeMatMul", Trait.PRODUCT | Trait.SCALES | Trait.DISCONTINUOUS)
def dynamic_quantize_matmul(
    context: Context,
    a: Tensor,
    b: Array,
    b_scale: Tensor,
    b_zero: Array | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """DynamicQuantizeLinear of A, then MatMulIntegerToFloat."""
    steps, scale, zero = quantise_dynamically(a)
    return matmul_integer_to_float(context, steps, b, scale, b_scale, zero, b_zero, bias)


def _dynamic_matmul_of_dequantised(
    context: Context,
    a: Tensor,
    b: Array,
    b_scale: Tensor,
    b_zero: Array | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps, scale, zero = quantise_dynamically(a)
    return _matmul_of_dequantised(context, steps, b, scale, b_scale, zero, b_zero, bias)


# For each of these recipes, its model with sums of floats.
WITH_FLOAT_SUMS: dict[Callable[..., Any], Callable[..., Any]] = {
    matmul_integer_to_float: _matmul_of_dequantised,
    dynamic_quantize_matmul: _dynamic_matmul_of_dequantised,
}


@contrib_operator("QLinearConv", Trait.CONVOLUTION | Trait.DISCONTINUOUS, attributes_of=conv_window)
def qlinear_conv_in_either_layout(
    context: Context,
    x: Array,
    x_scale: Tensor,
    x_zero: Array,
    weight: Array,
    weight_scale: Tensor,
    weight_zero: Array,
    y_scale: Tensor,
    y_zero: Array,
    bias: Array | None = None,
    *,
    channels_last: int = 0,
    **shared: Any,
) -> Array:
    """As ONNX's. `channels_last` applies to x and the result, and not to the weight."""
    require_shape("the input", x, "N", "size", ..., "size")
    rest = (x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias)
    y = qlinear_conv(context, np.moveaxis(x, -1, 1) if channels_last else x, *rest, **shared)
    return np.moveaxis(y, 1, -1) if channels_last else y


@contrib_operator("QAttention", Trait.PRODUCT | Trait.SCALES)
def qattention(
    x: Array,
    weights: Array,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """Attention of the dequantised input and weights."""
    return attention(
        _real(x, single(x_scale), None if x_zero is None else single(x_zero)),
        _real(weights, weight_scale, weight_zero),
        bias,
        mask,
        past,
        num_heads=num_heads,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        past_present_share_buffer=past_present_share_buffer,
        scale=scale,
        unidirectional=unidirectional,
    )


@contrib_operator("QEmbedLayerNormalization", Trait.NORMALISATION, lookups={0: 2, 1: 4})
def qembed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Array,
    position_zero: Array,
    segment_zero: Array | None,
    gamma_zero: Array,
    beta_zero: Array,
    *,
    epsilon: Number = Fraction(1, 10**12),
) -> tuple[Tensor, Array]:
    """EmbedLayerNormalization of the dequantised tables, gamma and beta."""
    require_shape("word_embedding", words, "rows", "width")
    if segments is not None and segment_scale is None:
        raise RefnxError("segment_embedding needs its scale")
    # Only the rows in use are dequantised.
    used, rows = np.unique(checked_indices(ids, len(words), negative=False), return_inverse=True)
    return embed_layer_normalization(
        rows.reshape(ids.shape),
        segment_ids,
        _real(words[used], word_scale, word_zero),
        _real(positions, position_scale, position_zero),
        None if segments is None else _real(segments, cast(Tensor, segment_scale), segment_zero),
        _real(gamma, gamma_scale, gamma_zero),
        _real(beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )[:2]


@contrib_operator(
    "DynamicQuantizeLSTM",
    Trait.PRODUCT | Trait.RECURRENT | Trait.DISCONTINUOUS,
    attributes_of=recurrence,
)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Array,
    r: Array,
    b: Tensor | None,
    lengths: Array | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Array,
    r_scale: Tensor,
    r_zero: Array,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    """LSTM with W and R dequantised and transposed. X as a whole, and h of the whole batch at each
    step, pass through DynamicQuantizeLinear and DequantizeLinear before their products."""

    def on_grid(values: Tensor) -> Tensor:
        return _real(*quantise_dynamically(values))

    def weights(name: str, steps: Array, scale: Tensor, zero: Array) -> Tensor:
        require_shape(name, steps, "directions", "depth", "gates")
        for parameter in (scale, zero):
            if parameter.shape not in (steps.shape[:1], steps.shape[::2]):
                raise RefnxError(f"{name} needs a scale and zero point for each direction or gate")
        if not len(steps):
            raise RefnxError(f"{name} has no direction")
        each = (_real(steps[i], scale[i, ...], zero[i, ...]) for i in range(len(steps)))
        return stacked(list(each), 0).transpose(0, 2, 1)

    def step(cell: Any, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        return lstm_step(cell, projected, on_grid(h), c, input_forget=input_forget)

    inputs = on_grid(x), weights("W", w, w_scale, w_zero), weights("R", r, r_scale, r_zero)
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return recurrence(step, 4, defaults, (*inputs, b, lengths), [h, c], peepholes, **shared)
