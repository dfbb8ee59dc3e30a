"""The runners on the real ONNX Runtime, WebGPU and OpenVINO."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import refnx
from refnx.runners.registry import open_runner, try_runner
from refnx.storage.golden_folders import open_tensors
from tests.support.command import assert_refused, refnx_command
from tests.support.hub_cache import cached
from tests.support.models import assert_identical, f16, f32, model_of

pytestmark = pytest.mark.slow
node = helper.make_node


@pytest.mark.parametrize(
    ("on", "least", "most"),
    [("cpu", 0, 1e-5), ("webgpu", 0, 1e-5), ("openvino", 0, 1e-5), ("openvino:bf16", 1e-4, 2e-2)],
)
def test_every_tensor_is_near_the_golden_s(request, tmp_path, on, least, most):
    if on == "webgpu":
        request.getfixturevalue("webgpu")
    if "no bf16" in try_runner(on).detail:
        pytest.skip("this CPU has no bf16")
    golden = refnx.write_golden("resblock", tmp_path / "golden", keep="all")
    rows = refnx.diff(
        golden.folder, refnx.run("resblock", tmp_path / "d", on=on, keep="all").folder
    )
    assert (len(rows), [row.note for row in rows if row.note]) == (8, [])
    assert least < max(row.relative_l2 for row in rows) < most


@pytest.mark.parametrize("on", ["cpu", "openvino"])
def test_types_that_numpy_lacks_scalars_and_booleans(on):
    feeds = {"x": np.array([[1.5, -3], [0, 7]], ml_dtypes.bfloat16).T, "s": np.array(2, "f")}
    nodes = [
        node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        node("Mul", ["wide", "s"], ["doubled"]),
        node("Greater", ["doubled", "s"], ["large"]),
        node("Shape", ["large"], ["shape"]),
        node("Cast", ["doubled"], ["y"], to=TensorProto.BFLOAT16),
    ]
    model = model_of(nodes, feeds, ("y", "shape"), opset=17)
    with open_runner(on, model) as runner:
        tensors = runner.run(feeds, expose=True)
    assert len(tensors) == 5
    expected = refnx.Interpreter(model).run(list(tensors), feeds)
    for pair in zip(tensors.values(), expected, strict=True):
        assert_identical(*pair)


def test_a_sequence_among_the_intermediates_is_left_out(tmp_path):
    nodes = [
        node("SplitToSequence", ["x"], ["s"]),
        node("ConcatFromSequence", ["s"], ["y"], axis=0),
    ]
    model = model_of(nodes, feeds := {"x": f32(1, 2)}, opset=17)
    refnx.run(model, tmp_path, on="cpu", inputs=feeds, keep="all")
    assert list(open_tensors(tmp_path)) == ["x", "y"]


def test_the_cpu_provider_s_wide_f16_is_caught(tmp_path):
    nodes = [node("MatMul", ["x", "x"], ["large"]), node("Mul", ["large", "small"], ["y"])]
    feeds = {"x": f16(300, 300), "small": f16(0.01)}
    dump = refnx.run(model_of(nodes, feeds, opset=17), tmp_path, on="cpu", inputs=feeds, keep="all")
    (record,) = dump.records
    assert np.isinf(open_tensors(tmp_path)["large"])
    assert record["contradicted"] == ["large"] or "y" in record["changed_by_exposing"]


@pytest.mark.usefixtures("webgpu")
def test_a_model_that_the_gpu_cannot_take_is_refused():
    feeds = {"x": np.ones((2, 2), np.float32)}
    runner = open_runner("webgpu", model_of([node("Det", ["x"], ["y"])], feeds, opset=17))
    with runner, pytest.raises(refnx.RefnxError, match="takes none of its nodes"):
        runner.run(feeds)


@pytest.mark.parametrize("on", ["cpu", "openvino"])
def test_a_runtime_s_error_is_one_line(tmp_path, on):
    model = model_of([node("Unheard", ["x"], ["y"])], {"x": f32(1)}, opset=17)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command = ("run", "--model", tmp_path / "m.onnx", "--on", on, "--out", tmp_path / "dump")
    assert_refused(refnx_command(*command), "m.onnx", "Unheard")


def test_openvino_s_scalars_for_empty_constants_are_no_fault():
    """PyTorch's exporter writes them, as for the region of interest of a Resize."""
    nodes = [
        node("Constant", [], ["empty"], value=numpy_helper.from_array(np.zeros(0, np.int64))),
        node("Cast", ["empty"], ["roi"], to=TensorProto.FLOAT),
        node("Resize", ["x", "roi", "scales"], ["y"]),
    ]
    feeds = {"x": np.ones((1, 1, 2, 2), np.float32)}
    model = model_of(nodes, feeds, opset=11, weights={"scales": f32(1, 1, 2, 2)})
    report = refnx.run_audit(model, on="openvino")
    assert [each.verdict for each in report.nodes] == ["ok"] * 3


def test_openvino_never_loads_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit(7)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    def status(code):
        return subprocess.call([sys.executable, "-c", code], cwd=tmp_path, env=environment)

    assert status("import openvino") == 7
    assert status("import refnx; refnx.run('resblock', 'dump', on='openvino')") == 0


@pytest.mark.parametrize("on", ["cpu", "openvino"])
def test_a_model_in_the_hub_s_cache(tmp_path, on):
    source = refnx.convert("resblock", tmp_path / "m.onnx")
    for file in (tmp_path / "m.onnx.data", source):
        path = cached(tmp_path / "cache", file, "1" * 40, shared=file != source)
    golden = refnx.write_golden(source, tmp_path / "golden", dims={"H": 4, "W": 4}).folder
    dump = refnx.run(path, tmp_path / "dump", on=on, inputs=golden).folder
    assert max(row.relative_l2 for row in refnx.diff(golden, dump)) < 1e-5
