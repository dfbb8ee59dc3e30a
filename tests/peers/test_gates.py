"""No false alarm on 20 seeds: plain NumPy, and the CPU kernels of PyTorch and ONNX Runtime."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import helper

from refnx.frontends.onnx_writer import to_message
from refnx.testing import assert_matches, gate
from refnx.testing.examples import Call
from refnx.testing.operations import OPERATIONS
from tests.support import plain_kernels as plain
from tests.support.models import model_of
from tools.benchmark.models import as_pytorch_exports

pytestmark = pytest.mark.slow

OPTIONS = {"conv2d": {"groups": True, "dilation": True}, "attention": {"mask": [False, True]}}
# The tiers that docs/reference/gates.md names.
ABSOLUTE = {("onnxruntime", op) for op in ("sigmoid", "silu", "resblock")}


def by_torch(op):
    import torch
    from torch.nn import functional as f

    torch.set_num_threads(1)

    def resblock(x, *weights, groups, eps):
        h = x
        for gamma, beta, weight, bias in (weights[:4], weights[4:]):
            h = f.conv2d(f.silu(torch.group_norm(h, groups, gamma, beta, eps)), weight, bias, 1, 1)
        return x + h

    function = {
        "matmul": torch.matmul,
        "sum": lambda x: x.sum(-1),
        "group_norm": torch.group_norm,
        "layer_norm": lambda x, *rest: f.layer_norm(x, x.shape[-1:], *rest),
        "gelu_tanh": lambda x: f.gelu(x, approximate="tanh"),
        "softmax": lambda x: x.softmax(-1),
        "attention": lambda q, k, v, mask=None: f.scaled_dot_product_attention(q, k, v, mask),
        "resblock": resblock,
    }.get(op) or getattr(f, op)

    def tensor(x):
        if not isinstance(x, np.ndarray):
            return x
        return torch.from_numpy(np.float32(x)).to(getattr(torch, x.dtype.name))

    return lambda *args, **kwargs: function(
        *map(tensor, args), **{k: tensor(v) for k, v in kwargs.items()}
    )


def by_onnx_runtime(op, rewrite=as_pytorch_exports):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def kernel(*args, **kwargs):
        problem = OPERATIONS[op].problem_of(Call(args, kwargs))
        model = to_message(rewrite(problem.model, problem.feeds)).SerializeToString()
        return onnxruntime.InferenceSession(model, options).run(None, problem.feeds)

    return kernel


PEERS = {"numpy": lambda op: getattr(plain, op), "torch": by_torch, "onnxruntime": by_onnx_runtime}


@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("peer", PEERS)
def test_passes_on_20_seeds(peer, op):
    kernel, tier = PEERS[peer](op), "absolute" if (peer, op) in ABSOLUTE else "relative"
    for seed in range(20):
        report = gate(op, kernel, seed=seed, examples=65, elementary=tier, **OPTIONS.get(op, {}))
        assert report.vacuous < report.examples / 2


@pytest.mark.parametrize(
    "op", ["conv2d", "matmul", "group_norm", "layer_norm", "gelu", "softmax", "attention"]
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorch_passes_in_narrow_types(dtype, op):
    # The CPU's own bf16 instructions flush subnormals.
    report = gate(op, by_torch(op), dtype=dtype, flush_to_zero=dtype == "bfloat16", examples=130)
    assert report.vacuous < report.examples / 2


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
    kernel = by_onnx_runtime("group_norm", lambda model, feeds: model)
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
