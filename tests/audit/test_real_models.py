"""Audits of real models on real runtimes."""

import numpy as np
import pytest

import refnx
from refnx.runners.registry import try_runner
from tests.support.marks import thorough
from tools.fault_kinds import GROSS, SIZED
from tools.faults import Bench
from tools.halved import halved_path
from tools.node_by_node import MODELS
from tools.pretrained import model_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("on", ["cpu", "fast", "openvino"])
@pytest.mark.parametrize(
    "name", ["resnet50", "minilm", *thorough("vit-b", "whisper-encoder", "autoencoder")]
)
def test_no_false_alarm_in_f32(name, on):
    report = refnx.run_audit(model_path(name), on=on)
    assert report.findings == []
    assert sum(node.verdict == "ok" for node in report.nodes) > 0.95 * len(report.nodes)


@pytest.mark.parametrize("name", ["minilm", *thorough("vit-b")])
def test_no_false_alarm_where_f16_is_held_wider_than_shown(name):
    assert refnx.run_audit(halved_path(name), on="cpu").verdict == "ok"


def test_webgpu_s_f16_accumulator_is_confirmed_bit_for_bit(webgpu):
    report = refnx.run_audit(halved_path("minilm"), on="webgpu")
    products = {(n.verdict, n.cause, n.figures["match"]) for n in report.nodes if n.op == "MatMul"}
    assert products == {("precision", "fp16-accumulation", "bit-exact")}
    # Its reductions also sum in f16. Every other node only inherits.
    assert {node.op for node in report.findings} <= {"MatMul", "ReduceMean", "Softmax"}
    assert {(n.cause, n.figures["match"]) for n in report.findings} == {
        ("fp16-accumulation", "bit-exact")
    }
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


def lines(trials):
    return "\n".join(map(str, trials))


def test_planted_faults_are_located_in_f32():
    # 1024 ULPs are about 1e-4 of the tensor's root mean square, and 65536 about 1e-2.
    sizes, trials = [1024, 8192, 65536, None], []
    for name in ("minilm", "resnet50"):
        trials += Bench(name).trials(sizes, count=3, faults=24, seed=2)
    assert len(trials) >= 100
    assert len({trial.fault.kind for trial in trials}) >= 10
    assert sum(trial.fault.ulps == 1024 for trial in trials) >= 10
    assert not {alarm for trial in trials for alarm in trial.false_alarms}
    missed = [trial for trial in trials if trial.verdict != "fault"]
    assert len(missed) <= 0.02 * len(trials), lines(missed)


@pytest.mark.parametrize("type_name", ["f16", *thorough("bf16")])
def test_planted_faults_are_located_in_narrow_types(type_name):
    small, large = [], []
    for name in MODELS:
        # A run of the ResBlock has room for three faults.
        bench, count = Bench(name, type_name), 5 if name == "resblock" else 1
        small += bench.trials([4], count=count)
        large += bench.trials([16, None], count=count)
    assert min(len(small), len(large)) >= 80
    assert {trial.fault.kind for trial in small} == set(SIZED)
    assert {trial.fault.kind for trial in large} == {*SIZED, *GROSS}
    assert not {alarm for trial in small + large for alarm in trial.false_alarms}
    missed = [trial for trial in small if not trial.located]
    assert len(missed) <= 0.05 * len(small), lines(missed)
    missed = [trial for trial in large if not trial.located]
    assert not missed, lines(missed)


def test_outputs_alone_are_never_ok_where_they_say_little():
    model = model_path("minilm-quantised")
    zeros = {"last_hidden_state": np.zeros((1, 32, 384), "f4")}
    assert refnx.run_audit(model, seed=0, outputs=zeros).verdict == "fault"
    assert refnx.run_audit(model, on="cpu", keep="outputs").verdict == "unjudged"
    report = refnx.run_audit(halved_path("flan-t5-encoder"), on="cpu", keep="outputs")
    assert (report.verdict, report.first_bad.cause) == ("range", "overflow")
