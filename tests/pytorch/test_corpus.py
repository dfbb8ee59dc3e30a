"""The corpus is right by PyTorch's own account, so a gate that fails on it is at fault."""

import pytest

torch = pytest.importorskip("torch")

from tests.pytorch.cases import shape_of  # noqa: E402
from tests.pytorch.peers_caught import caught_by_assert_close, results  # noqa: E402
from tests.pytorch.planted import BUGS, HONEST  # noqa: E402
from tests.pytorch.specs import SPECS  # noqa: E402

pytestmark = pytest.mark.slow

TYPES = [torch.float32, torch.float16, torch.bfloat16]
# By bytes per element. A narrow store hides what sums lose; in float64 the spec errs too.
EPSILONS = {2: 2, 4: 16, 8: 256}
ODD = {"b": 2, "c": 3, "d": 7, "h": 3, "k": 83, "l": 71, "m": 37, "n": 75, "s": 35, "v": 67}
SIZES = {"odd": ODD, "ones": dict.fromkeys(ODD, 1)}


def resized(case, sizes):
    """New arguments of other sizes, with their axes in reverse order in memory."""
    generator = torch.Generator().manual_seed(2)
    for arg, dims in zip(case.args, case.dims, strict=True):
        shape = shape_of(dims, sizes)[::-1]
        if arg.is_floating_point():
            values = torch.randn(shape, generator=generator).to(arg.dtype)
        else:
            values = arg.flatten()[torch.arange(torch.Size(shape).numel()) % arg.numel()]
            values = values.where(values < 0, values % sizes["v"]).view(shape)
        yield values.permute(*reversed(range(len(shape)))).requires_grad_(arg.requires_grad)


def upstream_in_every_type(output, generator):
    return torch.randint(1, 128, output.shape, generator=generator) / 32 - 2


@pytest.mark.parametrize("dtype", [*TYPES, torch.float64], ids=str)
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_kernel_agrees_with_its_spec_in_float64(name, sizes, dtype):
    case, kernel = HONEST[name](dtype)
    args = list(resized(case, SIZES[sizes]))
    exact_args = [arg.double() if arg.is_floating_point() else arg for arg in args]
    actual = results(kernel, args, True, upstream_in_every_type)
    expected = results(case.spec, exact_args, True, upstream_in_every_type)
    tolerance = torch.finfo(dtype).eps * EPSILONS[dtype.itemsize]
    for got, want in zip(actual, expected, strict=True):
        assert got.dtype == dtype
        scale = max(1, want.abs().max().item())
        torch.testing.assert_close(got.double(), want, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("name", [name for name, bug in BUGS.items() if bug.backward])
def test_a_backward_bug_leaves_the_outputs_right(name):
    assert not caught_by_assert_close(*BUGS[name].build(torch.float32), gradients=False)


@pytest.mark.parametrize("name", SPECS)
def test_a_spec_has_finite_outputs_and_gradients(name):
    for dtype in TYPES:
        case = SPECS[name](dtype)
        differentiable = any(arg.is_floating_point() for arg in case.args)
        assert all(r.isfinite().all() for r in results(case.spec, case.args, differentiable))
