"""Each of NARROW_KERNELS errs by more than one rounding. The proofs use PyTorch alone."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402

from refnx.torch import gate  # noqa: E402

from .narrow_kernels import NARROW_KERNELS, RoundingOnce  # noqa: E402
from .small_models import normal  # noqa: E402

pytestmark = pytest.mark.slow

# A sum of ones stops growing at 256 in bf16, and at 2048 in f16.
N = 2500


def gradient(function, x):
    (result,) = torch.autograd.grad(y := function(x.requires_grad_()), x, torch.ones_like(y))
    return result


def spike(ones):
    """An image whose centre is the largest pixel of N windows of 50 × 50."""
    return ones(1, 1, 99, 99).index_put_(tuple(torch.tensor([0, 0, 49, 49])), 2 * ones(()))


def pooled_gradient(ones):
    # Each window of 64 × 64 gives a pixel 2^-12.
    return gradient(lambda x: F.avg_pool2d(x, 64, 1), ones(1, 1, 127, 127))


def strided_norm_gradient(ones):
    """With a mean of 0 and a deviation of 1, which round to themselves."""
    x = (ones(512, 1) * torch.tensor([[1], [-1]] * 256)).requires_grad_()
    upstream = (ones(512, 2) * normal(512, 2).bfloat16().to(x))[:, :1]
    y = F.batch_norm(x, None, None, training=True, eps=1e-30)
    return torch.autograd.grad(y, x, upstream)[0]


def pair(ones):
    return (
        ones(2, 999)
        * (normal(2, 999) * 64)
        .round()
        .div(64)
        .mul(torch.tensor([[1], [1 / 32]]))
        .bfloat16()
        .to(ones(()))
    ).unbind()


IN_F16_ALONE = {"sigmoid_backward", "smooth_l1_loss"}
HABITS = {
    "convolution": lambda ones: F.conv_transpose1d(ones(1, 1, N), ones(1, 1, N)),
    "convolution_backward": lambda ones: gradient(
        lambda w: F.conv1d(ones(N, 1, 3), w, dilation=2), ones(1, 1, 2)
    ),
    "avg_pool2d_backward": pooled_gradient,
    "max_pool2d_with_indices_backward": lambda ones: gradient(
        lambda x: F.max_pool2d(x, 50, 1), spike(ones)
    ),
    "embedding_dense_backward": lambda ones: gradient(
        lambda table: F.embedding(torch.zeros(N, dtype=int), table), ones(1, 2)
    ),
    "index_add": lambda ones: ones(1).index_add(0, torch.zeros(N, dtype=int), ones(N)),
    "native_layer_norm_backward": lambda ones: gradient(
        lambda bias: F.layer_norm(ones(8 * N, 2), (2,), ones(2), bias), ones(2)
    ),
    "native_batch_norm": lambda ones: F.batch_norm(
        ones(3, 1) * torch.tensor([[200], [200], [201]]), None, None, training=True
    ),
    "native_batch_norm_backward": strided_norm_gradient,
    "sigmoid_backward": lambda ones: torch.ops.aten.sigmoid_backward(
        ones(255) * normal(255).bfloat16().to(ones(())), ones(255) * torch.arange(1, 256) / 256
    ),
    "mse_loss": lambda ones: F.mse_loss(*pair(ones), reduction="none"),
    "mse_loss_backward": lambda ones: torch.ops.aten.mse_loss_backward(
        0.75 * ones(()), *pair(ones), 2
    ),
    "smooth_l1_loss": lambda ones: F.smooth_l1_loss(*pair(ones), reduction="none"),
    "_softmax": lambda ones: (ones(8, 999) * normal(8, 999).bfloat16().to(ones(()))).softmax(0),
    "_log_softmax": lambda ones: (ones(2) * torch.tensor([0, -8])).log_softmax(0),
}


@pytest.fixture(autouse=True)
def _without_onednn(monkeypatch):
    """On CPUs with narrow instructions it takes over the convolutions."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def ulps(habit, dtype):
    actual = habit(lambda *shape: torch.ones(*shape, dtype=dtype)).double()
    truth = habit(lambda *shape: torch.ones(*shape, dtype=torch.float64))
    spacing = torch.finfo(dtype).eps * truth.abs().log2().floor().exp2()
    return ((actual - truth).abs() / spacing).nan_to_num(0).max()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", sorted(NARROW_KERNELS))
def test_it_rounds_more_than_once(name, dtype):
    assert ulps(HABITS[name], dtype) > 0.75 or (name in IN_F16_ALONE and dtype != torch.float16)
    with RoundingOnce():
        assert ulps(HABITS[name], dtype) < 0.501


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_long_attention_adds_its_gradients_in_the_narrow_type(dtype):
    """With one key, its value's gradient sums the upstream ones: a 1 and many tiny ones."""

    def habit(ones):
        upstream = ones(1, 1, 2**14, 1) * 2**-20
        upstream[:, :, 0] = 1
        value = ones(1, 1, 1, 1).requires_grad_()
        y = F.scaled_dot_product_attention(ones(1, 1, 2**14, 1), ones(1, 1, 1, 1), value)
        return torch.autograd.grad(y, value, upstream)[0]

    assert ulps(habit, dtype) > 1.5


def test_a_compiled_index_add_sums_in_f16():
    def add(base, rows, x):
        return base.index_add(0, rows, x)

    base, x = torch.zeros(1, 1).half(), torch.ones(N, 1).half()
    assert torch.compile(add)(base, torch.zeros(N).long(), x).item() == 2048


def test_a_gate_says_that_pytorch_fails_too_and_what_to_declare():
    def pool(x):
        return F.avg_pool2d(x, 3, 1)

    args, options = (normal(4, 8, 9, 9).bfloat16(),), {"gradients": True, "examples": 11}
    with pytest.raises(AssertionError, match="PyTorch's own run of the spec fails") as caught:
        gate(pool, pool, args, **options)
    assert "accumulator='bfloat16'" in str(caught.value)
    gate(pool, pool, args, accumulator="bfloat16", **options)
