"""Kernels with one bug each."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import onnx.parser

from tests.support import plain_kernels as plain

BUGS = {}
# The bugs that only planned sizes, structured values or a tight model reach.
OUT_OF_THE_WAY = []


def bug(op, **options):
    def register(kernel):
        BUGS[kernel.__name__] = (op, kernel, options)
        return kernel

    return register


def out_of_the_way(kernel):
    OUT_OF_THE_WAY.append(kernel.__name__)
    return kernel


def through(dtype, x):
    with np.errstate(over="ignore"):
        return x.astype(dtype).astype(np.float32)


def tf32(x):
    return (x.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)


def toward_zero(x, dtype):
    with np.errstate(over="ignore"):
        nearest = x.astype(dtype)
    return np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, dtype(0)), nearest)


@bug("matmul")
def dropped_tail(a, b):
    kept = a.shape[1] // 8 * 8 or a.shape[1]
    return a[:, :kept] @ b[:kept]


@bug("matmul")
def last_term_of_a_long_sum_dropped(a, b):
    return a[:, :-1] @ b[:-1] if len(b) > 512 else a @ b


@bug("matmul")
def last_tile_not_written(a, b):
    y = a @ b
    y[:, max(y.shape[1] // 16 * 16, 16) :] = 0
    return y


@bug("matmul")
def tf32_operands(a, b):
    return tf32(a) @ tf32(b)


@bug("matmul", k=2048)
def tf32_operands_in_long_sums_only(a, b):
    return tf32(a) @ tf32(b)


@bug("matmul")
def bf16_operands(a, b):
    return through(ml_dtypes.bfloat16, a) @ through(ml_dtypes.bfloat16, b)


@bug("matmul")
def f16_result(a, b):
    return through(np.float16, a @ b)


@bug("matmul")
def truncation_for_rounding(a, b):
    return toward_zero(a.astype("f8") @ b.astype("f8"), np.float32)


@bug("matmul", k=256)
def truncating_accumulator(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(np.float64(a.T), b, strict=True):
        total = toward_zero(total + column[:, None] * row, np.float32)
    return total


@bug("matmul", dtype="float16")
def f16_truncation(a, b):
    return toward_zero(np.float32(a) @ np.float32(b), np.float16)


@bug("matmul", dtype="float16")
def f16_accumulator(a, b):
    return plain.in_order(a, b)


@bug("matmul")
def subnormals_flushed(a, b):
    return np.where(np.abs(a) < 2.0**-126, 0, a) @ b


@bug("matmul")
def accumulator_not_quite_cleared(a, b):
    return a @ b + np.float32(1e-9)


@bug("conv2d")
def wrong_padding_on_one_side(x, weight, bias, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, 0)])
    padded = np.pad(padded, [(0, 0), (0, 0), (0, 0), (0, padding)], "edge")
    return plain.conv2d(padded, weight, bias, stride, 0)


@bug("conv2d")
def transposed_filter(x, weight, bias, stride, padding):
    return plain.conv2d(x, weight.swapaxes(2, 3), bias, stride, padding)


@bug("conv2d")
def flipped_filter(x, weight, bias, stride, padding):
    return plain.conv2d(x, weight[..., ::-1, ::-1], bias, stride, padding)


@bug("conv2d")
def bias_added_twice(x, weight, bias, stride, padding):
    return plain.conv2d(x, weight, 2 * bias, stride, padding)


@bug("conv2d")
def bias_added_for_each_block_of_channels(x, weight, bias, stride, padding):
    return plain.conv2d(x, weight, math.ceil(x.shape[1] / 64) * bias, stride, padding)


@bug("conv2d")
def batch_stride_taken_from_channels(x, weight, bias, stride, padding):
    samples = np.arange(len(x)) * min(len(x), x.shape[1]) // len(x)
    return plain.conv2d(x[samples], weight, bias, stride, padding)


@bug("conv2d")
def input_used_as_scratch(x, weight, bias, stride, padding):
    y = plain.conv2d(x, weight, bias, stride, padding)
    x.flat[-1] = 7
    return y


@bug("conv2d", groups=True)
def groups_interleaved(x, weight, bias, stride, padding, groups):
    order = np.arange(x.shape[1]).reshape(-1, groups).T.ravel()
    return plain.conv2d(x[:, order], weight, bias, stride, padding, groups=groups)


@bug("conv2d", algorithm="winograd4")
def tf32_inside_winograd(*arguments):
    return plain.winograd(4, *arguments, rounded=tf32)


@bug("conv2d", algorithm="winograd6")
def last_winograd_tile_wrong(*arguments):
    y = plain.winograd(6, *arguments)
    if y.shape[3] % 6 == 5:
        y[..., -1] = y[..., -2]
    return y


def folded_batch_norm(x, weight, scale, offset, pad_first=False):
    x = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]) if pad_first else x
    return plain.conv2d(x * scale + offset, weight, None, 1, 1 - pad_first)


def batch_norm_then_conv(dtype="float32"):
    from onnx import helper

    def port(name, *shape):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
        )

    nodes = [
        helper.make_node("Mul", ["x", "scale"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["shifted"]),
        helper.make_node("Conv", ["shifted", "weight"], ["y"], pads=[1] * 4),
    ]
    inputs = [port("x", 1, "C", "H", "W"), port("weight", "M", "C", 3, 3)]
    inputs += [port(name, "C", 1, 1) for name in ("scale", "offset")]
    return helper.make_model(
        helper.make_graph(nodes, "fused", inputs, [port("y", 1, "M", "H", "W")])
    )


@bug(batch_norm_then_conv())
def batch_norm_offset_in_the_padding(*arguments):
    return folded_batch_norm(*arguments, pad_first=True)


def normalising(variance_of):
    def normalised(rows, eps):
        with np.errstate(all="ignore"):
            return (rows - rows.mean(-1, keepdims=True)) / variance_of(rows, np.float32(eps))

    return partial(plain.group_norm, normalised=normalised)


def one_pass_deviation(rows, eps):
    variance = (rows * rows).mean(-1, keepdims=True) - rows.mean(-1, keepdims=True) ** 2
    return np.sqrt(np.maximum(variance, 0) + eps)


@bug("group_norm")
def one_pass_variance(*arguments):
    return normalising(one_pass_deviation)(*arguments)


@bug("layer_norm", length=768)
def one_pass_variance_in_long_rows(x, gamma, beta, eps):
    return (x - x.mean(-1, keepdims=True)) / one_pass_deviation(x, np.float32(eps)) * gamma + beta


@bug("group_norm")
def epsilon_outside_the_root(*arguments):
    return normalising(lambda rows, eps: rows.std(-1, keepdims=True) + eps)(*arguments)


@bug("group_norm")
def epsilon_ignored(x, groups, gamma, beta, eps):
    return plain.group_norm(x, groups, gamma, beta, 1e-5)


@bug("layer_norm", length=768)
def variance_over_n_minus_1(x, gamma, beta, eps):
    deviation = np.sqrt(x.var(-1, keepdims=True, ddof=1) + np.float32(eps))
    return (x - x.mean(-1, keepdims=True)) / deviation * gamma + beta


@bug("group_norm")
def statistics_shared_across_the_batch(x, groups, gamma, beta, eps):
    joined = np.concatenate(list(x), 1)[None]
    return np.stack(np.split(plain.group_norm(joined, groups, gamma, beta, eps)[0], len(x), 1))


@bug("layer_norm", dtype="float16")
def variance_kept_in_f16(x, gamma, beta, eps):
    with np.errstate(all="ignore"):
        centred = np.float32(x) - x.mean(-1, np.float32, keepdims=True)
        variance = np.float16((centred * centred).mean(-1, keepdims=True))
        return np.float16(centred / np.sqrt(np.float32(variance) + np.float32(eps)) * gamma + beta)


@bug("gelu")
def tanh_for_erf(x):
    return plain.gelu_tanh(x)


@bug("gelu", dtype="float16")
def tanh_for_erf_in_f16(x):
    return np.float16(plain.gelu_tanh(np.float32(x)))


@bug("gelu_tanh")
def tanh_from_exponentials_that_overflow(x):
    with np.errstate(all="ignore"):
        power = np.exp(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
        return x * power / (power + 1)


@bug("gelu_tanh")
def constant_with_four_digits(x):
    return x * (1 + np.tanh(0.7979 * (x + 0.044715 * x * x * x))) / 2


@bug("silu")
def clamped_sigmoid(x):
    return x * plain.sigmoid(np.clip(x, -18, 18))


@bug("silu")
def f16_gate(x):
    return x * through(np.float16, plain.sigmoid(x))


@bug("softmax")
def softmax_without_the_maximum(x):
    with np.errstate(all="ignore"):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@bug("softmax")
def maximum_starts_at_zero(x):
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(-1, keepdims=True, initial=0))
        return powers / powers.sum(-1, keepdims=True)


@bug("softmax")
def epsilon_in_the_denominator(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / (powers.sum(-1, keepdims=True) + np.float32(1e-5))


@bug("softmax")
def running_maximum_meets_a_masked_block(x):
    with np.errstate(invalid="ignore"):
        first = x[:, :4].max(-1, keepdims=True)
        return plain.softmax(x) + 0 * np.exp(first - first)


@bug("attention")
def scaled_by_the_size_and_not_its_root(q, k, v):
    return plain.attention(q / math.sqrt(q.shape[-1]), k, v)


@bug("attention")
def probabilities_in_bf16(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    return through(ml_dtypes.bfloat16, plain.softmax(scores)) @ v


@bug("max_pool2d")
def padding_counts_as_zero(x, kernel_size, stride, padding):
    return plain.windows(x, kernel_size, stride, padding).max((-2, -1))


@bug("avg_pool2d")
def padding_left_out_of_the_count(*arguments):
    return plain.avg_pool2d(*arguments, count_include_pad=False)


@bug("resblock")
def residual_in_bf16(x, *weights, **options):
    return plain.resblock(x, *weights, **options) - x + through(ml_dtypes.bfloat16, x)


@bug("resblock")
def tf32_in_a_resblock(x, *weights, **options):
    def conv2d(h, weight, *rest):
        return plain.conv2d(tf32(h), tf32(weight), *rest)

    return plain.resblock(x, *weights, conv2d=conv2d, **options)


@out_of_the_way
@bug("matmul")
def tiles_off_both_edges_not_written(a, b):
    y = a @ b
    y[128:, 128:] = 0
    return y


@out_of_the_way
@bug("matmul", m=[16, 256, 512], n=[256, 512])
def nan_at_the_sizes_that_were_asked_for(a, b):
    y = a @ b
    y[129:, 129:] = np.nan
    return y


@out_of_the_way
@bug("attention")
def late_queries_lost_among_many_keys(q, k, v):
    y = plain.attention(q, k, v)
    if k.shape[-2] > 128:
        y[..., 128:, :] = 0
    return y


@out_of_the_way
@bug("attention", mask=True)
def first_block_of_keys_all_masked(q, k, v, mask):
    return plain.flash_attention(q, k, v, mask, floor=-np.inf)


def int8_weights(dtype="float32"):
    scalar = {"float32": "float"}.get(dtype, dtype)
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        linear ({scalar}[M, K] x, int8[K, N] w) => ({scalar}[M, N] y) {{
            floats = CastLike(w, x)
            y = MatMul(x, floats)
        }}""")


@out_of_the_way
@bug(int8_weights())
def int8_read_as_uint8(x, w):
    return x @ np.float32(w.astype(np.int8).view(np.uint8))


@out_of_the_way
@bug("max_pool2d", strict=True)
def nan_swallowed(x, kernel_size, stride, padding):
    return np.fmax.reduce(plain.windows(x, kernel_size, stride, padding, -np.inf), (-2, -1))


@out_of_the_way
@bug("silu", dtype="float16", strict=True)
def f64_returned(x):
    return plain.silu(x.astype(np.float64))


_ROUNDED_SCORES = {"dtype": "bfloat16", "scores": "bfloat16"}


@out_of_the_way
@bug("attention", **_ROUNDED_SCORES)
def bf16_attention_with_a_missed_rescale(q, k, v):
    return plain.flash_attention(q, k, v, rescaled=False)


@out_of_the_way
@bug("attention", **_ROUNDED_SCORES)
def bf16_attention_with_a_dropped_key(q, k, v):
    kept = k.shape[-2] - (k.shape[-2] > 64)
    return plain.narrow_attention(q, k[..., :kept, :], v[..., :kept, :])


@out_of_the_way
@bug("attention", **_ROUNDED_SCORES)
def bf16_attention_with_a_gain(q, k, v):
    return (plain.narrow_attention(q, k, v) * np.float32(1.05)).astype(q.dtype)


def bugs_in(dtype):
    """A kernel may round a product's factors, and its result, to its own type or a finer one."""
    own = "f16_result" if dtype == "float16" else "bf16"
    typed = ("tf32", own, "f64_returned", "bf16_attention")
    return [name for name in BUGS if not any(word in name for word in typed)]


def in_narrow_type(name, dtype):
    """The bug in a kernel that computes in f32 and rounds once, or in one that is narrow itself."""
    op, kernel, options = BUGS[name]

    def narrow(*arguments, **settings):
        wide = arguments if "dtype" in options else widened(arguments)
        with np.errstate(all="ignore"):
            result = kernel(*wide, **settings).astype(dtype)
        # What a kernel writes to its input must still show.
        arguments[0][...] = wide[0]
        return result

    graphs = {"fused": batch_norm_then_conv, "linear": int8_weights}
    graph = op if isinstance(op, str) else graphs[op.graph.name](dtype)
    return graph, narrow, options | {"dtype": dtype}


def widened(arguments):
    """Labels stay integers."""
    return [
        np.float32(x) if isinstance(x, np.ndarray) and x.dtype != np.int64 else x for x in arguments
    ]
