"""Tracing PyTorch code, and the reference's result for it."""

import hashlib
import subprocess
import sys
from collections import namedtuple

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402

from refnx import RefnxError  # noqa: E402
from refnx.torch import reference  # noqa: E402
from refnx.torch.specs import Spec  # noqa: E402

pytestmark = pytest.mark.slow


def integers(*shape, dtype=torch.float32):
    """Values on which sums and products are exact, so that PyTorch's own are the answer."""
    return ((torch.arange(torch.Size(shape).numel()) * 7) % 11 - 5).reshape(shape).to(dtype)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def written_through_views(x):
    y = x.clone()
    row, column = y[1], y.t()[2]
    row.mul_(2)
    column += row.sum()
    y.diagonal().zero_()
    y[y > 3] = -1
    return y, row, column


def branching(x):
    return x[x > 0] * x.max().item() if x.sum() < 100 else x


EXACT = [
    written_through_views,
    branching,
    lambda x: x.half() + x.bfloat16(),
    lambda x: x.half() * torch.tensor(2.0, dtype=torch.float64),
    lambda x: x.int() / 2,
    lambda x: (x > 0) + x.abs().to(torch.uint8).clamp(max=5) * 0.5,
    lambda x: torch.div(x.long(), -3, rounding_mode="floor") + x.long() % -3,
    lambda x: (x > 0).sum(0),
    lambda x: x.unfold(1, 2, 2).flip(0)[[2, 0], ..., None],
    lambda x: x + torch.tensor([1.0, 2, 3, 4]) + x.new_ones(4),
    lambda x: x.sort(descending=True, stable=True),
    lambda x: x[:0].sum(0),
]


@pytest.mark.parametrize("spec", EXACT)
def test_promotion_views_and_branches_are_pytorchs(spec):
    x = integers(3, 4)
    assert_same(tuple(reference(lambda x: [spec(x)], (x,))), (spec(x),))


def test_a_sum_is_rounded_once():
    x = torch.tensor([2.0**30, 1, -(2.0**30)])
    assert reference(torch.sum, (x,)) == 1
    assert reference(torch.sum, (x,), arithmetic="stepwise") == 0


def test_the_bits_are_those_of_every_machine():
    def block(x, w):
        h = F.gelu(F.layer_norm(x / 3, (16,)) @ w)[None, None]
        return F.scaled_dot_product_attention(h, h, h, is_causal=True).log_softmax(-1)

    digest = hashlib.sha256()
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        y = reference(block, (integers(5, 16, dtype=dtype), integers(16, 8, dtype=dtype) / 16))
        wide = block(integers(5, 16).double(), integers(16, 8).double() / 16)
        torch.testing.assert_close(y.double(), wide, rtol=0, atol=32 * torch.finfo(dtype).eps)
        digest.update(y.float().numpy().tobytes())
    assert digest.hexdigest()[:16] == "983ab8693ccc5164"


def test_results_are_nested_as_the_spec_nests_them():
    Pair = namedtuple("Pair", "low high")

    def spec(inputs, count):
        return {"pair": Pair(inputs["x"].amin(), inputs["x"].amax()), "rest": [count, None]}

    result = reference(spec, ({"x": integers(4)}, 3))
    assert (result["pair"].low, result["pair"].high, result["rest"]) == (-5, 5, [3, None])


def test_arguments_and_buffers_are_left_alone():
    norm, x = torch.nn.BatchNorm1d(4), integers(3, 4)
    reference(norm, (x,))
    assert_same(reference(lambda x: x.zero_(), (x,)), torch.zeros(3, 4))
    assert_same(x, integers(3, 4))
    assert not norm.running_mean.any()
    assert norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("spec", "op"),
    [
        (lambda x: F.layer_norm(x, (4,)), "LayerNormalization"),
        (lambda x: F.group_norm(x, 2), "GroupNormalization"),
        (lambda x: x.softmax(1), "Softmax"),
        (lambda x: F.scaled_dot_product_attention(x, x, x), "Attention"),
        (lambda x: F.conv2d(x, x), "Conv"),
    ],
)
def test_large_operators_stay_whole(spec, op):
    traced = Spec(spec, (integers(1, 2, 3, 4),), gradients=False)
    ops = [node.op for node in traced.trace(traced.given).plan.graph.nodes]
    assert [each for each in ops if each not in ("Identity", "View", "Reshape", "Expand")] == [op]


def test_an_unsupported_operator_is_refused_by_name_and_line():
    def spec(x):
        return torch.linalg.qr(x).Q

    line = spec.__code__.co_firstlineno + 1
    with pytest.raises(RefnxError, match=rf"aten.linalg_qr at test_reference.py:{line} is not sup"):
        reference(spec, (integers(3, 3),))


@pytest.mark.parametrize(
    ("spec", "args", "message"),
    [
        (F.dropout, (integers(4),), "draws random numbers"),
        (lambda x: torch.from_numpy(x.numpy()), (integers(4),), "leaves PyTorch"),
        (lambda x: x @ x, (integers(2, 3),), "it raised RuntimeError"),
        (torch.abs, (torch.ones(2, dtype=torch.complex64),), "complex64 are not supported"),
        (torch.abs, (torch.eye(2).to_sparse(),), "sparse"),
        (torch.abs, (torch.ones(2, device="meta"),), "has no values"),
        (lambda x, i: x[i], (integers(3), torch.tensor([3])), "index"),
        (torch.abs, integers(3), r"try \(x,\)"),
        ("relu", (), "must be a function or a module"),
        (torch.autocast("cpu")(lambda x: x @ x), (integers(2, 2),), "autocast is on"),
    ],
)
def test_what_cannot_be_traced_is_refused(spec, args, message):
    with pytest.raises(RefnxError, match=message):
        reference(spec, args)


def test_refnx_alone_does_not_import_torch():
    code = "import sys, refnx, refnx.testing, refnx.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
