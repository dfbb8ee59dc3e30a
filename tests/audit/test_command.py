"""`refnx audit` as a user meets it: files in, reports out, and bad input refused."""

import base64
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import refnx
from tests.audit.support import node, normal
from tests.support.command import assert_refused, refnx_command
from tests.support.models import assert_identical, model_of

X, W = normal(8, 32), normal(32, 16)
NODES = [node("MatMul", "x w", "h"), node("Relu", "h", "y")]
GOOD = {"h": X @ W, "y": np.maximum(X @ W, 0)}
BAD = {name: 1.01 * array for name, array in GOOD.items()}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(NODES, {"x": X}, weights={"w": W}), "m.onnx")
    np.savez("x.npz", x=X)


def audit(tensors, *options, model="m.onnx"):
    np.savez("dump.npz", **tensors)
    given = ["--model", model, "--inputs", "x.npz", "--outputs", "dump.npz"]
    return refnx_command("audit", *given, *options)


def report():
    with open("r.json") as file:
        return json.load(file)


def test_the_screen_the_files_and_the_exit_status(tmp_path):
    assert audit(GOOD).status == 0
    outcome = audit(BAD, "--json", "r.json", "--html", "r.html")
    assert outcome.status == 1
    assert outcome.out.count("\n") <= 24
    for part in ("fault", "h (MatMul)", "what to do", "cosine"):
        assert part in outcome.out
    assert [(n["name"], n["verdict"]) for n in report()["nodes"]] == [("h", "fault"), ("y", "ok")]
    assert 'class="histogram' in (tmp_path / "r.html").read_text()


def test_fail_on():
    h = X.astype("f2").astype("f4") @ W.astype("f2").astype("f4")
    levels = ("precision", "range", "fault", "never")
    assert [audit({"h": h}, "--fail-on", level).status for level in levels] == [1, 0, 0, 0]
    assert [audit(BAD, "--fail-on", level).status for level in levels] == [1, 1, 1, 0]


def test_the_extracted_node_stands_alone():
    audit(BAD, "--extract", "case")
    model = onnx.load("case/model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [each.op_type for each in model.graph.node] == ["MatMul"]
    paths = ("test_data_set_0/input_0", "test_data_set_0/output_0", "actual_0")
    x, y, actual = (onnx.numpy_helper.to_array(onnx.load_tensor(f"case/{p}.pb")) for p in paths)
    assert_identical(refnx.Interpreter(model).run(None, {"x": x})[0], y)
    assert_identical(actual, BAD["h"])
    assert refnx.run_audit("case/model.onnx", outputs="case/test_data_set_0").verdict == "ok"
    assert_refused(audit(BAD, "--extract", "case"), "not empty")


def test_a_baseline_shows_the_drift_of_a_conversion():
    x, w = X.astype("f2"), W.astype("f2")
    onnx.save(model_of(NODES, {"x": x}, weights={"w": w}), "half.onnx")
    h = (x.astype("f4") @ w.astype("f4")).astype("f2")
    options = ("--baseline", "m.onnx", "--json", "r.json")
    assert audit({"h": h, "y": np.maximum(h, 0)}, *options, model="half.onnx").status == 0
    before = x.astype("f8") @ W
    drift = np.linalg.norm(h - before) / np.linalg.norm(before)
    assert report()["nodes"][0]["baseline_drift"] == pytest.approx(drift, rel=1e-2)
    assert report()["baseline"]["outputs"][0]["name"] == "y"


def test_polygraphy_s_file_with_two_samples(tmp_path):
    def encoded(array):
        np.save(file := io.BytesIO(), array)
        return {"values": {"array": base64.b64encode(file.getvalue()).decode()}}

    runs = [{"outputs": {name: encoded(x) for name, x in run.items()}} for run in (GOOD, BAD)]
    (tmp_path / "p.json").write_text(json.dumps({"lst": [["trt", runs]]}))
    found = refnx.run_audit("m.onnx", inputs=["x.npz"] * 2, outputs="p.json", extract="case")
    outputs = [(each["sample"], each["name"]) for each in json.loads(found.json())["outputs"]]
    assert (found.verdict, outputs) == ("fault", [(0, "y"), (1, "y")])
    with pytest.raises(refnx.RefnxError, match="1 samples, and the outputs 2"):
        refnx.run_audit("m.onnx", inputs="x.npz", outputs="p.json")


def test_of_several_samples_the_first_bad_node_is_extracted_and_drawn(tmp_path):
    (tmp_path / "runs").mkdir()
    for index, tensors in enumerate([{**GOOD, "y": BAD["y"]}, BAD, GOOD]):
        np.savez(f"runs/{index}.npz", x=X, **tensors)
    steps = []
    found = refnx.run_audit(
        "m.onnx", outputs="runs", extract="case", html="r.html", progress=lambda *x: steps.append(x)
    )
    assert (found.first_bad.name, len(found.findings)) == ("h", 2)
    assert_identical(onnx.numpy_helper.to_array(onnx.load_tensor("case/actual_0.pb")), BAD["h"])
    assert (tmp_path / "r.html").read_text("utf-8").count('class="histogram') == 2
    assert steps == [(done, 6) for done in range(1, 7)]


@pytest.mark.parametrize("path", ["m.onnx", "./x.npz", "dump/manifest.json", "link", "old.onnx"])
def test_a_report_never_replaces_what_is_read(path, tmp_path):
    refnx.run("m.onnx", "dump", inputs="x.npz")
    os.symlink("m.onnx", "link")
    (tmp_path / "old.onnx").write_bytes((tmp_path / "m.onnx").read_bytes())
    before = (tmp_path / path).read_bytes()
    given = ("--model", "m.onnx", "--inputs", "x=x.npz", "--outputs", "dump")
    outcome = refnx_command("audit", *given, "--baseline", "old.onnx", "--json", path)
    assert_refused(outcome, "overwrite")
    assert (tmp_path / path).read_bytes() == before


def test_a_missing_jinja_is_found_before_any_work(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert_refused(audit(BAD, "--json", "r.json", "--html", "r.html"), "pip install jinja2")
    assert not (tmp_path / "r.json").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either"),
        ({"outputs": GOOD, "on": "fast"}, "either"),
        ({"outputs": list(GOOD.values())}, "but got a list"),
        ({"outputs": GOOD, "keep": "outputs"}, "keep is for a runner"),
        ({"on": "fast", "keep": "some"}, "keep must be"),
        ({"on": "fast", "threads": 0}, "threads"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(refnx.RefnxError, match=words):
        refnx.run_audit("m.onnx", inputs="x.npz", **options)


def test_a_stored_run_gives_the_verdicts_of_a_direct_one():
    refnx.run("resblock", "dump", keep="all", seed=3)
    stored = refnx.run_audit("resblock", outputs="dump")
    assert stored.nodes == refnx.run_audit("resblock", on="fast", seed=3).nodes
    assert stored.verdict == "ok"


def test_a_dump_of_format_1_is_still_read():
    # refnx run --model resblock --dim H=2 --dim W=2 --on cpu --keep all. Never write it again.
    found = refnx.run_audit("resblock", outputs=Path(__file__).with_name("format-1"))
    assert [(n.verdict, n.figures["evidence"]) for n in found.nodes] == [("ok", "node")] * 7
    assert json.loads(found.json())["run"]["runner"] == "cpu"


def test_what_the_runner_noticed_is_told(tmp_path):
    refnx.run("m.onnx", "dump", keep="all")
    content = json.loads((path := tmp_path / "dump/manifest.json").read_text())
    content["run"] |= {"changed_by_exposing": {"y": "3 ULP"}, "contradicted": ["h"]}
    path.write_text(json.dumps(content))
    out = refnx_command("audit", "--model", "m.onnx", "--outputs", "dump").out
    assert "Exposing the intermediates changes output 'y'" in out
    assert "contradicts itself" in out


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"a": X}, "no tensor is one that"),
        ({"x": X}, "no tensor is one that"),
        ({"y": GOOD["y"].ravel()[1:]}, "shape [127], where the model gives float32 [8, 16]"),
        ({"y": GOOD["y"].astype("i4")}, "type int32"),
        ({"y": GOOD["y"].astype(str)}, "where the model gives float32"),
        ({**GOOD, "x": X + 1}, "another value for input 'x'"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(tensors, words, tmp_path):
    assert_refused(audit(tensors, "--json", "r.json"), "dump.npz", words)
    assert not (tmp_path / "r.json").exists()


def test_a_dump_of_other_weights_is_never_ok():
    other = model_of(NODES, {"x": X}, weights={"w": -W})
    refnx.write_golden(other, "golden", inputs={"x": X})
    outcome = refnx_command("audit", "--model", "m.onnx", "--outputs", "golden")
    assert_refused(outcome, "another model")
    assert audit({"y": np.maximum(X @ -W, 0)}).status == 1
