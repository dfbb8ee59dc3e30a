"""The operators of language models, against ONNX Runtime's kernels and binary64 formulas."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from refnx import Interpreter, RefnxError
from refnx.engines.library import library
from tests.refnx.test_microsoft import assert_close, node, run
from tests.support import language_nodes as nodes
from tests.support.language_nodes import LANGUAGE_NODES, ROTARY, cast, grouped, n_bits, r
from tests.support.models import assert_identical, model_of, run_node, run_on_both


@pytest.mark.slow
@pytest.mark.parametrize(("op", "count", "inputs", "attributes"), LANGUAGE_NODES)
def test_agrees_with_onnx_runtime(op, count, inputs, attributes):
    import onnxruntime

    model, feeds = node(op, inputs, count, **attributes)
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for actual, expected in zip(run_on_both(model, feeds), theirs, strict=True):
        # The rows of a cache after its last token are anything in theirs.
        assert_close(actual, np.where(actual.any(-1, keepdims=True), expected, 0))
        assert actual.any(-1).mean() > 0.4


@pytest.mark.parametrize("isa", library().isas)
@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("rows", "depth", "width", "bits", "zeros"),
    [(1, 1, 1, 4, None), (9, 300, 101, 4, "packed"), (2, 531, 17, 2, "float"), (3, 70, 9, 8, None)],
)
def test_unpacking_in_the_kernel_is_matmul_of_the_dequantised_weights(
    rows, depth, width, bits, zeros, dtype, isa, monkeypatch
):
    monkeypatch.setenv("REFNX_ISA", isa)
    inputs, attributes = n_bits(rows, depth, width, bits, 16, zeros, bias=True, groups=bits == 2)
    inputs[2].flat[[-1, inputs[2].size // 2]] = (6e4, 1e-7) if width > 1 else 1
    inputs = cast(inputs, dtype)
    steps, scale, points, blocks = (x.astype("f4") for x in nodes.n_bits_parts(inputs, attributes))
    with np.errstate(over="ignore"):
        blocks = blocks.astype(int)
        weights = ((steps - points[:, blocks]) * scale[:, blocks]).astype(dtype)
    for arithmetic in ("exact", "stepwise", "h100"):
        model, feeds = node("MatMulNBits", inputs, **attributes)
        (y,) = Interpreter(model, arithmetic=arithmetic, threads=3).run(None, feeds)
        gemm = {"a": inputs[0], "b": weights, "c": inputs[5]}
        plain = model_of([helper.make_node("Gemm", list(gemm), ["y"], transB=1)], gemm)
        assert_identical(y, Interpreter(plain, arithmetic=arithmetic).run(None, gemm)[0])


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("op", "count", "inputs", "attributes"), LANGUAGE_NODES[::3])
def test_the_engines_agree(op, count, inputs, attributes, dtype):
    assert run(op, *cast(inputs, dtype), count=count, **attributes)[0].dtype == dtype


def test_weights_that_are_left_out_give_the_bias():
    inputs, attributes = n_bits(2, 32, 3, bias=True)
    inputs[1] = inputs[1][:0]
    assert_identical(run("MatMulNBits", *inputs, **attributes)[0], np.tile(inputs[5], (2, 1)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gathering_int4_is_dequantising_first(axis):
    data, scale, zeros = nodes.INT4, nodes.scales(5, 2, 3), nodes.INT4[:, :2]
    indices, options = np.array([[2, -1], [0, 99]]), {"gather_axis": axis, "block_size": 16}
    (y,) = run("GatherBlockQuantized", data, indices, scale, zeros, **options)
    whole = run_node("DequantizeLinear", data, scale, zeros, block_size=16)
    expected = whole.take(indices, axis, mode="wrap")
    expected[(*[slice(None)] * axis, 1, 1)] = 0
    assert_identical(y, expected)


@pytest.mark.parametrize(
    "case",
    [
        grouped(4, 0),
        grouped(3, 5, local_window_size=4, softcap=2.0, rotary_interleaved=1, **ROTARY),
        grouped(2, 3, extra={11: r(4), 14: r(16), 15: r(16)}, **ROTARY),
    ],
)
def test_grouped_attention(case):
    actual = run("GroupQueryAttention", *case[0], count=3, **case[1])
    for ours, theirs in zip(actual, nodes.grouped_attention(*case), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(("capacity", "window"), [(0, 3), (16, 3), (3, 3), (5, 3)])
def test_a_cache_gives_the_bits_of_one_pass(capacity, window):
    """Whether it grows, is a shared buffer, or is a window."""
    options = {"local_window_size": window, "sliding_window_cache": int(0 < capacity < 9), **ROTARY}
    inputs, attributes = grouped(9, 0, capacity, **options)
    whole, *last = run("GroupQueryAttention", *inputs, count=3, **attributes)
    cache = inputs[3:5]
    for start, end in ((0, 4), (4, 5), (5, 8), (8, 9)):
        new, lengths = (x[:, start:end] for x in inputs[:3]), (np.int32([end - 1]), np.int32(end))
        step = *new, *cache, *map(np.asarray, lengths), *inputs[7:]
        y, *cache = run("GroupQueryAttention", *step, count=3, **attributes)
        assert_identical(y, whole[:, start:end])
    assert_identical(cache[0], last[0])


def test_padding_is_left_out_of_the_cache():
    inputs, attributes = grouped(4, 2, 8, extra={5: np.int32([4]), 16: np.int32([3])}, **ROTARY)
    y, keys, _ = run("GroupQueryAttention", *inputs, count=3, **attributes)
    short = [*(x[:, :3] for x in inputs[:3]), *(x[:, :, :2] for x in inputs[3:5]), *inputs[5:9]]
    expected = nodes.grouped_attention(short, attributes)
    assert_close(y[:, :3], expected[0])
    assert_close(keys, np.pad(expected[1], [(0, 0), (0, 0), (0, 3), (0, 0)]))


def test_experts_with_a_third_layer():
    inputs, attributes = nodes.experts(1, third=True, activation_type="silu")
    x, scores, w1, b1, w2, b2, w3 = (each.astype(float) for each in inputs)
    gate = np.einsum("th,eih->tei", x := x.reshape(6, 32), w1) + b1
    inner = gate / (1 + np.exp(-gate)) * np.einsum("th,eih->tei", x, w3)
    shares = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    shares *= scores >= np.sort(scores)[:, -2:-1]
    expected = np.einsum("te,teh->th", shares, np.einsum("tei,ehi->teh", inner, w2) + b2)
    assert_close(run("MoE", *inputs, **attributes)[0], expected.reshape(2, 3, 32))


@pytest.mark.slow
def test_the_sparse_mixer_is_that_of_transformers():
    import torch
    from transformers.models.phimoe.modeling_phimoe import sparsemixer

    inputs, attributes = nodes.experts(1, activation_type="identity", use_sparse_mixer=1)
    inputs[1], inputs[4] = 1 + inputs[1] / 40, 0 * inputs[4]
    weights, chosen = (x.numpy() for x in sparsemixer(torch.tensor(inputs[1]), 0.01, False))
    assert 0 < (weights < 1).mean() < 1
    expected = np.einsum("tk,tkh->th", weights, inputs[5][chosen])
    assert_close(run("MoE", *inputs, **attributes)[0], expected.reshape(2, 3, 32))


@pytest.mark.parametrize(
    ("op", "case", "cause"),
    [
        ("MatMulNBits", n_bits(1, 32, 2, weight_prepacked=1), "weight_prepacked must be"),
        ("MatMulNBits", n_bits(1, 32, 2, N=3), "B must have 48 values"),
        ("GroupQueryAttention", grouped(1, 3, 2), "counts 4 tokens.* 2 in the past"),
        ("GroupQueryAttention", grouped(1, 64, **ROTARY), "index 64 is out of range"),
        ("GroupQueryAttention", grouped(1, 0, k_quant_type="PER_TENSOR"), "a quantised cache"),
        (
            "GroupQueryAttention",
            grouped(1, 0, local_window_size=4, sliding_window_cache=1),
            "a cache of 0 tokens cannot hold a window of 4",
        ),
        ("QMoE", nodes.quantised_experts(4, quant_type="fp4"), "quant_type must be"),
        ("MoE", nodes.experts(2), "fc1 and fc3 do not fit fc2"),
    ],
)
def test_refusals(op, case, cause):
    with pytest.raises(RefnxError, match=rf"node 'y0' \({op}\): .*{cause}"):
        run(op, *case[0], **case[1])
