"""Audits of Hugging Face models, forward and backward."""

from collections import Counter

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from transformers.models.t5.modeling_t5 import T5LayerFF  # noqa: E402

from refnx.torch import run_audit  # noqa: E402
from tools.pytorch_models import MODELS  # noqa: E402

from .cases import TYPES  # noqa: E402
from .narrow_kernels import LONG_ATTENTION, NARROW_KERNELS  # noqa: E402
from .small_models import line_of  # noqa: E402

pytestmark = pytest.mark.slow

IN_CI = {("llama", "f16"), ("llama", "autocast"), ("distilgpt2", "bf16")}
RUNS = [
    pytest.param(name, mode, marks=[pytest.mark.thorough] * ((name, mode) not in IN_CI))
    for mode in (*TYPES, "autocast")
    for name in MODELS
]


@pytest.mark.parametrize(("name", "mode"), RUNS)
def test_no_false_alarm(name, mode):
    def true_finding(node):
        if node.verdict == "range":
            return (mode, node.cause, node.figures["backward"]) == ("f16", "underflow", True)
        narrow = node.op.removeprefix("aten.") in NARROW_KERNELS
        narrow |= name == "whisper-tiny" and node.op == f"aten.{LONG_ATTENTION}"
        return mode != "f32" and node.verdict == "precision" and narrow

    model, inputs = MODELS[name](TYPES.get(mode, torch.float32))
    with torch.autocast("cpu", enabled=mode == "autocast"):
        report = run_audit(model, (), kwargs=inputs, backward=True)
    print(name, mode, report, Counter((node.op, node.cause) for node in report.findings))
    assert [(n.name, n.op, n.detail) for n in report.findings if not true_finding(n)] == []
    unjudged = [(n.name, n.op, n.detail) for n in report.nodes if n.verdict == "unjudged"]
    assert len(unjudged) <= len(report.nodes) / 100, unjudged


def test_t5_overflows_in_f16_without_its_clamps(monkeypatch):
    """The run in f32 shows where a value first passes f16's largest: at a residual addition."""
    model, inputs = MODELS["flan-t5-small"](torch.float32)
    too_large = []
    for path, module in model.named_modules():
        if path.endswith((".wo", ".layer.0", ".layer.1")):
            module.register_forward_hook(
                lambda _, x, y, path=path: too_large.extend([path] * bool(y[0].abs().max() > 65504))
            )
    clamp = torch.clamp
    # PyTorch's own shape inference clamps too.
    monkeypatch.setattr(torch, "clamp", lambda x, *a, **k: clamp(x, *a, **k) if x.is_meta else x)
    with torch.no_grad():
        model(**inputs)
        first = too_large[0]
        node = run_audit(model.half(), (), kwargs=inputs).first_bad
    line = line_of(T5LayerFF.forward, "hidden_states + self.dropout(")
    assert (node.verdict, node.cause) == ("range", "overflow")
    assert node.name == f"{first} at modeling_t5.py:{line}"
