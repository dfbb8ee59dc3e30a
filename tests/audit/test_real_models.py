"""Audits of real models on real runtimes."""

from collections import Counter

import pytest

import refnx
from refnx.runners.registry import try_runner
from tools.faults import Bench
from tools.halved import halved_path
from tools.pretrained import model_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("on", ["cpu", "fast", "openvino"])
@pytest.mark.parametrize("name", ["resnet50", "vit-b", "minilm", "whisper-encoder", "autoencoder"])
def test_no_false_alarm_in_f32(name, on):
    report = refnx.run_audit(model_path(name), on=on)
    assert report.findings == []
    assert sum(node.verdict == "ok" for node in report.nodes) > 0.95 * len(report.nodes)


def test_no_false_alarm_where_f16_is_held_wider_than_shown():
    assert refnx.run_audit(halved_path("vit-b"), on="cpu").verdict == "ok"


def test_webgpu_s_f16_accumulator_is_confirmed_bit_for_bit(webgpu):
    report = refnx.run_audit(halved_path("minilm"), on="webgpu")
    products = {(n.verdict, n.cause, n.figures["match"]) for n in report.nodes if n.op == "MatMul"}
    assert products == {("precision", "fp16-accumulation", "bit-exact")}
    # Its Softmax also sums in f16. Every other node only inherits.
    assert {node.op for node in report.findings} <= {"MatMul", "Softmax"}
    assert report.verdict == "precision"


def test_webgpu_s_f16_convolutions_are_confirmed_bit_for_bit(webgpu, tmp_path):
    refnx.run_forecast("iresnet-tiny", repair=tmp_path / "half.onnx")
    report = refnx.run_audit(tmp_path / "half.onnx", on="webgpu")
    found = {(n.cause, n.figures["match"]) for n in report.nodes if n.op == "Conv"}
    assert (report.verdict, found) == ("precision", {("fp16-accumulation", "bit-exact")})


def test_openvino_s_bf16_is_named():
    if "no bf16" in try_runner("openvino:bf16").detail:
        pytest.skip("this CPU has no bf16")
    report = refnx.run_audit(model_path("minilm"), on="openvino:bf16")
    assert {(n.verdict, n.cause) for n in report.findings} == {("precision", "bf16-operands")}
    assert all(node.verdict == "precision" for node in report.nodes if node.op == "MatMul")


def test_planted_faults_are_located():
    planted, located = [], Counter()
    for name in ("minilm", "resnet50"):
        bench = Bench(name)
        for tensors, faults in bench.runs(3, 24, seed=2):
            found = bench.audited(tensors)
            assert found <= {fault.node for fault in faults}
            located.update(fault.node in found for fault in faults)
            planted += faults
    assert len(planted) >= 100
    assert len({fault.kind for fault in planted}) >= 10
    assert sum(fault.size == 1e-4 for fault in planted) >= 10
    assert located[True] >= 0.98 * len(planted)
