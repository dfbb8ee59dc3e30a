"""Products of fp8, MX and NVFP4 matrices, and the quantisers that make them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softfloat import packed
from softfloat.block_weights import unpacked
from softfloat.formats import E2M1, E4M3FN, E8M0, F32, SMALL_FORMATS, Format
from softfloat.protocol import Array, Engine, Tensor
from softfloat.scaled import Scaled, scaled_matmul

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import DTYPES, FORMAT_OF, Value, dtype_of, to_array
from ..storage.onnx_tensors import dtype_of_code
from .casts import converted
from .checks import require_shape, reshaped
from .elements import choose, clipped, flattened, taken
from .indexing import padded
from .quantisation_parameters import as_floats, per_axis
from .registry import Context, Operator, operator
from .traits import Trait

# The length of a block, by the type of its scale. Wider scales have blocks of TILE.
BLOCKS, TILE = {DTYPES[E8M0.name]: 32, DTYPES[E4M3FN.name]: 16}, 128
# For each way to scale, the rows and columns that share a scale, where 0 is all.
SCALINGS = {
    **{"tensor": (0, 0), "row": (1, 0), "block": (1, TILE), "tile": (TILE, TILE)},
    **{"mx": (1, 32), "nvfp4": (1, 16), "static": (0, 0)},
}
_FLOAT_RULES = ("divide", "reciprocal", "multiply", "ratio", "power-of-two")
_MULTIPLYING = ("reciprocal", "multiply", "ratio")
# The first is the default.
RULES = dict.fromkeys(SCALINGS, _FLOAT_RULES) | {
    "mx": ("floor", "ceil", "even", "rceil"),
    **dict.fromkeys(("nvfp4", "static"), _FLOAT_RULES[:2]),
}


def element_format(dtype: np.dtype[Any]) -> Format:
    if (format := SMALL_FORMATS.get(dtype.name, E8M0)) is E8M0:
        raise RefnxError(f"expected floats of 4, 6 or 8 bits, not {dtype}")
    return format


def _operand(engine: Engine, name: str, x: Array, scale: Value, block: int) -> Scaled:
    """Of rows of terms. Bytes hold two E2M1 values, the first in the low half."""
    format = E2M1 if x.dtype == np.uint8 else element_format(x.dtype)
    codes = unpacked(x, 4) if x.dtype == np.uint8 else x.view(np.uint8)
    if not isinstance(scale, Tensor) and scale.dtype not in BLOCKS:
        raise RefnxError(f"{name} cannot be {scale.dtype}")
    block, (rows, terms) = block or BLOCKS.get(dtype_of(scale), TILE), codes.shape
    scales = as_floats(engine, scale.reshape(1, 1) if scale.size == 1 else scale)
    counts = (1, rows, -(-rows // TILE)), (1, -(-terms // block))
    if scales.ndim != 2 or not all(n in fit for n, fit in zip(scales.shape, counts, strict=True)):
        raise RefnxError(
            f"{name} has {' by '.join(map(str, scale.shape))} values for {rows} lines of {terms} "
            f"terms: it needs two axes, with 1, {rows} or {counts[0][2]} values along the lines "
            f"and 1 or {counts[1][1]} along the terms"
        )
    if scales.shape[0] not in (1, rows):
        scales = taken(scales, np.arange(rows) // TILE, 0)
    return Scaled(codes, format, scales, block)


@operator(
    "ScaledMatMul", Trait.PRODUCT | Trait.SCALES | Trait.SMALL_FLOATS, domain="refnx", widen=False
)
def scaled_product(
    context: Context,
    a: Array,
    b: Array,
    scale_a: Value,
    scale_b: Value,
    bias: Tensor | None = None,
    tensor_scale: Tensor | None = None,
    *,
    to: int = 1,
    block_size: int = 0,
    promotion: int = 0,
) -> Tensor:
    """s = dot(a, b) * (scale_a * scale_b), or with scales by block dot(a * scale_a, b * scale_b).
    Then s * tensor_scale + bias, all in f32, rounded to the type `to`."""
    require_shape("a", a, "rows", "terms")
    require_shape("b", b, "terms", "columns")
    require_shape("bias", bias, b.shape[1])
    require_size((len(a), b.shape[1]))
    format = FORMAT_OF.get(dtype_of_code(to))
    if not format or format.precision > F32.precision or min(block_size, promotion) < 0:
        raise RefnxError("it gives f32, f16 or bf16, and its block_size and promotion are counts")
    columns = scale_b.transpose(1, 0) if scale_b.ndim == 2 else scale_b
    left = _operand(context.engine, "scale_a", a, scale_a, block_size)
    y = scaled_matmul(
        left, _operand(context.engine, "scale_b", b.T, columns, block_size), promotion
    )
    y = y if tensor_scale is None else y * reshaped("tensor_scale", tensor_scale).to(F32)
    return (y if bias is None else y + bias.to(F32)).to(format)


@operator("Quantize", Trait.DISCONTINUOUS, domain="refnx", widen=False)
def quantise_to_floats(
    context: Context,
    x: Tensor,
    scale: Tensor | None = None,
    *,
    to: int,
    scaling: str = "tensor",
    rule: str = "",
    min_amax: float = 1e-12,
    saturate: int = 1,
    pack: int = 0,
) -> tuple[Value, ...]:
    """Codes, scales, and NVFP4's scale of the tensor, by [these rules](scaled.md#quantisers)."""
    one_of("scaling", scaling, *SCALINGS)
    one_of(f"the rule of {scaling!r} scaling", rule := rule or RULES[scaling][0], *RULES[scaling])
    require_shape("x", x, "rows", "length")
    format, wide = element_format(dtype := dtype_of_code(to)), x.to(F32)
    if (scale is None) == (scaling == "static"):
        raise RefnxError("a scale is given with static scaling, and with no other")
    if pack and (format != E2M1 or x.shape[1] % 2):
        raise RefnxError("only an even number of 4-bit values can be packed")
    largest = as_floats(context.engine, np.array(format.largest, np.uint8).view(dtype))
    shares = [share or max(size, 1) for share, size in zip(SCALINGS[scaling], x.shape, strict=True)]
    amax = _block_maxima(wide, *shares)
    amax = amax if any(SCALINGS[scaling]) else amax.reshape(amax.size).max().reshape()

    stored: list[Value] = []
    if scale is not None:
        divisor = reshaped("scale", scale).to(F32)
        factor = wide.constant(1) / divisor
    elif scaling == "mx":
        stored = [_shared_exponents(amax, largest, format, rule)]
        factor = divisor = as_floats(context.engine, stored[0])
    elif scaling == "nvfp4":
        whole = amax.reshape(amax.size).max().reshape().apply("maximum", min_amax) / (largest * 448)
        blocks = converted(
            context.engine, clipped(amax / largest / whole, 2.0**-6, 448), DTYPES[E4M3FN.name]
        )
        stored, rounded = [blocks, whole], as_floats(context.engine, blocks)
        divisor, factor = rounded * whole, wide.constant(1) / whole / rounded
    else:
        divisor, factor = _float_scales(amax.apply("maximum", min_amax), largest, rule)
        stored = [divisor]

    def spread(values: Tensor) -> Tensor:
        for axis in range(values.ndim):
            values = taken(values, np.arange(x.shape[axis]) // shares[axis], axis)
        return values

    scaled = wide * spread(factor) if rule in _MULTIPLYING else wide / spread(divisor)
    codes = to_array(converted(context.engine, scaled, dtype, saturate))
    halves = packed.low_bits(codes.view(np.uint8), 4)
    return halves[:, ::2] | halves[:, 1::2] << 4 if pack else codes, *stored


def _block_maxima(x: Tensor, height: int, width: int) -> Tensor:
    whole = padded(abs(x), [(0, -x.shape[0] % height), (0, -x.shape[1] % width)])
    down, across = whole.shape[0] // height, whole.shape[1] // width
    blocks = whole.reshape(down, height, across, width).transpose(0, 2, 1, 3)
    return blocks.reshape(down, across, height * width).max()[..., 0]


def _float_scales(amax: Tensor, largest: Tensor, rule: str) -> tuple[Tensor, Tensor]:
    """The scale, and what a kernel that multiplies takes as its inverse."""
    if rule == "multiply":
        return amax.constant(1) / (factor := largest / amax), factor
    scale = amax / largest
    if rule == "ratio":
        return scale, largest / amax
    if rule == "power-of-two":
        power = as_floats(amax.engine, converted(amax.engine, scale, DTYPES[E8M0.name]))
        scale = choose(scale.compare("equal", scale), power, scale)
    return scale, amax.constant(1) / scale


def _shared_exponents(amax: Tensor, largest: Tensor, format: Format, rule: str) -> Array:
    bits = amax.engine.to_bits(amax / largest if rule == "rceil" else amax).astype(np.int64)
    below = (1 << F32.fraction_bits) - 1
    carry = {"floor": 0, "even": 1 << F32.fraction_bits - format.fraction_bits - 1}.get(rule, below)
    top = 0 if rule == "rceil" else (format.largest >> format.fraction_bits) - format.bias
    fields = np.clip((bits + carry >> F32.fraction_bits) - top, 0, E8M0.largest)
    return np.where(bits > F32.infinity, E8M0.nan, fields).astype(np.uint8).view(DTYPES[E8M0.name])


def fused_product(nodes: Sequence[Node]) -> tuple[list[str], Operator] | None:
    """If the nodes end in a product of two dequantised tensors: the inputs of one kernel that takes
    their codes, and its operator. Only a model of that kernel needs this."""
    *earlier, last = nodes
    made = {node.outputs[0]: node for node in earlier if node.op == "DequantizeLinear"}
    plain = all(last.attributes.get(name, 1) == 1 for name in ("alpha", "beta"))
    if last.op not in ("MatMul", "Gemm") or not plain or not made.keys() >= {*last.inputs[:2]}:
        return None
    first, second = (made[name] for name in last.inputs[:2])

    def rows(engine: Engine, node: Node, x: Array, scale: Value, turned: bool) -> Scaled:
        block = node.attributes.get("block_size", 0)
        layout = x.shape, node.attributes.get("axis", 1), block
        scales = per_axis(as_floats(engine, scale), *layout).broadcast_to(x.shape)
        require_shape("a factor", x, *(("terms", "lines") if turned else (..., "terms")))
        codes, scales = (x.T, scales.transpose(1, 0)) if turned else (x, scales)
        by_block = bool(scales.data.strides[-1]) and codes.shape[-1] > 1
        block = (block or 1) if by_block else max(codes.shape[-1], 1)
        scales = flattened(scales[..., ::block], x.ndim - 1)
        codes = flattened(codes.view(np.uint8), x.ndim - 1)
        return Scaled(codes, element_format(x.dtype), scales, block)

    def product(
        context: Context, a: Array, scale_a: Value, b: Array, scale_b: Value,
        bias: Tensor | None = None, *, transA: int = 0, transB: int = 0, **_: Any,
    ) -> Tensor:  # fmt: skip
        require_shape("the second factor", b, "rows", "columns")
        left = rows(context.engine, first, a, scale_a, bool(transA))
        y = scaled_matmul(left, rows(context.engine, second, b, scale_b, not transB))
        y = y if transA else y.reshape(*a.shape[:-1], y.shape[1])
        code = first.attributes.get("output_dtype")
        format = FORMAT_OF[dtype_of_code(code) if code else dtype_of(scale_a)]
        return (y if bias is None else y + bias.to(F32)).to(format)

    inputs = [*first.inputs[:2], *second.inputs[:2], *last.inputs[2:]]
    return inputs, Operator(product, Trait.PRODUCT | Trait.SCALES, widen=False)
