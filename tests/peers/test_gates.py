"""No false alarm on plain NumPy, or on the CPU kernels of PyTorch and ONNX Runtime."""

import re
from fractions import Fraction
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from onnx import helper

from refnx.frontends.onnx_writer import to_message
from refnx.testing import assert_matches, gate
from refnx.testing.examples import Call
from refnx.testing.operations import OPERATIONS, PLAIN_OPERATIONS
from tests.support import plain_kernels as plain
from tests.support.marks import thorough
from tests.support.models import model_of
from tools.benchmark.models import as_pytorch_exports

pytestmark = pytest.mark.slow

OPTIONS = {
    "conv2d": {"groups": True, "dilation": True},
    "attention": {"mask": [False, True]},
    "rope": {"interleaved": [False, True]},
    "cross_entropy": {"ignore_index": True, "reduction": True},
}
# The tiers that docs/reference/gates.md names.
ABSOLUTE = {("onnxruntime", op) for op in ("sigmoid", "silu", "swiglu", "resblock")}
# ONNX Runtime runs these as they are. The opset that PyTorch exports has no such nodes.
RECENT = ("rms_norm", "rope")


def by_onnx_runtime(op, rewrite=as_pytorch_exports):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def kernel(*args, **kwargs):
        problem = OPERATIONS[op].problem_of(Call(args, kwargs))
        model = to_message(rewrite(problem.model, problem.feeds)).SerializeToString()
        return onnxruntime.InferenceSession(model, options).run(None, problem.feeds)

    return kernel


def unchanged(model, feeds):
    return model


PEERS = {
    "numpy": lambda op: getattr(plain, op),
    "torch": lambda op: pytorch().pytorch_kernel(op),
    "onnxruntime": lambda op: by_onnx_runtime(
        op, unchanged if op in RECENT else as_pytorch_exports
    ),
}


def pytorch():
    return import_module("tools.pytorch_gates")


@pytest.mark.parametrize("op", PLAIN_OPERATIONS)
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("seed", [0, *thorough(1, 2, 3, 4)])
def test_passes(peer, op, seed, small_tiles):
    kernel, tier = PEERS[peer](op), "absolute" if (peer, op) in ABSOLUTE else "relative"
    report = gate(op, kernel, seed=seed, examples=65, elementary=tier, **OPTIONS.get(op, {}))
    assert report.vacuous < report.examples / 2


@pytest.mark.parametrize("op", PLAIN_OPERATIONS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *thorough("float32")])
def test_pytorch_passes_by_default_or_as_its_failure_says(dtype, op, tmp_path):
    """The bf16 instructions of some CPUs flush subnormals. A test below shows the loss's steps."""
    run = partial(gate, op, PEERS["torch"](op), dtype=dtype, examples=150, failures=tmp_path)
    run = partial(run, steps=dtype) if op == "cross_entropy" else run
    if message := failure_of(run):
        assert dtype == "bfloat16", message
        assert "with flush_to_zero=True\n    and the whole gate too\n" in message


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorch_s_cross_entropy_rounds_its_sum_and_the_logarithm(dtype):
    torch = pytest.importorskip("torch")
    narrow = getattr(torch, dtype)
    logits = torch.tensor(np.random.default_rng(0).standard_normal((200, 2))).to(narrow)
    labels, shifted = logits.argmax(-1), logits.float() - logits.float().amax(-1, keepdim=True)
    losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    assert torch.equal(losses, shifted.exp().sum(-1).to(narrow).log())
    assert_matches(losses, "cross_entropy", logits, labels, steps=dtype)
    with pytest.raises(AssertionError, match="beyond the worst case"):
        assert_matches(losses, "cross_entropy", logits, labels)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("seed", [0, *thorough(1, 2)])
@pytest.mark.parametrize("windowed", [True, *thorough(False)])
def test_pytorch_s_causal_and_grouped_attention_passes(windowed, seed, dtype, small_tiles):
    settings = {"causal": True, "kv_heads": True}
    if windowed:
        settings |= {"causal": [False, True], "window": True, "align": True, "mask": [False, True]}
    options = {"dtype": dtype, "seed": seed, "examples": 40, "flush_to_zero": dtype == "bfloat16"}
    assert not failure_of(
        partial(gate, "attention", PEERS["torch"]("attention"), **options | settings)
    )


def test_onnx_runtime_aligns_a_causal_mask_as_the_gate_does(small_tiles):
    kernel = by_onnx_runtime("attention")
    gate("attention", kernel, examples=40, causal=True, align=True, kv_heads=True)


def failure_of(run):
    try:
        report = run()
    except AssertionError as error:
        return str(error)
    assert report.vacuous < report.examples / 2
    assert not any("would have failed" in warning for warning in report.warnings)
    return ""


def test_plain_bf16_attention_passes_with_the_option_that_its_failure_names(tmp_path):
    kernel = pytorch().on_arrays(lambda q, k, v: (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v)
    message = failure_of(partial(gate, "attention", kernel, dtype="bfloat16", failures=tmp_path))
    hint = re.search("it passes this case with (.*)\n    and the whole gate too\n", message)[1]
    assert set(hint.split(", ")) - {"flush_to_zero=True"} == {"scores='bfloat16'"}


def test_group_norm_s_refusal_of_one_value_names_a_limit_that_avoids_it(tmp_path, small_tiles):
    from torch.nn.functional import group_norm

    run = partial(gate, "group_norm", pytorch().on_arrays(group_norm), failures=tmp_path)
    name, least, stop = re.search(r"limit (\w+)=range\((\d+), (\d+)\)", failure_of(run)).groups()
    assert not failure_of(partial(run, examples=100, **{name: range(int(least), int(stop))}))


def test_onnx_runtime_s_sigmoid_needs_the_absolute_tier():
    x = np.float32([-20, 0])
    (y,) = by_onnx_runtime("sigmoid")(x)
    assert_matches(y, "sigmoid", x, elementary="absolute")
    with pytest.raises(AssertionError, match="beyond the worst case"):
        assert_matches(y, "sigmoid", x)
    # e**20 > 2.7**20 and e**20 < 2.72**20 enclose the true value.
    assert not 1 / (1 + Fraction(272, 100) ** 20) < y[0] < 1 / Fraction(27, 10) ** 20


def test_onnx_runtime_s_group_normalization_node_is_really_wrong():
    """It expands the node into a one-pass variance."""
    kernel = by_onnx_runtime("group_norm", unchanged)
    with pytest.raises(AssertionError, match="values: offset"):
        gate("group_norm", kernel)
    x, ones = np.float32([9999.5, 10000.5]).reshape(1, 2, 1, 1), np.ones(2, np.float32)
    (y,) = kernel(x, 1, ones, 0 * ones, 1e-5)
    # The mean is 10000 and the variance 1/4, so the true square is 1/4 / (1/4 + eps), below 1.
    assert not (np.abs(y) < 1.01).any()


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [2, 7, 300])
def test_grid_sample_with_positions_in_f32(size, mode, padding, corners):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(size)
    x = rng.standard_normal((1, 2, size, size), np.float32)
    grid = np.float32(rng.uniform(-1.2, 1.2, (1, 100, 100, 2)))
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    node = helper.make_node("GridSample", ["x", "grid"], ["y"], **options)
    y = torch.nn.functional.grid_sample(*map(torch.tensor, (x, grid)), mode, padding, bool(corners))
    assert_matches(y, model_of([node], {"x": x, "grid": grid}, opset=16), x, grid)
