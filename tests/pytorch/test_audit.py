"""Audits of live runs: what is judged, how it is named, and what is found."""

import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from refnx import RefnxError  # noqa: E402
from refnx.torch import capture, run_audit  # noqa: E402
from tools.pytorch_faults import WrongResults  # noqa: E402

from .small_models import Block, RmsNorm, line_of, normal, seeded  # noqa: E402

pytestmark = pytest.mark.slow

X = normal(2, 9, 32)
TYPES = [torch.float32, torch.float16, torch.bfloat16]


def verdicts(report):
    return {node.verdict for node in report.nodes}


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_node_of_an_honest_run_is_ok(dtype):
    report = run_audit(seeded(Block).to(dtype), (X.to(dtype),), backward=True)
    assert verdicts(report) == {"ok"}
    assert {node.figures["backward"] for node in report.nodes} == {False, True}


@pytest.mark.parametrize("context", [lambda: torch.autocast("cpu"), torch.inference_mode])
def test_under_autocast_and_inference_mode(context):
    model = seeded(Block)
    with context():
        assert verdicts(run_audit(model, (X,))) == {"ok"}


def test_a_node_has_its_module_operator_and_line():
    report = run_audit(seeded(Block), (X,), backward=True)
    line = line_of(RmsNorm.forward, "rsqrt")
    names = [(node.name, node.op) for node in report.nodes]
    assert (f"norm at small_models.py:{line}", "aten.rsqrt") in names
    assert (f"norm at small_models.py:{line}, backward", "aten.mul") in names


def test_watching_changes_nothing(tmp_path):
    def run(watched):
        model = nn.Sequential(seeded(Block), nn.Dropout(), nn.Flatten(), nn.BatchNorm1d(9 * 32))
        torch.manual_seed(1)
        y = capture(model, (X,), tmp_path / "run", backward=True) if watched else model(X)
        assert all(p.grad is None for p in model.parameters())
        return y, *model.buffers(), torch.rand(3)

    assert all(map(torch.equal, run(True), run(False)))


def test_what_dropout_feeds_is_judged():
    model = nn.Sequential(nn.Dropout(0.3), seeded(Block))
    with WrongResults(lambda op, place: op == "aten.silu", "gain", 64):
        report = run_audit(model, (X.clone().requires_grad_(),), backward=True)
    assert [node.op for node in report.findings] == ["aten.silu"]
    assert [node.op for node in report.nodes if node.verdict == "unjudged"] == ["aten.bernoulli_"]


def test_an_unsupported_operator_is_unjudged_and_counted():
    report = run_audit(lambda x: torch.linalg.qr(x).Q.exp(), (X[0],))
    assert [(node.op, node.verdict) for node in report.nodes] == [
        ("aten.linalg_qr", "unjudged"),
        ("aten.exp", "ok"),
    ]
    assert "Unjudged: 1 aten.linalg_qr." in report.notes


@pytest.mark.parametrize("select", [lambda x: x.topk(20), lambda x: x.sort(descending=True)])
def test_ties_may_come_in_any_order_but_only_once(select):
    class Reordered(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            result = operator(*args, **kwargs or {})
            if isinstance(result, tuple) and not result[1].is_meta:
                result[1][:, :2] = result[1][:, order]
            return result

    x = normal(4, 40).round().clamp(max=1)
    for order, verdict in (([1, 0], "ok"), ([0, 0], "fault"), ([0, 19], "fault")):  # noqa: B007
        with Reordered():
            assert run_audit(select, (x,)).verdict == verdict


def test_an_optimisers_step_is_judged():
    layer = seeded(lambda: nn.Linear(32, 32))
    optimiser = torch.optim.AdamW(layer.parameters(), foreach=True)

    def step(x):
        layer(x).square().sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1, foreach=True)
        optimiser.step()

    report = run_audit(step, (X,))
    assert verdicts(report) == {"ok"}
    assert {"aten._foreach_addcdiv_", "aten._foreach_norm"} < {node.op for node in report.nodes}


def test_a_gradient_that_cancels_is_no_fault():
    for seed in range(4):
        x = (normal(1, 2 + seed)[:, :2] * 8).requires_grad_()
        assert not run_audit(lambda x: F.layer_norm(x, (2,)), (x,), backward=True).findings


@pytest.mark.parametrize("model", [torch.fft.fft, lambda x: x.to_sparse().to_dense()])
def test_a_run_on_unsupported_tensors_is_unjudged(model):
    assert verdicts(run_audit(model, (X,))) == {"unjudged"}


def test_a_sum_that_cancels_is_judged_by_its_terms():
    def total(x):
        return (x - x.mean(0)).sum(0)

    x = normal(100, 20, 20)
    assert verdicts(run_audit(total, (x,))) == {"ok"}

    class DropsATerm(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            y = operator(*args, **kwargs or {})
            return y - args[0][-1] if operator is torch.ops.aten.sum.dim_IntList else y

    with DropsATerm():
        assert run_audit(total, (x,)).first_bad.op == "aten.sum"


def test_memory_that_is_viewed_as_another_type():
    def without_low_bits(x):
        y = x.exp()
        y.view(torch.uint8)[..., ::4] &= 0xF0
        return y.log().view(torch.int32) + 1

    assert verdicts(run_audit(without_low_bits, (X,))) == {"ok"}


@pytest.mark.parametrize(
    ("patterns", "modules"),
    [
        ({"include": "mlp"}, {"mlp.0", "mlp.1", "mlp.2"}),
        ({"include": ["mlp.[02]", "norm"], "exclude": "*.2"}, {"mlp.0", "norm"}),
        ({"exclude": ["mlp", "qkv"]}, {"", "norm"}),
    ],
)
def test_modules_are_chosen_by_patterns(patterns, modules):
    report = run_audit(seeded(Block), (X,), backward=True, **patterns)
    assert {node.figures["module"] for node in report.nodes} == modules
    assert verdicts(report) == {"ok"}


class TestRange:
    @pytest.mark.parametrize("large", [..., (0, 3, 7)])
    def test_an_rms_norm_that_squares_in_f16(self, large):
        model, x = seeded(Block).half(), X.half()
        x[large] += 300
        assert run_audit(model, (x,)).verdict == "ok"
        model.norm.widen = False
        node = run_audit(model, (x,)).first_bad
        assert (node.verdict, node.cause, node.op) == ("range", "overflow", "aten.pow")
        assert node.name == f"norm at small_models.py:{line_of(RmsNorm.forward, 'pow')}"

    @pytest.mark.parametrize(
        ("mask", "cause", "op"),
        [
            (lambda x, hidden: x.masked_fill(hidden, -torch.inf), "masked-row", "aten._softmax"),
            (lambda x, hidden: x - hidden.half() * 65504 - 100, "overflow", "aten.sub"),
        ],
    )
    def test_a_mask_that_fills_a_row(self, mask, cause, op):
        def attend(x, hidden):
            return mask(x, hidden).softmax(-1) * 2

        hidden = torch.ones(9, 32, dtype=torch.bool).triu(1)
        assert run_audit(attend, (X.half(), hidden)).verdict == "ok"
        hidden[4] = True
        node = run_audit(attend, (X.half(), hidden)).first_bad
        assert (node.verdict, node.cause, node.op) == ("range", cause, op)

    def test_gradients_that_underflow_get_a_loss_scale_that_keeps_them(self):
        layer = seeded(lambda: nn.Linear(32, 32)).half()

        def loss(x, scale):
            return layer(x).float().square().mean() * 1e-5 * scale

        node = run_audit(loss, (X.half(), 1), backward=True).first_bad
        assert (node.verdict, node.cause) == ("range", "underflow")
        power = int(node.detail.partition("loss scale of 2^")[2].split()[0])
        assert run_audit(loss, (X.half(), 2.0**power), backward=True).verdict == "ok"


class TestWrongResults:
    @pytest.mark.parametrize("dtype", TYPES, ids=str)
    @pytest.mark.parametrize(
        ("op", "module"), [("aten.addmm", "qkv"), ("aten.silu_backward", "mlp.1")]
    )
    def test_the_node_alone_is_a_fault(self, op, module, dtype):
        ulps = 1024 if dtype == torch.float32 else 64
        model = seeded(Block).to(dtype)
        with WrongResults(lambda name, count: (name, count) == (op, 0), "one channel", ulps):
            report = run_audit(model, (X.to(dtype),), backward=True)
        (node,) = report.findings
        assert (node.verdict, node.op, node.figures["module"]) == ("fault", op, module)

    def test_reports_and_a_script_that_runs_without_refnx(self, tmp_path):
        files = {name: tmp_path / name for name in ("json", "html", "extract")}
        model = nn.Sequential()
        model.add_module('<b>\'"""', seeded(Block).bfloat16())
        with WrongResults(lambda op, count: (op, count) == ("aten.addmm", 1), "gain", 16):
            report = run_audit(model, (X.bfloat16(),), **files)
        assert "12.5% too large" in report.first_bad.detail
        assert json.loads(files["json"].read_text())["counts"]["fault"] == 1
        assert "<b>'" not in files["html"].read_text()
        script = files["extract"] / "reproduce.py"
        assert "refnx" not in script.read_text()
        printed = subprocess.check_output([sys.executable, script], text=True).splitlines()
        theirs, ours = (float(line.split("error ")[1].split(",")[0]) for line in printed[1:])
        assert ours < 0.002
        assert theirs == pytest.approx(0.125, rel=0.05)


def test_generate_with_a_cache():
    from tools.pytorch_models import llama_config

    transformers = pytest.importorskip("transformers")
    model = seeded(lambda: transformers.LlamaForCausalLM(llama_config(layers=1))).bfloat16()
    kwargs = {"max_new_tokens": 3, "do_sample": False, "use_cache": True}
    report = run_audit(model.generate, (torch.tensor([[5, 6, 7]]),), kwargs=kwargs)
    assert verdicts(report) == {"ok"}
    assert sum(node.figures["module"] == "lm_head" for node in report.nodes) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "mpl"}, "no module's name matches 'mpl'"),
        ({"exclude": 3}, "exclude"),
        ({"exclude": "*"}, "ran no operator"),
        ({"kwargs": [1]}, "kwargs must be a dictionary"),
        ({"spec": F.relu}, "must both be modules"),
        ({"json": "missing/report.json"}, "missing"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(RefnxError, match=message):
        run_audit(seeded(Block), (X,), **options)


def test_a_backward_pass_needs_a_gradient():
    with pytest.raises(RefnxError, match="no result of the model requires a gradient"):
        run_audit(seeded(Block).requires_grad_(False), (X,), backward=True)


@pytest.mark.parametrize(
    ("gain", "expected"), [(1, ("precision", "close")), (1.25, ("fault", None))]
)
def test_the_scores_gradients_underflow_in_long_attention(gain, expected):
    """Most are below f16's least value, in which the kernel holds them. A gain still shows."""

    class Scaled(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            results = operator(*args, **kwargs or {})
            backward = "attention" in str(operator) and "backward" in str(operator)
            return (results[0] * gain, *results[1:]) if backward else results

    class Backward(nn.Module):
        def forward(self, upstream, q, k, v, y, sums):
            operator = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
            return operator(upstream, q, k, v, y, sums, 0.0, False, scale=1.0)

    upstream, q, k, v = normal(4, 1, 1, 1500, 64)
    upstream, q, k, v = (x.half() for x in (upstream * 1e-4, q / 2, k + 1, v))
    saved = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, scale=1.0)
    with Scaled():
        (node,) = run_audit(Backward(), (upstream, q, k, v, *saved)).nodes
    assert (node.verdict, node.figures["match"]) == expected
