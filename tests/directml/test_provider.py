"""What the runner and `refnx.vit` assume, against the real provider. `.ci/directml` runs these."""

import json

import numpy as np
import pytest
from onnx import helper

import refnx
from refnx.runners.adapters import adapters
from refnx.runners.registry import open_runner, try_runner
from refnx.vit import Backbone, backbone
from tests.support.models import model_of, normal
from tests.vit.support import saved, tiny_weights

pytestmark = pytest.mark.slow
node = helper.make_node
HALVES = {"x": np.eye(2, dtype=np.float16)}
IMAGE = normal(1, 3, 256, 192)


@pytest.fixture(scope="module", autouse=True)
def _directml():
    if not try_runner("directml").usable:
        pytest.skip("DirectML needs Windows, or .ci/directml")


def test_the_adapter_is_listed_and_can_be_chosen():
    adapter = adapters("directml")[0]
    assert adapter.megabytes > 0
    on = f"directml:{adapter.index}"
    assert [row.usable for row in refnx.devices() if row.runner == on] == [True]
    assert try_runner(f"{on},no-metacommands").usable
    assert not try_runner("directml:99").usable


def test_an_f16_model_that_runs_wholly_on_the_cpu_is_refused():
    model = model_of([node("Det", "x", "y")], HALVES, opset=17)
    with pytest.raises(refnx.RefnxError, match="takes none of its nodes"):
        open_runner("directml", model).run(HALVES)


def test_an_f16_node_on_the_cpu_is_reported(tmp_path):
    nodes = [node("MatMul", "xx", "a"), node("Det", "a", "b", "det"), node("Sin", "b", "y")]
    (record,) = refnx.run(model_of(nodes, HALVES, opset=17), tmp_path, on="directml").records
    assert record["on_cpu"] == ["det"]
    assert record["placement"] == {"DmlExecutionProvider": 2, "CPUExecutionProvider": 1}


def test_a_tensor_that_its_fusion_would_remove_can_be_exposed():
    feeds = {"x": normal(4, 4)}
    model = model_of([node("Add", "xx", "a"), node("Relu", "a", "y")], feeds, opset=17)
    with open_runner("directml", model) as runner:
        assert runner.run(feeds, expose=["a"])["a"].tolist() == (2 * feeds["x"]).tolist()


def test_a_node_that_it_cannot_build_is_named_and_skipped():
    feeds = {"x": normal(4, 4)}
    nodes = [node("Cast", "x", "a", to=16), node("Abs", "a", "b", "abs")]
    nodes += [node("Cast", "b", "c", to=1), node("Add", "cx", "y")]
    model = model_of(nodes, feeds, opset=17)
    with pytest.raises(refnx.RefnxError, match=r"fails on is node 'abs'.*--skip-failing"):
        refnx.run_audit(model, on="directml")
    report = refnx.run_audit(model, on="directml", skip_failing=True)
    assert [each.verdict for each in report.nodes] == ["ok", "unjudged", "ok", "ok"]


def head_shapes(variant, width=160):
    """Of the tensors that the checkpoint of vit-tiny lacks."""
    if variant == "wilor":
        net, shapes = "refine_net.deconv", {}
        shapes[f"{net}.first_conv.0.weight"] = (80, width, 1, 1)
        shapes[f"{net}.first_conv.0.bias"] = (80,)
        for branch, index, inputs, outputs in ((0, 0, 80, 40), (1, 0, 80, 40), (1, 3, 40, 20)):
            shapes[f"{net}.deconv.{branch}.{index}.weight"] = (inputs, outputs, 4, 4)
            for part in ("weight", "bias", "running_mean", "running_var"):
                shapes[f"{net}.deconv.{branch}.{index + 1}.{part}"] = (outputs,)
        return shapes
    head, size = "smpl_head.transformer", 64
    layers = {"0.fn.to_qkv": (3 * size, size), "1.fn.to_q": (size, size)}
    shapes = {f"{head}.transformer.layers.0.{name}.weight": x for name, x in layers.items()}
    layers = {f"{index}.norm": (size,) for index in range(3)} | {"1.fn.to_kv": (2 * size, width)}
    square = ("0.fn.to_out.0", "1.fn.to_out.0", "2.fn.net.0", "2.fn.net.3")
    layers |= dict.fromkeys(square, (size, size))
    biased = {f"{head}.transformer.layers.0.{name}": x for name, x in layers.items()}
    for name, shape in (biased | {f"{head}.to_token_embedding": (size, 1)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes | {f"{head}.pos_embedding": (1, 1, size)}


@pytest.mark.parametrize("precision", ["f32", "mixed"])
@pytest.mark.parametrize("variant", ["tokens", "heatmaps", "wilor", "hmr2"])
def test_every_node_of_a_vit_runs_there_with_no_fault(variant, precision, tmp_path):
    weights, random = tiny_weights(), np.random.default_rng(0)
    for name, shape in head_shapes(variant).items() if variant in ("wilor", "hmr2") else ():
        x = random.uniform(0.5, 1, shape) if len(shape) == 1 else random.normal(0, 0.1, shape)
        weights[name] = x.astype(np.float32)
    path = tmp_path / "vit.onnx"
    refnx.vit.build(saved(weights, tmp_path), path, variant=variant, precision=precision, heads=2)
    report = refnx.run_audit(path, on="directml", dims={"T": 24} if variant == "tokens" else None)
    assert list(json.loads(report.json())["run"]["placement"]) == ["DmlExecutionProvider"]
    others = [each for each in report.nodes if each.verdict != "ok"]
    # Direct3D may cut a conversion to f16 toward zero, and a GPU may sum in f16.
    allowed = ("truncation", "fp16-accumulation") if precision == "mixed" else ()
    assert [(n.name, n.verdict, n.detail) for n in others if n.cause not in allowed] == []


def test_the_backbone_passes_its_probe_and_falls_back_on_an_overflow(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backbone, "_failures", [])
    options = {"variant": "heatmaps", "heads": 2, "cache": tmp_path / "cache"}
    checkpoint = saved(tiny_weights(), tmp_path)
    with Backbone(checkpoint, device="directml", **options) as gpu:
        first = gpu.run(IMAGE)
    assert (first.device, caplog.messages) == ("directml", [])
    with Backbone(checkpoint, device="cpu", **options) as cpu:
        assert (
            0 < np.abs(first.outputs["heatmaps"] - cpu.run(IMAGE).outputs["heatmaps"]).max() < 0.05
        )

    entries = sorted((tmp_path / "cache").iterdir())
    with Backbone(checkpoint, device="directml", **options) as again:
        assert again.cache_key == first.cache_key
        assert again.run(IMAGE * np.float32(1e37)).device == "cpu"
    assert "not finite" in caplog.text
    assert sorted((tmp_path / "cache").iterdir()) == entries
