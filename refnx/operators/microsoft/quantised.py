"""Float operators between 8-bit tensors, as ONNX Runtime's quantiser writes them.

Each is the DequantizeLinear, float operator and QuantizeLinear that it stands for.
"""

from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Tensor
from softfloat.views import broadcast_shape

from ...errors import RefnxError
from ...graph.limits import require_size
from ...graph.values import Value, dtype_of, to_array
from ..activations import leaky_relu, softmax
from ..checks import checked_axis, require_shape
from ..elements import choose, flattened, joined
from ..pooling import average_pool, global_average_pool, max_pool, pool_windows
from ..quantisation_parameters import as_floats, rounded_steps, single, zero_point
from ..quantised import dequantise, quantise
from ..registry import Context
from ..traits import Trait
from .common import contrib_operator

_AVERAGES = Trait.REDUCTION | Trait.SCALES | Trait.DISCONTINUOUS


def _real(x: Array, scale: Tensor, zero: Array | None) -> Tensor:
    steps = np.asarray(np.subtract(x, single(zero_point(x, zero)), dtype=np.int16))
    return as_floats(scale.engine, steps) * single(scale).to(F32)


def _bytes_like(x: Array, y: Tensor, scale: Tensor, zero: Array | None) -> Array:
    return rounded_steps(y / single(scale).to(F32), single(zero_point(x, zero)))


def _require_alike(first: Array, *others: Array) -> None:
    for x in others:
        if x.dtype != first.dtype:
            raise RefnxError(f"its inputs' types differ: {first.dtype} and {x.dtype}")


def _channels_first(x: Array) -> Array:
    require_shape("the input", x, "N", "size", ..., "C")
    return np.moveaxis(x, -1, 1)


@contrib_operator("QuantizeLinear", Trait.QUANTISATION | Trait.DISCONTINUOUS, widen=False)
def quantise_any_width(
    context: Context, x: Tensor, scale: Tensor, zero: Array | None = None, *, axis: int = 1
) -> Value:
    """As ONNX's. It gives 4 and 16 bits in opsets that lack them."""
    return quantise(context, x, scale, zero, axis=axis)


@contrib_operator("DequantizeLinear", Trait.QUANTISATION, widen=False)
def dequantise_any_width(
    context: Context, x: Array, scale: Tensor, zero: Array | None = None, *, axis: int = 1
) -> Value:
    """As ONNX's."""
    return dequantise(context, x, scale, zero, axis=axis)


@contrib_operator("QLinearAdd", Trait.DISCONTINUOUS)
def qlinear_add(
    a: Array,
    a_scale: Tensor,
    a_zero: Array | None,
    b: Array,
    b_scale: Tensor,
    b_zero: Array | None,
    y_scale: Tensor,
    y_zero: Array | None = None,
) -> Array:
    """DequantizeLinear of each input, Add, and QuantizeLinear, all in f32."""
    _require_alike(a, b)
    require_size(broadcast_shape(a.shape, b.shape))
    return _bytes_like(a, _real(a, a_scale, a_zero) + _real(b, b_scale, b_zero), y_scale, y_zero)


@contrib_operator("QLinearMul", Trait.DISCONTINUOUS)
def qlinear_mul(
    a: Array,
    a_scale: Tensor,
    a_zero: Array | None,
    b: Array,
    b_scale: Tensor,
    b_zero: Array | None,
    y_scale: Tensor,
    y_zero: Array | None = None,
) -> Array:
    """As QLinearAdd, with Mul."""
    _require_alike(a, b)
    require_size(broadcast_shape(a.shape, b.shape))
    return _bytes_like(a, _real(a, a_scale, a_zero) * _real(b, b_scale, b_zero), y_scale, y_zero)


@contrib_operator("QLinearSigmoid", Trait.DISCONTINUOUS)
def qlinear_sigmoid(
    x: Array, x_scale: Tensor, x_zero: Array | None, y_scale: Tensor, y_zero: Array | None = None
) -> Array:
    """As QLinearAdd, with Sigmoid."""
    return _bytes_like(x, _real(x, x_scale, x_zero).apply("sigmoid"), y_scale, y_zero)


@contrib_operator("QLinearLeakyRelu", Trait.DISCONTINUOUS, attributes_of=leaky_relu)
def qlinear_leaky_relu(
    x: Array,
    x_scale: Tensor,
    x_zero: Array | None,
    y_scale: Tensor,
    y_zero: Array | None = None,
    **shared: Any,
) -> Array:
    """As QLinearAdd, with LeakyRelu."""
    return _bytes_like(x, leaky_relu(_real(x, x_scale, x_zero), **shared), y_scale, y_zero)


@contrib_operator("QLinearSoftmax", Trait.REDUCTION | Trait.DISCONTINUOUS)
def qlinear_softmax(
    x: Array,
    x_scale: Tensor,
    x_zero: Array | None,
    y_scale: Tensor,
    y_zero: Array,
    *,
    opset: int,
    axis: int = -1,
) -> Array:
    """As QLinearAdd, with the Softmax of `opset`."""
    real = _real(x, x_scale, x_zero)
    if opset >= 13:
        return _bytes_like(x, softmax(real, axis=axis), y_scale, y_zero)
    y = softmax(flattened(real, checked_axis(axis, x.ndim))).reshape(*x.shape)
    return _bytes_like(x, y, y_scale, y_zero)


@contrib_operator("QLinearWhere", Trait.DISCONTINUOUS)
def qlinear_where(
    condition: Array,
    yes: Array,
    yes_scale: Tensor,
    yes_zero: Array,
    no: Array,
    no_scale: Tensor,
    no_zero: Array,
    y_scale: Tensor,
    y_zero: Array,
) -> Array:
    """As QLinearAdd, with Where."""
    if condition.dtype != bool:
        raise RefnxError(f"the condition cannot be {condition.dtype}")
    _require_alike(yes, no)
    require_size(broadcast_shape(condition.shape, yes.shape, no.shape))
    y = choose(condition, _real(yes, yes_scale, yes_zero), _real(no, no_scale, no_zero))
    return _bytes_like(yes, y, y_scale, y_zero)


@contrib_operator("QLinearConcat", Trait.DISCONTINUOUS)
def qlinear_concat(y_scale: Tensor, y_zero: Array, *parts: Value, axis: int) -> Array:
    """As QLinearAdd, with Concat."""
    if not parts or len(parts) % 3:
        raise RefnxError("each tensor needs a scale and a zero point after it")
    reals = []
    for x, scale, zero in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if isinstance(x, Tensor) or isinstance(zero, Tensor) or not isinstance(scale, Tensor):
            types = ", ".join(str(dtype_of(part)) for part in (x, scale, zero))
            raise RefnxError(f"expected bytes, a scale and a zero point, got {types}")
        _require_alike(y_zero, x)
        reals.append(_real(x, scale, zero))
    return _bytes_like(y_zero, joined(reals, checked_axis(axis, reals[0].ndim)), y_scale, y_zero)


@contrib_operator("QLinearGlobalAveragePool", _AVERAGES)
def qlinear_global_average_pool(
    x: Array,
    x_scale: Tensor,
    x_zero: Array,
    y_scale: Tensor,
    y_zero: Array,
    *,
    channels_last: int = 0,
) -> Array:
    """As QLinearAdd, with GlobalAveragePool."""
    require_shape("the input", x, "N", "size", ..., "size")
    real = _real(_channels_first(x) if channels_last else x, x_scale, x_zero)
    y = _bytes_like(x, global_average_pool(real), y_scale, y_zero)
    return np.moveaxis(y, 1, -1) if channels_last else y


@contrib_operator("QLinearAveragePool", _AVERAGES, attributes_of=pool_windows)
def qlinear_average_pool(
    x: Array,
    x_scale: Tensor,
    x_zero: Array | None,
    y_scale: Tensor,
    y_zero: Array | None = None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **shared: Any,
) -> Array:
    """As QLinearAdd, with AveragePool."""
    real = _real(_channels_first(x) if channels_last else x, x_scale, x_zero)
    pooled = average_pool(real, count_include_pad=count_include_pad, **shared)
    y = _bytes_like(x, pooled, y_scale, y_zero)
    return np.moveaxis(y, 1, -1) if channels_last else y


@contrib_operator("NhwcMaxPool", attributes_of=pool_windows)
def nhwc_max_pool(context: Context, x: Array, **shared: Any) -> Array:
    """MaxPool, with the channels last."""
    return np.moveaxis(to_array(max_pool(context, _channels_first(x), **shared)[0]), 1, -1)
