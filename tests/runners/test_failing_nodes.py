"""A node that a runtime fails on is named, and the rest can be audited without it."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import refnx
from refnx import RefnxError
from refnx.storage.golden_folders import open_tensors
from tests.support.command import assert_refused, refnx_command
from tests.support.fake_ort import FakeOrt, gpu
from tests.support.models import assert_identical, f32, model_of, normal

node = helper.make_node
SMALL = ("--model", "resblock", "--dim", "H=4", "--dim", "W=4", "--on", "directml")
X = {"x": f32(1, 2)}


@pytest.fixture
def ort(monkeypatch):
    return FakeOrt([gpu(0, "Card", 8000)]).install(monkeypatch)


def chain(ops):
    names = ["x", *(f"t{index}" for index in range(1, len(ops))), "y"]
    return model_of([node(op, [names[i]], [names[i + 1]], f"n{i}") for i, op in enumerate(ops)], X)


def verdicts(report):
    return {each.name: each.verdict for each in report.nodes}


@pytest.mark.parametrize("place", [0, 1, 2, 17, 31, 32, 39])
def test_the_first_failing_node_is_named_in_few_attempts(ort, tmp_path, place):
    ort.fatal = ("Sin",)
    model = chain(["Sin" if index in (place, 39) else "Neg" for index in range(40)])
    with pytest.raises(
        RefnxError, match=rf"Unspecified error\. .* node 'n{place}' \(Sin\); --skip"
    ):
        refnx.run(model, tmp_path, on="directml")
    assert len(ort.sessions) <= 14


def test_no_node_is_blamed_where_nothing_runs(ort):
    def lost(results):
        raise RuntimeError("The device is lost")

    ort.tamper = lost
    outcome = refnx_command("audit", *SMALL, "--skip-failing")
    assert_refused(outcome, "The device is lost\n")


@pytest.mark.parametrize("keep", ["all", "outputs"])
def test_the_rest_is_audited_also_from_a_stored_dump(ort, tmp_path, keep):
    ort.fatal, options = ("Swish",), {"dims": {"H": 4, "W": 4}, "keep": keep, "skip_failing": True}
    dump = refnx.run("resblock", tmp_path / "dump", on="directml", **options)
    assert dump.records[0]["placement"] == {"DmlExecutionProvider": 5}
    assert dump.records[0]["skipped"] == dict.fromkeys(
        ["silu1", "silu2"], "80004005 Unspecified error"
    )
    direct = refnx.run_audit("resblock", on="directml", **options)
    for report in (direct, refnx.run_audit("resblock", outputs=dump.folder)):
        assert {name: v for name, v in verdicts(report).items() if v != "ok"} == {
            "silu1": "unjudged",
            "silu2": "unjudged",
        }


def test_a_fault_before_a_skipped_node_is_found_and_reaches_the_output(ort, tmp_path):
    ort.fatal = ("Identity",)
    ort.tamper = lambda results: [x * 2 for x in results]
    options = {"on": "directml", "inputs": X, "skip_failing": True}
    model = chain(["Neg", "Identity"])
    assert verdicts(refnx.run_audit(model, **options)) == {"n0": "fault", "n1": "unjudged"}
    assert open_tensors(refnx.run(model, tmp_path, **options).folder)["y"].tolist() == [-2, -4]


@pytest.mark.parametrize("fatal", ["Sin", "Exp", "Constant", "If", "Mul"])
def test_parts_keep_constants_defaults_and_what_subgraphs_capture(ort, tmp_path, fatal):
    result = [helper.make_empty_tensor_value_info("r")]
    branch = helper.make_graph([node("Add", ["s", "e"], ["r"])], "branch", [], result)
    nodes = [
        node("Constant", [], ["c"], value=numpy_helper.from_array(f32(3, 4))),
        node("Exp", ["c"], ["e"]),
        node("Neg", ["x"], ["n"]),
        node("Sin", ["n"], ["s"]),
        node("If", ["flag"], ["i"], then_branch=branch, else_branch=branch),
        node("Mul", ["i", "d"], ["m"]),
        node("Sum", ["m", "e", "n", "x"], ["y"]),
    ]
    weights = {"flag": np.array(True), "d": f32(5, 6)}
    model = model_of(nodes, X | {"d": weights["d"]}, ("y", "n", "x", "e"), weights=weights)
    ort.fatal = (fatal,)
    for index, feeds in enumerate([X, X | {"d": f32(7, 8)}]):
        dump = refnx.run(
            model, tmp_path / str(index), on="directml", inputs=feeds, skip_failing=True
        )
        assert len(dump.records[0]["skipped"]) == 1
        for name, expected in zip("ynxe", refnx.Interpreter(model).run(None, feeds), strict=True):
            assert_identical(open_tensors(dump.folder)[name], expected)


def test_parts_on_the_cpu_are_reported_but_not_a_whole_run_there(ort):
    ort.fatal, ort.unsupported = ("Swish",), ("GroupNormalization",)
    outcome = refnx_command("audit", *SMALL, "--skip-failing")
    assert (outcome.status, outcome.err.count("leaves nodes to the CPU")) == (0, 1)
    ort.unsupported += ("Conv", "Add")
    assert_refused(refnx_command("audit", *SMALL, "--skip-failing"), "takes none of its nodes")


def test_a_sequence_cannot_cross_a_cut(ort, tmp_path):
    nodes = [node("SplitToSequence", "x", "s"), node("ConcatFromSequence", "s", "y", axis=0)]
    ort.fatal = ("ConcatFromSequence",)
    with pytest.raises(RefnxError, match="cannot be cut at 's'"):
        refnx.run(model_of(nodes, X), tmp_path, on="directml", skip_failing=True)


@pytest.mark.slow
@pytest.mark.parametrize("on", ["cpu", "webgpu", "openvino"])
def test_on_real_runtimes(request, on):
    if on == "webgpu":
        request.getfixturevalue("webgpu")
    nodes = [
        node("MatMul", "xw", "a", "product"),
        node("Cast", "a", "b", "wide", to=TensorProto.DOUBLE),
        node("Expm1" if on == "openvino" else "Atanh", "b", "c", "odd"),
        node("Cast", "c", "d", "narrow", to=TensorProto.FLOAT),
        node("Add", "da", "y", "sum"),
    ]
    feeds = {"x": normal(4, 4) / 10}
    model = model_of(
        nodes, feeds, opset=29 if on == "openvino" else 17, weights={"w": feeds["x"].T}
    )
    with pytest.raises(RefnxError, match="first node that it fails on is node 'odd'"):
        refnx.run_audit(model, on=on, inputs=feeds)
    found = verdicts(refnx.run_audit(model, on=on, inputs=feeds, skip_failing=True))
    assert (found["product"], found["odd"], found["sum"]) == ("ok", "unjudged", "ok")
