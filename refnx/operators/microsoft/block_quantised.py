"""Weights of 2, 4 or 8 bits, with a scale for each block."""

from math import prod

import numpy as np

from softfloat.block_weights import BlockWeights, block_matmul, unpacked
from softfloat.formats import F32, F64
from softfloat.protocol import Array, Tensor

from ...errors import RefnxError, one_of
from ...graph.ir import Node
from ...graph.limits import require_size
from ...graph.values import PACKED_BITS, Value
from ..checks import checked_axis, checked_indices, require_shape, reshaped
from ..elements import choose, filled, taken
from ..quantisation_parameters import as_floats
from ..traits import Trait
from .common import contrib_operator, with_bias

# The accuracy level at which a kernel may round its activations to int8.
INT8_LEVEL = 4


def block_weights(
    packed: Array,
    scales: Tensor,
    zeros: Value | None,
    bits: int,
    blocks: Array,
    int8_block: int = 0,
) -> BlockWeights:
    """From packed [N, bytes] and scales [N, blocks]. Zero points are packed alike, or floats."""
    if packed.dtype != np.uint8 or (isinstance(zeros, np.ndarray) and zeros.dtype != np.uint8):
        raise RefnxError("packed weights and zero points must be uint8")
    if scales.format == F64:
        raise RefnxError("the scales cannot be float64")
    scales, (columns, count) = scales.to(F32), scales.shape
    if zeros is None:
        zeros = filled(scales, 1 << bits - 1, scales.shape)
    elif not isinstance(zeros, Tensor):
        rows = reshaped("zero_points", zeros, columns, -(-count * bits // 8))
        zeros = scales.engine.from_integer(unpacked(rows, bits)[:, :count], F32)
    zeros = reshaped("zero_points", zeros, columns, count).to(F32)
    return BlockWeights(packed, bits, blocks.astype(np.int32), scales, zeros, int8_block)


def _features(node: Node, _: tuple[int, ...]) -> dict[int, int]:
    return {-1: node.attributes["K"]}


def _traits(node: Node) -> Trait:
    rounds = node.attributes.get("accuracy_level") == INT8_LEVEL
    return Trait.PRODUCT | Trait.BLOCK_WEIGHTS | (Trait.INT8_ACTIVATIONS if rounds else Trait.NONE)


@contrib_operator("MatMulNBits", _traits, widen=False, input_sizes=_features)
def matmul_n_bits(
    a: Tensor,
    b: Array,
    scales: Tensor,
    zero_points: Value | None = None,
    g_idx: Array | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """dot of A and w, with the bias, where w = (code - zero) * scale in f32, rounded to A's type.
    `accuracy_level` changes no bits. Weights that are prepacked for CUDA are refused."""
    one_of("bits", bits, 2, 4, 8)
    one_of("weight_prepacked", weight_prepacked, 0)
    if min(K, N) < 1 or block_size < 16 or block_size.bit_count() > 1:
        raise RefnxError("K and N must be positive, and block_size a power of two from 16 up")
    require_shape("A", a, ..., K)
    require_shape("bias", bias, N)
    if a.format != scales.format:
        raise RefnxError(f"types differ: {a.format.name} and {scales.format.name}")
    require_size(shape := (*a.shape[:-1], N))
    if not b.size:
        return with_bias(filled(a, 0, shape), bias)
    count = -(-K // block_size)
    packed = reshaped("B", b, N, count * block_size * bits // 8)
    blocks = np.arange(K) // block_size
    if g_idx is not None:
        if g_idx.shape not in ((K,), (count * block_size,)):
            raise RefnxError(f"g_idx must have shape [{K}], not {list(g_idx.shape)}")
        blocks = checked_indices(g_idx[:K], count, negative=False)
    scales, int8 = reshaped("scales", scales, N, count), accuracy_level == INT8_LEVEL
    weights = block_weights(packed, scales, zero_points, bits, blocks, block_size * int8)
    return block_matmul(a.reshape(prod(shape[:-1]), K), weights, bias).reshape(*shape)


@contrib_operator("GatherBlockQuantized", Trait.BLOCK_WEIGHTS, widen=False, lookups={1: 0})
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Tensor,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather of (data - zero) * scale in f32, rounded to the scales' type. An index that is out of
    range gives +0. uint8 data is gathered along its first axis and has blocks along its last."""
    axis, along = (checked_axis(each, data.ndim) for each in (gather_axis, quantize_axis))
    if indices.dtype.kind != "i" or not data.size:
        raise RefnxError("it needs data that is not empty, and signed integers as indices")
    if zero_points is not None and zero_points.dtype != data.dtype:
        raise RefnxError(f"the zero points of {data.dtype} data cannot be {zero_points.dtype}")
    if block_size < 16 * ("float" not in data.dtype.name):
        raise RefnxError(f"block_size cannot be {block_size}")
    valid = (indices >= -data.shape[axis]) & (indices < data.shape[axis])
    rows = np.where(valid, indices, 0).ravel().astype(np.int64) % data.shape[axis]
    if data.dtype in PACKED_BITS:
        block = block_size or data.shape[along]
        y = _gathered_values(data, rows, scales, zero_points, axis, along, block)
    elif axis == 0 and along == data.ndim - 1 > 0:
        y = _gathered_bytes(data, rows, scales, zero_points, bits, block_size)
    else:
        raise RefnxError(f"{data.dtype} data needs gather_axis 0, and the last as quantize_axis")
    after = y.shape[axis + 1 :]
    y = y.reshape(*y.shape[:axis], *indices.shape, *after)
    return y if valid.all() else choose(valid[(..., *[None] * len(after))], y, 0)


def _gathered_bytes(
    data: Array, rows: Array, scales: Tensor, zeros: Array | None, bits: int, block: int
) -> Tensor:
    one_of("bits", bits, 2, 4, 8)
    *outer, size = data.shape
    depth = size * 8 // bits
    count, columns = -(-depth // block), len(rows) * prod(outer[1:])
    require_shape("scales", scales, *outer, count)
    require_shape("zero_points", zeros, *outer, -(-count * bits // 8))
    weights = block_weights(
        taken(data, rows, 0).reshape(columns, size),
        taken(scales, rows, 0).reshape(columns, count),
        None if zeros is None else taken(zeros, rows, 0),
        bits,
        np.arange(depth) // block,
    )
    y = weights.as_read().dequantised(scales.format)
    return y.transpose(1, 0).reshape(len(rows), *outer[1:], depth)


def _gathered_values(
    data: Array, rows: Array, scales: Tensor, zeros: Array | None, axis: int, along: int, block: int
) -> Tensor:
    """Of the types of 4 or 8 bits that ONNX has names for."""
    blocks = np.arange(data.shape[along]) // block
    shape = (*data.shape[:along], int(blocks[-1]) + 1, *data.shape[along + 1 :])
    require_shape("scales", scales, *[""] * data.ndim)
    require_shape("zero_points", zeros, *shape)

    def spread(x: Value) -> Tensor:
        x = taken(x, blocks[rows] if axis == along else rows, axis)
        return as_floats(scales.engine, x if axis == along else taken(x, blocks, along))

    steps = as_floats(scales.engine, taken(data, rows, axis))
    steps = steps if zeros is None else steps - spread(zeros)
    return (steps * spread(scales.broadcast_to(shape))).to(scales.format)
