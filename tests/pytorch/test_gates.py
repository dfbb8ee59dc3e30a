"""What `refnx.torch.gate` varies, what it notices, and what it says."""

import ctypes
import re

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from hypothesis import strategies as st  # noqa: E402

import refnx.testing  # noqa: E402
from refnx import RefnxError  # noqa: E402
from refnx.testing import GateWarning  # noqa: E402
from refnx.torch import assert_matches, gate, reference  # noqa: E402

from .small_models import normal  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::refnx.testing.GateWarning")]


X, W = normal(5, 12), normal(12)


def scaled(x, w):
    return x * w


def rms_norm(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w


@pytest.fixture(autouse=True)
def _failures_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def failure(spec, kernel, args=(X, W), **options):
    with pytest.raises(AssertionError) as caught:
        gate(spec, kernel, args, **{"examples": 22} | options)
    return str(caught.value)


def calls_of(spec, args, **options):
    calls = []

    def kernel(*args):
        calls.append([x.detach() if isinstance(x, torch.Tensor) else x for x in args])
        return spec(*args)

    gate(spec, kernel, args, **{"examples": 22} | options)
    return calls


def outside(x, offset):
    """One element of the memory around a tensor, as a pointer would reach it."""
    return ctypes.c_float.from_address(x.data_ptr() + 4 * offset)


def with_backward(backward):
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, dy):
            return backward(dy, *ctx.saved_tensors)

    return Scaled.apply


class TestExamples:
    def test_shapes_stay_without_dims_and_layouts_vary(self):
        calls = calls_of(scaled, (X, W))
        assert {(x.shape, w.shape) for x, w in calls} == {(X.shape, W.shape)}
        assert {(12, 1), (1, 5), (15, 1), (24, 2)} <= {x.stride() for x, _ in calls}
        assert any(0 in x.stride() for x, _ in calls)
        assert any(x.data_ptr() % 16 for x, _ in calls)

    def test_layouts_can_be_left_out(self):
        calls = calls_of(scaled, (X, W), layouts=False)
        assert all(x.is_contiguous() and not x.data_ptr() % 64 for x, _ in calls)

    def test_images_come_channels_last(self):
        calls = calls_of(torch.relu, (normal(2, 3, 4, 5),))
        assert any(x.is_contiguous(memory_format=torch.channels_last) for (x,) in calls)

    def test_dims_vary_together_within_their_limits(self):
        def spec(x, w):
            return x[:, ::2] * w

        calls = calls_of(spec, (X, W[:6]), dims=("m 2*d", "d"), d=range(4, 33, 4))
        assert all(x.shape[1] == 2 * len(w) for x, w in calls)
        assert len({len(x) for x, _ in calls}) > 4
        assert {4, 32} < {len(w) for _, w in calls} - {6} <= set(range(4, 33, 4))

    def test_integers_and_other_values_are_kept(self):
        rows = torch.tensor([4, 0, 2])
        calls = calls_of(lambda x, rows, factor: x[rows] * factor, (X, rows, 0.5))
        assert all(torch.equal(i, rows) and factor == 0.5 for _, i, factor in calls)

    def test_indices_stay_within_an_axis_that_varies(self):
        calls = calls_of(lambda x, rows: x[rows], (X, torch.tensor([4, 0])), dims=("m n", "k"))
        assert min(len(x) for x, _ in calls) < 4

    def test_a_strategy_gives_a_tensors_values(self):
        def rows(sizes):
            return st.permutations(range(sizes["m"])).map(torch.tensor)

        args, options = (X, torch.arange(5)), {"dims": ("m _", "m"), "m": range(1, 9)}
        calls = calls_of(lambda x, rows: x[rows], args, strategies={"rows": rows}, **options)
        assert all(sorted(i.tolist()) == list(range(len(x))) for x, i in calls)
        assert any(i.tolist() != sorted(i.tolist()) for _, i in calls)

    def test_an_argument_keeps_the_domain_that_the_spec_needs(self):
        calls = calls_of(lambda x, variance: x * variance.rsqrt(), (X, W.abs()))
        assert all((variance >= 0).all() for _, variance in calls)
        assert any((x < 0).any() for x, _ in calls)

    def test_a_seed_repeats_and_another_differs(self):
        def sums(seed):
            return [x.sum().item() for x, _ in calls_of(scaled, (X, W), seed=seed, kinds="normal")]

        assert sums(1) == sums(1) != sums(2)


class TestMemory:
    def test_an_unwritten_tail(self):
        def kernel(x, w):
            y, whole = torch.empty(x.shape), x.shape[1] // 8 * 8
            y[:, :whole] = (x * w)[:, :whole]
            return y

        message = failure(scaled, kernel)
        assert "never wrote" in message
        assert "20 of 60 elements" in message

    def test_a_write_past_the_result(self):
        def kernel(x, w):
            y = torch.empty(x.shape).copy_(x * w)
            outside(y, y.numel() + 2).value = 0
            return y

        assert "wrote up to 3 elements past the end of result" in failure(scaled, kernel)

    def test_a_write_before_an_argument(self):
        def kernel(x, w):
            outside(w, -1).value = 0
            return x * w

        assert "wrote up to 1 element before the start of w" in failure(scaled, kernel)

    def test_a_read_past_an_argument_that_a_maximum_hides(self):
        def kernel(w):
            return torch.fmax(w.amax(), torch.tensor(outside(w, len(w)).value))

        assert "memory outside" in failure(torch.amax, kernel, (W,), layouts=False)

    def test_ignored_strides(self):
        def kernel(x, w):
            return (x.as_strided(x.shape, (12, 1)) if x.stride() == (1, 5) else x) * w

        assert "only when x is transposed" in failure(scaled, kernel)

    def test_refusing_a_layout_is_a_warning(self):
        def kernel(x, w):
            assert x.is_contiguous(), "x must be contiguous"
            return x * w

        with pytest.warns(GateWarning, match="x must be contiguous"):
            gate(scaled, kernel, (X, W), examples=11)
        assert "x must be contiguous" in failure(scaled, kernel, strict=True)

    def test_a_result_cached_by_address(self):
        cache = {}

        def kernel(x, w):
            return cache.setdefault((x.data_ptr(), w.data_ptr()), (x * w, x, w))[0]

        assert "as if cached" in failure(scaled, kernel)

    def test_a_changed_input(self):
        assert "changed x" in failure(scaled, lambda x, w: x.mul_(w), layouts=False)

    def test_a_change_that_the_spec_makes_is_required(self):
        def spec(x, w):
            x += w

        gate(spec, spec, (X, W), examples=11)
        assert "worst element" in failure(spec, lambda x, w: None)

    def test_a_changed_upstream_gradient(self):
        def backward(dy, x, w):
            dw = (dy * x).sum(0)
            return dy.mul_(w), dw

        message = failure(scaled, with_backward(backward), gradients=True, layouts=False)
        assert "changed the upstream gradient" in message

    @pytest.mark.parametrize(
        ("kernel", "message"),
        [
            (lambda x, w: (x * w).double(), "is torch.float64, not torch.float32"),
            (lambda x, w: (x * w).flatten(), r"has shape [60], not [5, 12]"),
            (lambda x, w: None, "result is missing"),
            (lambda x, w: (x * w, w), "it returns"),
        ],
    )
    def test_a_result_of_another_kind(self, kernel, message):
        assert message in failure(scaled, kernel)


class TestGradients:
    def test_a_failure_names_the_gradient(self):
        kernel = with_backward(lambda dy, x, w: (dy * w, (dy * x)[1:].sum(0)))
        gate(scaled, kernel, (X, W), examples=11)
        assert "in the gradient of w, " in failure(scaled, kernel, gradients=True)

    def test_only_the_arguments_that_require_one(self):
        kernel = with_backward(lambda dy, x, w: (dy * w, None))
        gate(scaled, kernel, (X.clone().requires_grad_(), W), gradients=True, examples=11)
        assert "the gradient of w" in failure(scaled, kernel, gradients=True)

    def test_a_kernel_with_no_backward_pass(self):
        assert "no backward pass" in failure(scaled, lambda x, w: (x * w).detach(), gradients=True)

    def test_a_module_gets_the_specs_parameters_and_keeps_its_own(self):
        spec, kernel = torch.nn.Linear(12, 3), torch.nn.Linear(12, 3)
        before = [p.clone() for p in (*spec.parameters(), *kernel.parameters())]
        gate(spec, kernel, (X,), gradients=True, examples=11)
        after = [*spec.parameters(), *kernel.parameters()]
        assert all(map(torch.equal, before, after))
        assert all(p.grad is None for p in after)
        kernel.bias.register_hook(lambda gradient: gradient * 1.001)
        assert "the gradient of bias" in failure(spec, kernel, (X,), gradients=True)


class TestRounding:
    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
    def test_a_fused_kernel_may_skip_every_rounding(self, dtype):
        def fused(x, w):
            return rms_norm(x.double(), w.double()).to(dtype)

        gate(rms_norm, fused, (X.to(dtype), W.to(dtype)), gradients=True, examples=22)

    @pytest.mark.parametrize(
        "spec",
        [
            lambda x, w: (x * w).softmax(-1).sort().indices,
            lambda x, w: x.gather(1, (x / 3 + w).topk(3).indices),
            lambda x, w: torch.where((x * w).mean(-1, keepdim=True) * 3 > x * w, x, -w),
            lambda x, w: (x * w * 0.7).floor(),
            lambda x, w: x / (x * w - (x * w).mean(-1, keepdim=True)),
        ],
    )
    def test_an_ill_conditioned_spec_gives_no_false_alarm(self, spec):
        def fused(x, w):
            y = spec(x.double(), w.double())
            return y.bfloat16() if y.is_floating_point() else y

        args = (X.bfloat16(), W.bfloat16())
        gate(spec, fused, args, examples=44)
        assert failure(spec, lambda x, w: fused(x, w).roll(1, 0), args)

    def test_a_narrow_product_gets_a_hint(self):
        def kernel(a, b):
            return a.bfloat16().float() @ b.bfloat16().float()

        assert "operands='bfloat16'" in failure(torch.mm, kernel, (normal(40, 64), normal(64, 40)))

    def test_bit_exact(self):
        def exact(a, b):
            return reference(torch.mm, (a, b))

        args = (normal(6, 300), normal(300, 6))
        gate(torch.mm, exact, args, bit_exact="exact", examples=11)
        assert "bit" in failure(torch.mm, torch.mm, args, bit_exact="exact")


class TestWeakness:
    def test_values_too_small_for_a_guessed_tolerance(self):
        x = normal(2, 4000)
        torch.testing.assert_close(torch.zeros_like(x), x.softmax(-1), rtol=1e-2, atol=1e-2)
        assert failure(lambda x: x.softmax(-1), torch.zeros_like, (x,))

    def test_a_spec_that_is_constant_fails_as_vacuous(self):
        def spec(x):
            return x.softmax(-1).sum(-1)

        assert "a constant would pass" in failure(spec, spec, (X,))

    def test_an_argument_that_does_not_matter_is_named(self):
        def spec(x, shift):
            return (x + shift).softmax(-1)

        with pytest.warns(GateWarning, match="a kernel that ignores shift would pass"):
            gate(spec, spec, (X, X[:, :1].clone()), examples=22)

    def test_a_deep_spec_reports_a_blind_spot_that_holds(self):
        def deep(x, w):
            for _ in range(8):
                x = F.layer_norm(x + F.gelu(x @ w), (12,))
            return x

        args, options = (X, normal(12, 12) / 4), {"kinds": "normal", "examples": 4}
        gain = gate(deep, deep, args, **options).detectable_gain
        assert 0 < gain < 1e-3
        assert failure(deep, lambda x, w: deep(x, w) * (1 + 1.01 * gain), args, **options)


class TestFailures:
    @staticmethod
    def short_mean(x, w):
        mean = x[:, :32].pow(2).sum(-1, keepdim=True) / x.shape[1]
        return x * torch.rsqrt(mean + 1e-6) * w

    def test_the_smallest_shapes_and_a_replay(self):
        message = failure(rms_norm, self.short_mean, dims=("m n", "n"))
        shapes = re.search(r"x=float32\[1, 3[34]\]", message)[0]
        path = re.search(r"replay='(.+)'", message)[1]
        assert shapes in failure(rms_norm, self.short_mean, replay=path)
        assert gate(rms_norm, rms_norm, (X, W), replay=path).examples == 1
        with pytest.raises(RefnxError, match="no x of float16"):
            gate(rms_norm, rms_norm, (X.half(), W.half()), replay=path)
        with pytest.raises(RefnxError, match=r"refnx\.torch\.gate"):
            refnx.testing.replay(path, rms_norm)

    def test_a_gain_is_named(self):
        message = failure(
            rms_norm, lambda x, w: rms_norm(x, w) * 1.01, (normal(40, 64), normal(64))
        )
        assert "1.0% too large" in message

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"dims": ("m n",)}, "each of the 2 arguments"),
            ({"dims": ("m", "n")}, "names 1 axes"),
            ({"dims": ("m n", "m")}, "m is 5, but w has 12"),
            ({"dims": ("m n+1", "n")}, "is not a name"),
            ({"dims": ("m n", "n"), "k": 3}, "unknown option 'k'.* a limit on 'm', 'n'"),
            ({"strategies": {"y": W}}, "'y' is not among 'x', 'w'"),
            ({"strategies": {"w": X}}, r"w got float32\[5, 12\]"),
            ({"gradients": "yes"}, "gradients"),
            ({"accumulator": "half"}, "accumulator must be one of"),
            ({"replay": "missing.npz"}, "missing.npz"),
        ],
    )
    def test_a_wrong_option_is_refused(self, options, message):
        with pytest.raises(RefnxError, match=message):
            gate(scaled, scaled, (X, W), **options)


class TestOneResult:
    def test_a_nested_result(self):
        def spec(x, w):
            return {"y": x * w, "top": x.argmax(-1)}

        assert_matches(spec(X, W), spec, (X, W))
        with pytest.raises(AssertionError, match=r"in result\['top'\]"):
            assert_matches(spec(X, W) | {"top": X.argmin(-1)}, spec, (X, W))

    def test_a_large_product_is_sampled_and_one_element_still_shows(self):
        a, b = normal(1800, 64, dtype=torch.bfloat16), normal(64, 1801, dtype=torch.bfloat16)
        y = (a.float() @ b.float()).bfloat16()
        report = assert_matches(y, torch.mm, (a, b))
        assert report.detectable_element < y.max() / 16
        y[1234, 567] += report.detectable_element
        with pytest.raises(AssertionError, match=r"\[1234, 567\]"):
            assert_matches(y, torch.mm, (a, b))

    def test_a_check_that_zeros_would_pass_fails(self):
        x = X.bfloat16()

        def spec(x):
            return (x + 1000) - 1000

        with pytest.raises(AssertionError, match="vacuous"):
            assert_matches(spec(x), spec, (x,))
