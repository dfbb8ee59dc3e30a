"""The mixed graph on real f16 shaders. `. .ci/webgpu` provides them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refnx
from refnx.frontends.vit.checkpoint import Weight
from refnx.frontends.vit.graph import Network, Options
from refnx.runners.registry import open_runner
from refnx.vit import Backbone, backbone
from tests.support.command import refnx_command
from tests.vit.support import saved, tiny_weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("webgpu")]


def blocks(width, heads, seed, zeroed=()):
    random, weights = np.random.default_rng(seed), {}
    layers = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for block in ("backbone.blocks.0", "backbone.blocks.1"):
        for name, (rows, columns) in layers.items():
            scale = 0 if name in zeroed else (columns * width) ** -0.5
            weights[f"{block}.{name}.weight"] = random.normal(
                0, scale, (rows * width, columns * width)
            )
            weights[f"{block}.{name}.bias"] = random.normal(0, scale, rows * width)
        for norm in (f"{block}.norm1", f"{block}.norm2", "backbone.last_norm"):
            weights[f"{norm}.weight"], weights[f"{norm}.bias"] = random.normal(1, 0.2, (2, width))
    checkpoint = {name: Weight(x.shape, x.copy) for name, x in weights.items()}
    network = Network(checkpoint, Options("tokens", heads=heads))
    network.weights.update(network.read())
    return network.outline()


@st.composite
def cases(draw):
    heads, seed = draw(st.integers(1, 3)), draw(st.integers(0, 1000))
    width = heads * draw(st.sampled_from([10, 16, 80]))
    x = np.random.default_rng(seed).standard_normal((1, draw(st.integers(1, 40)), width))
    return (width, heads, seed), {"tokens": (x * draw(st.sampled_from([0.01, 1, 30]))).astype("f")}


@settings(max_examples=8)
@given(cases())
def test_it_errs_no_more_than_an_f16_accumulator_explains(case):
    model, feeds = blocks(*case[0]), case[1]
    exact, stepwise = (
        refnx.Interpreter(model, arithmetic=name).run(None, feeds)[0]
        for name in ("exact", "stepwise")
    )
    with open_runner("webgpu", model) as runner:
        error = np.linalg.norm(runner.run(feeds)["features"] - exact)
        assert list(runner.record()["placement"]) == ["WebGpuExecutionProvider"]
    assert error <= 3 * np.linalg.norm(stepwise - exact) < 0.05 * np.linalg.norm(exact)


@settings(max_examples=5)
@given(cases())
def test_zero_weights_leave_the_residual_exact(case):
    model, feeds = blocks(*case[0], zeroed=("attn.proj", "mlp.fc2")), case[1]
    with open_runner("webgpu", model) as runner:
        tensors = runner.run(feeds, expose=True)
    assert tensors["backbone.blocks.1.mlp.fc1.gelu"].any()
    assert tensors["backbone.blocks.1"].tobytes() == feeds["tokens"].tobytes()


def test_it_passes_the_backbone_s_probe(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backbone, "_failures", [])
    options = {"variant": "heatmaps", "heads": 2, "cache": tmp_path}
    image = np.random.default_rng(0).standard_normal((1, 3, 256, 192), np.float32)
    checkpoint = saved(tiny_weights(), tmp_path)
    gpu, cpu = (Backbone(checkpoint, device=on, **options).run(image) for on in ("webgpu", "cpu"))
    assert (gpu.device, caplog.messages) == ("webgpu", [])
    assert 0 < np.abs(gpu.outputs["heatmaps"] - cpu.outputs["heatmaps"]).max() < 0.05


def test_the_audit_finds_no_fault(tmp_path):
    command = ("audit", "--model", "vit-tiny", "--on", "webgpu", "--json", tmp_path / "report.json")
    assert "of 17 peaks moved" in refnx_command(*command).out
    report = json.loads((tmp_path / "report.json").read_text())
    findings = [node for node in report["nodes"] if node["verdict"] != "ok"]
    assert {(node["op"], node["verdict"], node["cause"]) for node in findings} == {
        ("MatMul", "precision", "fp16-accumulation")
    }
