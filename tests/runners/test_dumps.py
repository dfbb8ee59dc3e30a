"""`refnx run` and `refnx devices`, on the fast path and on a stand-in for ONNX Runtime."""

import json
import sys

import numpy as np
import onnx
import pytest

import refnx
from refnx.frontends.onnx_writer import FileWriter, write_model
from refnx.frontends.sources import load_model
from refnx.runners.onnx_runtime import OnnxRuntime
from refnx.storage.golden_folders import open_tensors
from tests.support.command import assert_refused, refnx_command
from tests.support.fake_ort import CUDA, DML, FakeOrt, Session, gpu
from tests.support.models import needs_newest_onnx

SMALL = ("--model", "resblock", "--dim", "H=4", "--dim", "W=4")
CARDS = [
    gpu(0, "Integrated", 128),
    gpu(1, "Large", 12000),
    gpu(2, "Small", 4000),
    gpu(3, "Basic Render Driver", 99000, ids=(0x1414, 0x8C)),
]


@pytest.fixture
def ort(monkeypatch):
    return FakeOrt(CARDS, (DML, CUDA)).install(monkeypatch)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "dump"


def run(out, on, *options):
    return refnx_command("run", *SMALL, "--on", on, "--out", out, *options)


def read_record(folder):
    return json.loads((folder / "manifest.json").read_text()).get("run")


def test_a_dump_has_the_tensors_of_a_golden_and_a_record(ort, out, tmp_path):
    assert run(out, "directml", "--keep", "all").status == 0
    refnx_command("golden", *SMALL, "--keep", "all", "--out", tmp_path / "golden")
    rows = refnx.diff(tmp_path / "golden", out)
    assert len(rows) == 8
    assert all(row.equal for row in rows)
    record = read_record(out)
    assert (record["runner"], record["device"]) == ("directml", "Large, 12000 MB")
    assert (record["placement"], record["versions"]["onnxruntime"]) == ({DML: 7}, "0.0")
    assert (record["changed_by_exposing"], record["contradicted"]) == ({}, [])
    assert read_record(tmp_path / "golden") is None


def test_dumps_and_goldens_do_not_pass_for_each_other(ort, out, tmp_path):
    golden = tmp_path / "golden"
    refnx_command("golden", *SMALL, "--out", golden)
    assert_refused(run(golden, "cpu"), "not a dump")
    assert refnx.verify(golden)
    assert run(out, "cpu").status == run(out, "cpu", "--seed", 1).status == 0
    assert json.loads((out / "manifest.json").read_text())["seed"] == 1
    assert_refused(refnx_command("verify", out), "dump, not a golden")
    assert_refused(refnx_command("golden", *SMALL, "--out", out), "not a golden")


@pytest.mark.parametrize(
    ("on", "provider", "settings"),
    [
        ("directml", DML, {"device_id": "1", "disable_metacommands": "false"}),
        ("directml:2,no-metacommands", DML, {"device_id": "2", "disable_metacommands": "true"}),
        ("cuda", CUDA, {"device_id": "0", "use_tf32": "0"}),
        ("cuda:tf32,1", CUDA, {"device_id": "1", "use_tf32": "1"}),
    ],
)
def test_provider_options(ort, out, on, provider, settings):
    assert run(out, on).status == 0
    (session,) = ort.sessions
    assert (session.provider, session.settings, session.fallback) == (provider, settings, 0)
    if provider == DML:
        assert not session.options.enable_mem_pattern
        assert session.options.execution_mode == "sequential"


def lost(results):
    raise RuntimeError("The GPU device\nhas been \x1b[2Jsuspended")


@pytest.mark.parametrize(
    ("change", "on", "message"),
    [
        ({"providers": ()}, "directml", "replace it with onnxruntime-directml"),
        ({"devices": CARDS[3:]}, "directml", "no GPU"),
        ({}, "directml:3", "no adapter 3, only 1: Large"),
        ({"broken": (CUDA,)}, "cuda", "did not start"),
        ({"unsupported": ("Conv", "Add", "Swish", "GroupNormalization")}, "cuda", "takes none"),
        ({"tamper": lost}, "directml", r"device has been \x1b[2Jsuspended"),
        ({}, "gpu", "'openvino', not 'gpu'"),
        ({}, "cpu:0", "takes no options"),
        ({}, "cuda:0,1", "an adapter's number and one of 'tf32'"),
    ],
)
def test_nothing_stands_in_for_a_gpu(ort, out, change, on, message):
    vars(ort).update(change)
    assert_refused(run(out, on), message)
    assert list(out.parent.iterdir()) == []


def test_nodes_on_the_cpu_are_reported(ort, out):
    ort.unsupported = ("Swish",)
    assert "leaves 2 of 7 nodes to the CPU: 'Swish'" in run(out, "directml").err
    assert read_record(out)["on_cpu"] == ["silu1", "silu2"]


def test_the_same_nodes_on_the_cpu_are_reported_once(ort, out, caplog):
    ort.unsupported = ("Swish",)
    refnx.run("resblock", out, on="directml", dims={"H": 4, "W": 4}, keep="all")
    assert len(caplog.messages) == 1


def test_a_version_that_cannot_tell_may_not_use_the_cpu(ort, out, monkeypatch):
    monkeypatch.delattr(Session, "get_provider_graph_assignment_info")
    assert run(out, "directml").status == 0
    assert ort.sessions[0].options.config == {"session.disable_cpu_ep_fallback": "1"}


def test_exposing_that_changes_the_output_is_reported(ort, out):
    ort.tamper = lambda results: [results[0] * len(results), *results[1:]]
    assert "changes output 'y'" in run(out, "cpu", "--keep", "all").err
    assert "relative L2 6" in read_record(out)["changed_by_exposing"]["y"]


def test_a_change_of_a_few_ulps_is_noise(ort, out):
    ort.tamper = lambda results: [results[0] * (1 + 4e-7 * (len(results) > 1)), *results[1:]]
    assert run(out, "cpu", "--keep", "all").err == ""
    assert read_record(out)["changed_by_exposing"] == {}


def test_an_audit_tells_of_a_change_once(ort):
    ort.tamper = lambda results: [results[0] * len(results), *results[1:]]
    outcome = refnx_command("audit", *SMALL, "--on", "cpu")
    assert (outcome.out + outcome.err).count("changes output 'y'") == 1


def test_a_dump_that_contradicts_itself_is_reported(ort, out):
    ort.tamper = lambda results: [*results[:6], *(x * np.inf for x in results[6:])]
    assert "contradicts itself: 'conv2'" in run(out, "cpu", "--keep", "all").err


def test_several_samples(ort, out):
    xs = [np.full((1, 64, 2, 2), value, np.float32) for value in (1, 2)]
    assert len(refnx.run("resblock", out, on="cpu", inputs=[{"x": x} for x in xs]).records) == 2
    assert np.array_equal(open_tensors(out / "1")["x"], xs[1])


def test_a_missing_package_is_named(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert_refused(run(out, "cuda"), "pip install onnxruntime-gpu")


@needs_newest_onnx
def test_external_data_is_read_back_by_onnx(tmp_path):
    model = load_model("resblock")
    write_model(model, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert (tmp_path / "m.onnx").stat().st_size < 4000
    stored = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert {t.name: t.raw_data for t in stored} == {
        name: array.tobytes() for name, array in model.graph.weights.items()
    }


def test_an_unfinished_file_leaves_the_old_one(tmp_path):
    write_model(load_model("resblock"), tmp_path / "m.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with FileWriter(tmp_path / "m.onnx") as writer:
        writer.add("w", np.ones(5000, np.float32))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_fast_runner_is_the_default_and_shows_its_plan(out, tmp_path):
    options = ("--keep", "all", "--plan", "--threads", 1, "--out", out)
    outcome = refnx_command("run", *SMALL, "--on", "fast:winograd2", *options)
    assert "winograd2" in outcome.out.split("ran on")[0]
    record = read_record(out)
    assert (record["runner"], record["changed_by_exposing"]) == ("fast:winograd2", {})
    refnx_command("golden", *SMALL, "--keep", "all", "--out", tmp_path / "golden")
    rows = [row for row in refnx.diff(tmp_path / "golden", out) if row.size]
    assert {"conv1", "y"} <= {row.name for row in rows}
    assert 0 < max(row.relative_l2 for row in rows) < 1e-5
    assert_refused(run(out, "cpu", "--plan"), "only the fast runner")


def test_devices_are_tried(ort, monkeypatch):
    for module in ("openvino", "onnxruntime_ep_webgpu"):
        monkeypatch.setitem(sys.modules, module, None)
    ort.broken = (CUDA,)
    usable = [device.runner for device in refnx.devices() if device.usable]
    assert usable == ["fast", "cpu", "directml:1", "directml:2", "directml:0"]
    ort.tamper = lambda results: [x + 1 for x in results]
    shown = refnx_command("devices").out
    for text in ("Small, 4000 MB: a product is wrong", "did not start", "pip install openvino"):
        assert text in shown


def test_a_bug_of_ours_is_not_put_down_to_the_runtime(ort, out, monkeypatch):
    monkeypatch.setattr(OnnxRuntime, "_note_placement", lambda *_: {}["bug"])
    outcome = run(out, "directml")
    assert (outcome.status, list(out.parent.iterdir())) == (3, [])
    assert "KeyError" in outcome.err


def test_a_runtime_that_drops_an_output(ort, out):
    ort.tamper = lambda results: []
    assert_refused(run(out, "cpu"), "gave 0 outputs, not 1")
