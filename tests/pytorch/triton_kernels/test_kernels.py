"""What the tables say of the kernels is so by PyTorch's own account, without refnx."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytest.importorskip("liger_kernel")

import torch.nn.functional as F  # noqa: E402

from tests.pytorch.peers_caught import results  # noqa: E402
from tests.pytorch.triton_kernels import liger, own  # noqa: E402
from tests.pytorch.triton_kernels.liger_on_cpu import functional  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


ENTRIES = [
    pytest.param(table, name, dtype, id=f"{table.__name__.split('.')[-1]}-{name}-{dtype}")
    for table in (own, liger)
    for name, types in table.TYPES.items()
    for dtype in types
]


def upstream(output, generator):
    return torch.randint(1, 64, output.shape, generator=generator) / 16 - 2.03125


@pytest.mark.parametrize(("table", "name", "dtype"), ENTRIES)
def test_a_kernel_agrees_with_its_spec_in_float64(table, name, dtype):
    case, kernel = table.KERNELS[name](dtype)
    backward = name in table.WITH_BACKWARD
    exact_args = [arg.double() if arg.is_floating_point() else arg for arg in case.args]
    actual = results(kernel, case.args, backward, upstream)
    expected = results(case.spec, exact_args, backward, upstream)
    tolerance = torch.finfo(dtype).eps * (32 if dtype == torch.float32 else 8)
    for got, want in zip(actual, expected, strict=True):
        scale = want.abs().max().item()
        torch.testing.assert_close(got.double(), want, rtol=0, atol=tolerance * scale)


def test_the_interpreter_cannot_multiply_bfloat16():
    assert functional.liger_relu_squared(torch.full((1, 1), 3.0).bfloat16()).item() != 9


def test_liger_returns_transposed_logits_as_their_gradient():
    logits = torch.arange(6.0).view(3, 2).T.requires_grad_()
    functional.liger_cross_entropy(logits, torch.tensor([0, 1])).backward()
    assert torch.equal(logits.grad, logits)


def test_liger_rounds_the_loss_at_the_magnitude_of_the_logits():
    logits, target = torch.full((1, 3), 1e6), torch.tensor([0])
    assert (
        abs(functional.liger_cross_entropy(logits, target) - F.cross_entropy(logits, target)) > 1e-3
    )


def test_liger_lets_a_float16_gradient_underflow_before_scaling_it():
    logits = torch.tensor([[0.0, -18.0]]).half().requires_grad_()
    loss = functional.liger_cross_entropy(logits.clone(), torch.tensor([0]))
    loss.backward(torch.tensor(2.0**15).half())
    # The right magnitude is 2^15 e^-18, or 5e-4.
    assert not logits.grad.any()


def test_liger_cancels_the_variance_of_a_group():
    x = torch.tensor([[[9999.0, 10001.0]]])
    y = functional.liger_group_norm(x, torch.ones(1), torch.zeros(1), 1, 1, 1e-6)
    assert not (y.abs() < 2).any()


def test_liger_rounds_float16_gradients_of_a_group_norm_to_bfloat16():
    x, weight, bias = (
        torch.tensor([[[0.0, 1.0]]]).half(),
        torch.ones(1).half(),
        torch.zeros(1).half(),
    )
    y = functional.liger_group_norm(x, weight, bias.requires_grad_(), 1, 1, 1e-6)
    y.backward(torch.tensor([[[256.0, 1.0]]]).half())
    assert bias.grad.item() == 256


def test_liger_overflows_an_uncast_sum_of_squares():
    x = torch.full((1, 4096), 4.0).half()
    assert not functional.liger_rms_norm(
        x, torch.ones(4096).half(), 1e-6, casting_mode="none"
    ).any()
