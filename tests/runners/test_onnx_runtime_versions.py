"""What must hold on each ONNX Runtime: the latest, and 1.24, which is the last to have DirectML."""

import numpy as np
import onnx
import pytest
from onnx import helper

import refnx
import refnx.vit
from refnx import RefnxError
from refnx.runners.registry import open_runner
from tests.support.command import assert_refused, refnx_command
from tests.support.models import f32, model_of, normal
from tests.vit.support import saved, tiny_weights

pytestmark = pytest.mark.slow
node = helper.make_node
HALVES = {"x": np.eye(2, dtype=np.float16)}
NEWEST = onnx.defs.onnx_opset_version()


def newest_model(nodes, feeds, **options):
    """As onnx's helpers make it unless told otherwise."""
    model = model_of(nodes, feeds, opset=NEWEST, **options)
    model.ir_version = onnx.IR_VERSION
    return model


def loads(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).get_outputs()


@pytest.mark.usefixtures("webgpu")
def test_an_f16_model_that_runs_wholly_on_the_cpu_is_refused():
    with open_runner("webgpu", model_of([node("Det", "x", "y")], HALVES, opset=17)) as runner:
        for _ in range(2):
            with pytest.raises(RefnxError, match="takes none of its nodes"):
                runner.run(HALVES)


@pytest.mark.usefixtures("webgpu")
@pytest.mark.parametrize("name", ["", 'a "name"\\\n'])
def test_an_f16_node_on_the_cpu_is_reported(tmp_path, caplog, name):
    nodes = [node("MatMul", "xx", "a"), node("Det", "a", "b", name), node("Sin", "b", "y")]
    (record,) = refnx.run(model_of(nodes, HALVES, opset=17), tmp_path, on="webgpu").records
    assert record["placement"] == {"WebGpuExecutionProvider": 2, "CPUExecutionProvider": 1}
    assert record["on_cpu"] == [name or "Det"]
    assert caplog.messages == ["webgpu leaves 1 of 3 nodes to the CPU: 'Det'"]


@pytest.mark.parametrize(
    ("ir_version", "opset", "message"),
    [(onnx.IR_VERSION + 5, 17, "IR version"), (10, NEWEST, f"it has opset {NEWEST}")],
)
def test_a_file_that_is_too_new_gets_advice_that_works(tmp_path, ir_version, opset, message):
    model = model_of([node("Relu", "x", "y")], {"x": f32(1)}, opset=opset)
    model.ir_version = ir_version
    onnx.save(model, old := tmp_path / "m.onnx")
    outcome = refnx_command("run", "--model", old, "--on", "cpu", "--out", tmp_path / "dump")
    if outcome.status or opset == 17:
        assert_refused(outcome, message, "loads up to", "refnx convert MODEL --out")
    assert refnx_command("convert", old, "--out", tmp_path / "new.onnx").status == 0
    assert loads(tmp_path / "new.onnx")


def test_errors_name_the_node_and_no_source_line(tmp_path):
    model = model_of([node("Add", "xw", "y", "sum")], {"x": f32(1, 2)}, weights={"w": f32(1, 2, 3)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    with open_runner("cpu", model) as runner, pytest.raises(RefnxError) as raised:
        runner.run({"x": f32(1, 2)})
    assert "the model: node 'sum' (Add): axis == 1" in str(raised.value)


def test_the_models_that_refnx_writes_load(tmp_path):
    refnx.vit.build(
        saved(tiny_weights(), tmp_path), tmp_path / "vit.onnx", variant="heatmaps", heads=2
    )
    assert loads(tmp_path / "vit.onnx")
    assert loads(refnx.convert("resblock", tmp_path / "resblock.onnx"))

    feeds, nodes = {"x": normal(4, 4)}, [node("MatMul", "xx", "a"), node("Relu", "a", "y")]
    wrong = {"a": feeds["x"], "y": feeds["x"]}
    refnx.run_audit(newest_model(nodes, feeds), outputs=wrong, inputs=feeds, extract=tmp_path / "x")
    assert loads(tmp_path / "x" / "model.onnx")

    model = model_of(nodes, feeds, opset=25)
    model.ir_version = onnx.IR_VERSION
    model.opset_import.add(domain="ai.onnx.ml", version=99)
    onnx.save(model, tmp_path / "m.onnx")
    refnx_command("forecast", "--model", tmp_path / "m.onnx", "--repair", tmp_path / "mixed.onnx")
    assert loads(tmp_path / "mixed.onnx")
