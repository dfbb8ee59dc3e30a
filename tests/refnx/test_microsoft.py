"""The com.microsoft operators, against ONNX Runtime's kernels or binary64 formulas."""

import math

import numpy as np
import pytest
from onnx import helper

from refnx import RefnxError
from tests.support.models import assert_identical, f16, f32, model_of, run_node, run_on_both

RANDOM = np.random.default_rng(0)


def r(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def node(op, inputs, count=1, **attributes):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    outputs = [f"y{index}" for index in range(count)]
    nodes = [helper.make_node(op, names, outputs, domain=domain, **attributes)]
    return model_of(nodes, feeds, outputs, opset=17), feeds


def run(op, *inputs, count=1, arithmetic="exact", **attributes):
    return run_on_both(*node(op, inputs, count, **attributes), arithmetic=arithmetic)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


X, ROW, HEADS = r(2, 3, 8), r(8), {"num_heads": 2}
QKV = [X, r(8, 24) / 3, r(24)]
IDS, SEGMENTS = i32([4, 0, 2], [1, 1, 3]), i32([0, 0, 1], [0, 1, 1])
PADDING = i32([1, 1, 0], [1, 0, 0])
CROSS = [X, r(2, 5, 8), r(2, 5, 6)]
EMBED = [IDS, SEGMENTS, r(5, 8), r(4, 8), r(2, 8), ROW, r(8)]
CONV = [r(2, 2, 5, 6), r(3, 2, 3, 3) / 3, r(3)]

# fmt: off
WITH_KERNELS = [
    ("Gelu", [3 * X], 1, {}),
    ("BiasGelu", [X, ROW], 1, {}),
    ("FastGelu", [3 * X], 1, {}),
    ("FastGelu", [X, ROW], 1, {}),
    ("QuickGelu", [X], 1, {}),
    ("QuickGelu", [X], 1, {"alpha": 1.0}),
    ("FusedMatMul", [X, r(8, 5)], 1, {}),
    ("FusedMatMul", [X, r(2, 5, 3)], 1, {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [r(5, 2, 3, 4), r(2, 3, 4, 6)], 1, {"transBatchA": 1}),
    ("FusedMatMul", [r(2, 3, 5, 4), r(6, 2, 3, 4)], 1, {"transBatchB": 1, "transB": 1}),
    ("FusedMatMul", [X, ROW], 1, {"transB": 1}),
    ("TransposeMatMul", [X, r(2, 5, 3)], 1, {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("FusedConv", CONV, 1, {"activation": "Relu", "pads": [1, 0, 1, 2]}),
    ("FusedConv", [*CONV, r(2, 3, 3, 4)], 1, {"activation": "Tanh"}),
    ("FusedConv", CONV, 1, {"activation": "Clip", "activation_params": [-0.5, 1.0]}),
    ("FusedConv", CONV[:2], 1, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("FusedConv", CONV, 1, {"activation": "LeakyRelu", "activation_params": [0.3]}),
    ("FusedGemm", [X[0], r(5, 8), r(5)], 1, {"activation": "Sigmoid", "transB": 1, "beta": 0.5}),
    ("FusedGemm", [X[0], r(8, 5)], 1,
     {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0}),
    ("SimplifiedLayerNormalization", [X, ROW], 2, {"epsilon": 0.1}),
    ("SimplifiedLayerNormalization", [X, r(3, 8)], 2, {"axis": 1}),
    ("SkipLayerNormalization", [X, r(2, 3, 8), ROW, r(8), r(8)], 4, {"epsilon": 0.1}),
    ("SkipLayerNormalization", [X / 1e3, r(3, 8) / 1e3, ROW], 1, {}),
    ("SkipSimplifiedLayerNormalization", [X, r(1, 3, 8), ROW, r(8)], 4, {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X[0] / 1e3, X[1] / 1e3, ROW], 1, {}),
    ("EmbedLayerNormalization", [*EMBED, PADDING], 3, {}),
    ("EmbedLayerNormalization", [IDS, None, *EMBED[2:4], None, ROW, ROW, None,
                                 i32([3, 1, 0])], 2, {}),
    ("Attention", QKV, 1, HEADS),
    ("Attention", [*QKV, *[None] * 4], 1, HEADS),
    ("Attention", [*QKV, i32(2, 1)], 1, HEADS | {"scale": 0.2}),
    ("Attention", [*QKV, i32(3, 2, 1, 0)], 1, HEADS),
    ("Attention", [*QKV, i32([0], [0])], 1, HEADS),
    ("Attention", [*QKV, PADDING], 1, HEADS | {"mask_filter_value": -1.0, "unidirectional": 1}),
    ("Attention", [*QKV, (r(2, 3, 3) > 0).astype("i4"), None, r(1, 2, 3, 3)], 1,
     HEADS | {"mask_filter_value": -2.0}),
    ("Attention", [*QKV, None, r(2, 2, 2, 5, 4)], 2, HEADS | {"unidirectional": 1}),
    ("Attention", QKV, 1, HEADS | {"qkv_hidden_sizes": [6, 6, 12]}),
    ("MultiHeadAttention", [*CROSS, r(22)], 1, HEADS),
    ("MultiHeadAttention", [*CROSS, *[None] * 7], 1, HEADS),
    ("MultiHeadAttention", [*CROSS, None, i32(4, 2), r(2, 1, 3, 5)], 1, HEADS | {"scale": 0.7}),
    ("MultiHeadAttention", [*CROSS, None, i32(4, 2, 0, 3, 6, 0, 5, 10)], 1, HEADS),
    ("MultiHeadAttention", [X, r(2, 2, 5, 4), r(2, 2, 5, 4), r(24)], 1, HEADS),
    ("MultiHeadAttention", [X, X[::-1], -X, r(24), i32([1, 0, 1, 1], [1, 1, 1, 0]), None,
                            r(2, 2, 1, 4), r(2, 2, 1, 4)], 3, HEADS | {"unidirectional": 1}),
]
# fmt: on
IDENTIFIERS = [case[0] for case in WITH_KERNELS]


@pytest.mark.slow
@pytest.mark.parametrize(("op", "inputs", "count", "attributes"), WITH_KERNELS, ids=IDENTIFIERS)
def test_agrees_with_onnx_runtime(op, inputs, count, attributes):
    import onnxruntime

    model, feeds = node(op, inputs, count, **attributes)
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for actual, expected in zip(run_on_both(model, feeds), theirs, strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected)


@pytest.mark.parametrize(("op", "inputs", "count", "attributes"), WITH_KERNELS, ids=IDENTIFIERS)
def test_f16_is_the_f32_result_rounded_once(op, inputs, count, attributes):
    def as_type(arrays, dtype):
        return [x if x is None or x.dtype.kind == "i" else x.astype(dtype) for x in arrays]

    narrow = as_type(inputs, np.float16)
    (wide,) = run(op, *as_type(narrow, np.float32), count=count, **attributes)[:1]
    assert_identical(run(op, *narrow, count=count, **attributes)[0], wide.astype(np.float16))


def test_group_norm_of_two_values():
    options = {"groups": 1, "activation": 1, "channels_last": 0}
    (y,) = run("GroupNorm", f32(1, 3).reshape(1, 2, 1, 1), f32(1, 1), f32(0, 0), **options)
    assert y.ravel() == pytest.approx([-0.2689, 0.7311], abs=1e-4)


@pytest.mark.parametrize("activation", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("skip_shape", [None, (2, 3, 4, 6), (2, 1, 1, 6), (2, 6)])
def test_group_norms(skip_shape, last, activation):
    x, gamma, beta, bias = r(2, 3, 4, 6), r(6), r(6), r(6)
    skip = skip_shape and r(*skip_shape)
    s = x.astype(float)
    if skip_shape:
        s = s + (skip if skip.ndim == 4 else skip[:, None, None]) + bias
    grouped = s.reshape(2, 12, 2, 3)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)).reshape(s.shape)
    y = y * gamma + beta
    y = y / (1 + np.exp(-y)) if activation else y

    def laid_out(array):
        return array if last or array.ndim < 4 else array.transpose(0, 3, 1, 2)

    options = {"groups": 2, "activation": activation} | ({} if last else {"channels_last": 0})
    if skip_shape:
        inputs = map(laid_out, (x, gamma, beta, skip, bias))
        actual, total = run("SkipGroupNorm", *inputs, count=2, **options)
        assert_close(total, laid_out(s))
    else:
        (actual,) = run("GroupNorm", laid_out(x), gamma, beta, **options)
    assert_close(actual, laid_out(y))


def test_bias_add_and_bias_split_gelu():
    skip, s = r(2, 3, 8), X.astype(float) + ROW
    assert_close(run("BiasAdd", X, ROW, skip)[0], s + skip)
    gate = s[..., 4:] * (1 + np.vectorize(math.erf)(s[..., 4:] / math.sqrt(2))) / 2
    assert_close(run("BiasSplitGelu", X, ROW)[0], s[..., :4] * gate)


def test_nhwc_conv():
    x, w, b = r(1, 5, 6, 4), r(6, 2, 3, 2), r(6)
    options = {"group": 2, "pads": [1, 0, 0, 1], "strides": [2, 1]}
    padded = np.pad(x.astype(float), [(0, 0), (1, 0), (0, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (1, 2))[0, ::2]
    y = np.einsum("yxgcij,gmijc->yxgm", windows.reshape(3, 5, 2, 2, 2, 3), w.reshape(2, 3, 2, 3, 2))
    assert_close(run("NhwcConv", x, w, b, **options)[0], y.reshape(1, 3, 5, 6) + b)
    first = [array.transpose(0, 3, 1, 2) for array in (x, w)]
    stepwise = run_node("Conv", *first, b, arithmetic="stepwise", **options).transpose(0, 2, 3, 1)
    assert_identical(run("NhwcConv", x, w, b, arithmetic="stepwise", **options)[0], stepwise)


def attention_in_binary64(q, k, v, penalty=0):
    """On [batch, tokens, heads, width]."""
    weights = np.exp(np.einsum("bqhw,bkhw->bhqk", q, k, dtype=float) / q.shape[3] ** 0.5 + penalty)
    y = np.einsum("bhqk,bkhw->bqhw", weights / weights.sum(-1, keepdims=True), v)
    return y.reshape(*y.shape[:2], -1)


def test_packed_attention():
    packed, bias, q = r(2, 5, 2, 3, 4), r(24), r(2, 3, 2, 4)
    biased = np.moveaxis(packed, 3, 0) + bias.reshape(3, 1, 1, 2, 4)
    (y,) = run("MultiHeadAttention", packed, None, None, bias, **HEADS)
    assert_close(y, attention_in_binary64(*biased))
    (y,) = run("MultiHeadAttention", q.reshape(2, 3, 8), packed[:, :, :, :2], **HEADS)
    assert_close(y, attention_in_binary64(q, packed[:, :, :, 0], packed[:, :, :, 1]))


def test_a_mask_for_the_longest_sequence_is_cut_to_size():
    mask = np.tril(np.ones((2, 1, 7, 7), np.int32))
    parts = np.moveaxis((X.astype(float) @ QKV[1] + QKV[2]).reshape(2, 3, 3, 2, 4), 2, 0)
    expected = attention_in_binary64(*parts, np.where(mask[..., :3, :3], 0, -1e4))
    assert_close(run("Attention", *QKV, mask, **HEADS)[0], expected)


def test_the_simplified_layer_norm_is_rms_normalization():
    (y,) = run("SimplifiedLayerNormalization", X, ROW)
    assert_identical(y, run_node("RMSNormalization", X, ROW))


def test_alpha_brings_an_f16_dot_back_into_range():
    forties = np.full((1, 64), 40, np.float16)
    assert_identical(run("FusedMatMul", forties, forties, transB=1, alpha=0.125)[0], f16([12800]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("BiasGelu", [X, r(1)], {}, r"bias must have shape \[8\]"),
        ("BiasSplitGelu", [r(1, 3), r(3)], {}, "cannot be halved"),
        ("BiasAdd", [X[:1], ROW, X], {}, r"cannot broadcast shape \[2, 3, 8\] to \[1, 3, 8\]"),
        ("GroupNorm", [X, ROW, ROW], {"groups": 2, "activation": 2}, "activation must be"),
        ("EmbedLayerNormalization", [-IDS, *EMBED[1:]], {}, "index -4 is out of range"),
        ("Attention", QKV, HEADS | {"do_rotary": 1}, "do_rotary .* not supported"),
        ("Attention", [*QKV, i32(1, 1, 1)], HEADS, r"a mask \[3\] does not fit"),
        ("MultiHeadAttention", [X], HEADS, "a key or value is missing"),
        ("MultiHeadAttention", CROSS, HEADS | {"unidirectional": 1}, "as many new keys"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    with pytest.raises(RefnxError, match=rf"node 'y0' \({op}\): .*{cause}"):
        run(op, *inputs, **attributes)
