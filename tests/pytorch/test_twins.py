"""Kernels that PyTorch does not dispatch: unjudged alone, and judged against a plain twin."""

import copy

import pytest
import rich

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402

from refnx.torch import run_audit  # noqa: E402
from tools.pytorch_faults import WAYS, Kernel  # noqa: E402

from .cases import TYPES, in_turn  # noqa: E402
from .small_models import Block, normal, seeded  # noqa: E402

pytestmark = pytest.mark.slow


def with_module(path, build, dtype=torch.bfloat16):
    """A block with one module replaced, its twin, and an input."""
    twin = seeded(Block).to(dtype)
    model = copy.deepcopy(twin)
    model.set_submodule(path, build(model.get_submodule(path)))
    return model, twin, (normal(2, 9, 32, dtype=dtype).requires_grad_(),)


def places(report, verdict):
    nodes = (node for node in report.nodes if node.verdict == verdict)
    return {(node.figures["module"], node.figures["backward"]) for node in nodes}


@torch.library.custom_op("refnx_tests::silu", mutates_args=())
def custom_silu(x: torch.Tensor, gain: float) -> torch.Tensor:
    return (F.silu(x.float()) * gain).to(x.dtype)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_without_a_twin_a_kernel_is_unjudged_and_counted():
    model, _, args = with_module("norm", lambda plain: Kernel(plain, ("gain", 64)))
    report = run_audit(model, args)
    # It allocates out of sight too.
    (node,) = (node for node in report.nodes if node.verdict != "ok")
    assert (node.verdict, node.figures["module"]) == ("unjudged", "qkv")
    assert "first operator that reads it" in node.detail
    assert "Unjudged: 1 opaque kernel." in report.notes


def test_a_run_that_ends_in_such_a_kernel_is_unjudged(capsys):
    report = run_audit(Kernel(seeded(Block)), (normal(2, 9, 32),))
    assert report.verdict == "unjudged"
    rich.print(report)
    assert "spec=" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
@pytest.mark.parametrize("path", ["norm", "mlp"])
def test_a_correct_kernel_is_ok(path, dtype):
    model, twin, args = with_module(path, Kernel, dtype)
    report = run_audit(model, args, backward=True, spec=twin)
    assert {node.verdict for node in report.nodes} == {"ok"}
    assert sum(node.op == "Kernel" for node in report.nodes) == 2


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("path", ["norm", "mlp"])
def test_a_wrong_kernel_is_located(path, backward, tmp_path):
    model, twin, args = with_module(path, lambda plain: Kernel(plain, ("gain", 16), backward))
    report = run_audit(model, args, backward=True, spec=twin, extract=tmp_path / "case")
    assert places(report, "fault") == {(path, backward)}
    assert len(report.findings) == 1
    script = tmp_path / "case" / "reproduce.py"
    names = {"__file__": str(script)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", [script])
        exec(script.read_text(), names)
    assert any(x.shape == args[0].shape for x in names["tensors"].values())


@pytest.mark.parametrize(("gain", "verdict"), [(1, "ok"), (1.05, "fault")])
def test_a_custom_operator(gain, verdict):
    model, twin, args = with_module("mlp.1", lambda _: Calling(lambda x: custom_silu(x, gain)))
    with torch.no_grad():
        assert places(run_audit(model, args), "unjudged") == {("mlp.1", False)}
        report = run_audit(model, args, spec=twin)
    assert (report.verdict, places(report, "unjudged")) == (verdict, set())


def test_an_operator_with_no_lowering_is_judged_by_its_twin():
    model, args = seeded(lambda: nn.LSTM(8, 16)), (normal(3, 2, 8),)
    report = run_audit(model, args, spec=copy.deepcopy(model), backward=True)
    assert {node.verdict for node in report.nodes} == {"ok"}


@pytest.mark.parametrize(("gain", "findings"), [(1, 0), (4, 1)])
def test_a_kernel_may_break_a_tie_the_other_way(gain, findings):
    class Router(nn.Module):
        def forward(self, x):
            return x.exp().gather(-1, x.round().argsort(-1)[:, :1])

    def last_of_equals(x):
        return (gain * x.exp()).flip(-1).gather(-1, x.round().flip(-1).argmin(-1, keepdim=True))

    x = torch.arange(4) * 2 + normal(400, 4).tanh() / 3
    x[:5, 1] -= 2
    report = run_audit(Calling(last_of_equals), (x,), spec=Router())
    assert len(report.findings) == findings


def test_a_triton_kernel():
    pytest.importorskip("triton")
    from .triton_kernels import rows

    class Norm(nn.Module):
        def __init__(self, plain):
            super().__init__()
            self.weight = plain.weight

        def forward(self, x):
            return rows.Norm.apply(x.flatten(0, 1), self.weight, None).view_as(x)

    model, twin, args = with_module("norm", Norm, torch.float32)
    alone = run_audit(model, args, backward=True)
    assert places(alone, "unjudged") == {("norm", False), ("norm", True)}
    # The kernel's epsilon is not the twin's.
    assert rows.EPSILON == 1e-5
    report = run_audit(model, args, backward=True, spec=twin)
    assert places(report, "unjudged") == set()
    small = run_audit(model, (args[0] / 100,), backward=True, spec=twin)
    assert places(small, "fault") == {("norm", False), ("norm", True)}


def test_a_compiled_block():
    model, twin, args = with_module("norm", torch.compile)
    alone = run_audit(model, args, backward=True)
    assert places(alone, "unjudged") == {("norm", False), ("norm", True)}
    report = run_audit(model, args, backward=True, spec=twin)
    assert {node.verdict for node in report.nodes} == {"ok"}
    twin.norm.forward = lambda x: x * 1.5
    assert ("norm", False) in places(run_audit(model, args, spec=twin), "fault")


@pytest.mark.parametrize(("way", "type_name"), in_turn(WAYS, ["f16", "bf16"], every=1))
def test_planted_faults_of_4_ulps_are_located(way, type_name):
    pytest.importorskip("transformers")
    trials = WAYS[way](TYPES[type_name], 4, seed=0)
    missed = [trial for trial in trials if not trial.located]
    assert len(trials) >= 15
    assert len(missed) <= 0.05 * len(trials), missed
