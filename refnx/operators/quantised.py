"""Linear quantisation, and products of 8-bit integers."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np

from softfloat.formats import F32
from softfloat.integer_products import integer_matmul
from softfloat.products import check_conv
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import DTYPES, FORMAT_OF, PACKED_BITS, Value, dtype_of
from ..storage.onnx_tensors import dtype_of_code
from .casts import converted, decoded
from .elements import choose
from .products import conv_window, require_product
from .quantisation_parameters import (
    BYTES,
    as_floats,
    per_axis,
    per_line,
    requantised,
    rounded_steps,
    single,
    zero_point,
)
from .registry import Context, operator
from .traits import Trait
from .windows import require_window


@operator("QuantizeLinear", Trait.QUANTISATION | Trait.DISCONTINUOUS, since=10, widen=False)
def quantise(
    context: Context,
    x: Value,
    scale: Value,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """q = x / scale, in the type of `precision`, else of the scale, else f32. An integer result is
    round(q) + zero, saturated, and 0 for NaN. A float result is the Cast of q + zero."""
    engine = context.engine
    target = BYTES[0] if zero is None else zero.dtype
    if output_dtype:
        target = dtype_of_code(output_dtype)
        if zero is not None and zero.dtype != target:
            raise RefnxError(f"output_dtype is {target}, but the zero point is {zero.dtype}")
    if target not in PACKED_BITS and (target.kind not in "iu" or target.itemsize > 2):
        raise RefnxError(f"cannot quantise to {target}")
    work = dtype_of_code(precision) if precision else dtype_of(scale)
    format = FORMAT_OF.get(work, F32)
    a, b = (widened(as_floats(engine, v, DTYPES[format.name])) for v in (x, scale))
    quotient = widened((a / per_axis(b, x.shape, axis, block_size)).to(format))
    offset = None if zero is None else per_axis(zero, x.shape, axis, block_size)
    if "int" in target.name:
        return rounded_steps(quotient, np.zeros((), target) if offset is None else offset)
    if offset is not None:
        quotient = quotient + as_floats(engine, offset).to(quotient.format)
    return converted(engine, quotient, target, saturate)


@operator("DequantizeLinear", Trait.QUANTISATION, since=10, widen=False)
def dequantise(
    context: Context,
    x: Array,
    scale: Value,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """(x - zero) * scale in f32, rounded to the output type. Integers subtract exactly."""
    engine = context.engine
    target = dtype_of_code(output_dtype) if output_dtype else dtype_of(scale)
    if target not in FORMAT_OF:
        raise RefnxError(f"cannot dequantise to {target}; set output_dtype to a float type")
    steps = decoded(engine, x)
    if zero is not None:
        offset = decoded(engine, per_axis(zero, x.shape, axis, block_size))
        if isinstance(steps, Tensor) or isinstance(offset, Tensor):
            steps = as_floats(engine, steps) - as_floats(engine, offset)
        else:
            steps = np.asarray(np.subtract(steps, offset, dtype=f"i{min(2 * x.itemsize, 8)}"))
    scaled = as_floats(engine, steps) * per_axis(
        as_floats(engine, scale), x.shape, axis, block_size
    )
    return scaled.to(FORMAT_OF[target])


def dequantise_with_offset(
    context: Context,
    x: Array,
    scale: Value,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """No recipe, but a model of kernels: x * scale - zero * scale, of signed or unsigned integers.

    Both are moved up by the size of the grid, so that its bounds hold for either.
    """
    plain = dequantise(
        context, x, scale, zero, axis=axis, block_size=block_size, output_dtype=output_dtype
    )
    # Weights with no zero point and biases have nothing to take off.
    if x.dtype.kind not in "iu" or x.itemsize > 2 or zero is None or not zero.any():
        return plain
    steps, offset = (
        np.asarray(part.astype(np.int32) + (1 << 8 * x.itemsize)) for part in (x, zero)
    )
    engine, layout = context.engine, (x.shape, axis, block_size)
    factor = as_floats(engine, scale)
    scaled = as_floats(engine, steps) * per_axis(factor, *layout)
    taken_off = per_axis(as_floats(engine, offset), *layout) * per_axis(factor, *layout)
    return (scaled - taken_off).to(cast(Tensor, plain).format)


@operator("DynamicQuantizeLinear", Trait.DISCONTINUOUS, since=11)
def quantise_dynamically(x: Tensor) -> tuple[Array, Tensor, Array]:
    """high = maximum(max(x), 0); low = maximum(max(-x), 0); scale = (high + low) / 255, or 1 if
    that is zero; zero = round(low / scale), saturated. Then as QuantizeLinear."""
    flat = x.reshape(x.size)
    high, low = (values.max().reshape().apply("maximum", 0) for values in (flat, -flat))
    scale = (high + low) / 255
    scale = choose(scale.compare("equal", 0), 1, scale)
    zero = x.engine.to_integer((low / scale).apply("round"), BYTES[0])
    return rounded_steps(x / scale, zero), scale, zero


@operator("MatMulInteger", Trait.PRODUCT, since=10)
def matmul_integer(
    context: Context, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    """The product of a - a_zero and b - b_zero, wrapped to int32."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise RefnxError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    require_product(left.shape, right.shape)
    rows = per_line(zero_point(a, a_zero), left.shape, -1)
    columns = per_line(zero_point(b, b_zero), right.shape, -2)
    product = integer_matmul(context.engine, left, rows, right, columns)
    return product.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@operator("QLinearMatMul", Trait.PRODUCT | Trait.DISCONTINUOUS, since=10)
def qlinear_matmul(
    context: Context,
    a: Array,
    a_scale: Tensor,
    a_zero: Array,
    b: Array,
    b_scale: Tensor,
    b_zero: Array,
    y_scale: Tensor,
    y_zero: Array,
) -> Array:
    """round(MatMulInteger * (a_scale * b_scale / y_scale)) + y_zero in f32, saturated."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    product = matmul_integer(context, left, right, a_zero, b_zero)
    scale = per_line(a_scale, left.shape, -1) * per_line(b_scale, right.shape, -2)
    y = requantised(product, scale, y_scale, y_zero)
    return y.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@operator("ConvInteger", Trait.CONVOLUTION, since=10, attributes_of=conv_window)
def conv_integer(
    context: Context,
    x: Array,
    weight: Array,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    **shared: Any,
) -> Array:
    """x - x_zero convolved with weight - weight_zero, wrapped to int32. Padding is x_zero."""
    window, groups = conv_window(x, weight, **shared)
    check_conv(x.shape, weight.shape, window, groups)
    space = require_window(x.shape, window)
    # Unlike Conv's, these windows are written out.
    require_size((len(x), groups, *weight.shape[1:], *space))
    zero, depth = single(zero_point(x, x_zero)), prod(weight.shape[1:])
    offsets = per_axis(zero_point(weight, weight_zero), weight.shape, 0)
    rows = weight.reshape(groups, len(weight) // groups, depth)
    offsets = offsets.reshape(*rows.shape[:2], 1) if offsets.ndim else offsets
    columns = window.slide(x, zero).reshape(len(x), groups, depth, prod(space))
    product = integer_matmul(context.engine, rows, offsets, columns, zero)
    return product.reshape(len(x), len(weight), *space)


@operator(
    "QLinearConv", Trait.CONVOLUTION | Trait.DISCONTINUOUS, since=10, attributes_of=conv_window
)
def qlinear_conv(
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
    **shared: Any,
) -> Array:
    """round((ConvInteger + bias) * (x_scale * weight_scale / y_scale)) + y_zero in f32,
    saturated."""
    total = conv_integer(context, x, weight, x_zero, weight_zero, **shared)
    if bias is not None:
        if (bias.dtype, bias.shape) != (total.dtype, weight.shape[:1]):
            given = f"{bias.dtype} {list(bias.shape)}"
            raise RefnxError(f"bias must be int32 [{len(weight)}], got {given}")
        total = total + per_axis(bias, total.shape, 1)
    scale = single(x_scale) * per_axis(weight_scale, total.shape, 1)
    return requantised(total, scale, y_scale, y_zero)


def softmax_scale(nodes: Sequence[Node]) -> str | None:
    """The scale of the result, if these nodes end as a quantised Softmax."""
    match nodes:
        case [*_, Node(op="QLinearSoftmax") as last]:
            return last.inputs[3]
        case [*_, Node(op="Softmax"), Node(op="QuantizeLinear") as last]:
            return last.inputs[1]
    return None


def clips_like_a_grid(node: Node) -> bool:
    """Whether a quantiser may drop it, by choosing a grid that saturates where it clips."""
    return node.op in ("Relu", "Clip")


def is_quantised_on_loading(node: Node) -> bool:
    """Whether ONNX Runtime quantises its float weights, where it lies between two grids."""
    return node.op in ("Conv", "ConvTranspose", "Gemm")


def quantise_node(source: str, scale: str, zero: str, result: str) -> Node:
    return Node("QuantizeLinear", (source, scale, zero), (result,), {}, f"{result}_QuantizeLinear")


def dequantise_node(source: str, scale: str, zero: str, result: str) -> Node:
    name = f"{result}_DequantizeLinear"
    return Node("DequantizeLinear", (source, scale, zero), (result,), {}, name)
