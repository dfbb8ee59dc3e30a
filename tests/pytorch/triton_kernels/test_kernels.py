"""What the tables say of the kernels is so by PyTorch's own account, without refnx."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytest.importorskip("liger_kernel")


from tests.pytorch.peers_caught import results  # noqa: E402
from tests.pytorch.triton_kernels import liger, own  # noqa: E402
from tests.pytorch.triton_kernels.liger_on_cpu import LigerEmbeddingFunction, functional  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


ENTRIES = [
    pytest.param(table, name, dtype, id=f"{table.__name__.split('.')[-1]}-{name}-{dtype}")
    for table in (own, liger)
    for name, types in table.TYPES.items()
    for dtype in types
]


def ulps(actual, truth):
    """The largest error, in last places of a float16."""
    return ((actual - truth).abs() / (truth.abs().log2().floor() - 10).clamp(min=-24).exp2()).max()


def upstream(output, generator):
    return torch.randint(1, 64, output.shape, generator=generator) / 16 - 2.03125


@pytest.mark.thorough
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


def test_liger_rounds_a_float16_gradient_before_and_after_scaling_it():
    logits = torch.linspace(-3, 3, 999)[None].half().requires_grad_()
    functional.liger_cross_entropy(logits.clone(), torch.tensor([0])).backward(torch.tensor(0.75))
    assert ulps(logits.grad[:, 1:], 0.75 * logits.double().softmax(-1)[:, 1:]) > 0.75


def test_liger_rounds_each_step_of_a_float16_softmax_gradient():
    x, dy = torch.linspace(-3, 3, 999)[None].half().requires_grad_(), torch.arange(999.0).sin()
    (y := functional.liger_softmax(x)).backward(dy := dy[None].half())
    y, dy = y.double(), dy.double()
    assert ulps(x.grad, y * (dy - (y * dy).sum())) > 0.75


def test_liger_adds_float16_gradients_of_an_embedding_in_float16():
    table, upstream = torch.ones(1, 1).half().requires_grad_(), torch.ones(5, 1).half()
    upstream[0] = 2048
    LigerEmbeddingFunction.apply(table, torch.zeros(5, dtype=int)).backward(upstream)
    assert table.grad.item() == 2048


def test_liger_rounds_a_float32_distance_to_float16():
    p = torch.tensor([[4096.0, 2.0]]).half()
    assert functional.liger_tvd(p, torch.zeros_like(p), reduction="batchmean").item() == 2048


def test_liger_overflows_the_fifth_power_in_a_polynomial_norms_gradient():
    x = torch.tensor([[1e8, 1.0]], requires_grad=True)
    functional.liger_poly_norm(x, torch.ones(3), torch.zeros(())).backward(torch.ones(1, 2))
    assert x.grad.isnan().any()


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
