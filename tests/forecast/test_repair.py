"""The conversion on awkward graphs, and the command around it."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import refnx
from refnx.forecast.mixed_precision import MixedGraph
from refnx.forecast.profile import Profile
from refnx.frontends.onnx_writer import to_message
from refnx.frontends.sources import load_model
from refnx.judging.kernel_model import KernelModel
from softfloat import BF16, F16
from tests.audit.support import node
from tests.forecast.support import assert_well_formed, error_of, normal, typed_model
from tests.forecast.test_findings import NORM
from tests.support.command import assert_refused, refnx_command
from tests.support.models import f16, f32


def awkward_model():
    def branch(op):
        port = helper.make_tensor_value_info(f"{op}.out", TensorProto.FLOAT, None)
        return helper.make_graph([node(op, "sum w", f"{op}.out")], op, [], [port])

    nodes = [
        node("Cast", "x", "same", to=TensorProto.FLOAT),
        node("Cast", "half", "widened", to=TensorProto.FLOAT),
        node("Cast", "n", "n.fp16", to=TensorProto.INT64),
        node("Cast", "n.fp16", "count", to=TensorProto.FLOAT),
        node("Shape", "same", "shape"),
        node("ConstantOfShape", "shape", "zeros"),
        node("Constant", "", "c", value_float=0.3),
        node("Sum", "same widened count zeros c w", "sum"),
        node("Mul", "sum w", "sum.fp16"),
        node("Gather", "sum.fp16 rows", "turned"),
        node("Resize", "turned", "resized"),
        node("If", "flag", "chosen", then_branch=branch("Add"), else_branch=branch("Sub")),
        node("SequenceConstruct", "chosen widened", "list"),
        node("ConcatFromSequence", "list", "joined", axis=0),
        node("Cast", "joined", "narrowed", to=TensorProto.FLOAT16),
        node("Mul", "joined c", "y"),
    ]
    nodes[10].input.extend(["", "scales"])
    feeds = {"x": normal(2, 3), "half": f16([1, 2, 3]), "n": np.array(3), "flag": np.array(True)}
    outputs = ("y", "resized", "narrowed", "turned")
    return typed_model(
        nodes, feeds, outputs, w=f32(0.1, 0.2, 0.7), scales=f32(1, 2), rows=np.array([1, 0])
    ), feeds


@given(st.sets(st.integers(0, 14)), st.sampled_from([F16, BF16]))
def test_any_choice_of_nodes_gives_a_sound_model(tmp_path_factory, kept, to):
    model, feeds = awkward_model()
    profile = Profile(load_model(model), [feeds], KernelModel(storage=to), None, lambda: None)
    mixed = MixedGraph(profile, {profile.graph.nodes[index] for index in kept})
    path = tmp_path_factory.mktemp("mixed") / "m.onnx"
    onnx.save(to_message(replace(profile.model, graph=mixed.graph)), path)
    assert_well_formed(path, model)
    assert error_of(path, model, feeds) < 2e-2


def test_what_cannot_be_converted_is_said(tmp_path):
    model, feeds = awkward_model()
    result = refnx.run_forecast(model, inputs=feeds, repair=tmp_path / "m.onnx")
    assert [n.name for n in result.report.nodes if n.verdict != "ok"] == ["chosen"]
    assert "1 If, 1 SequenceConstruct" in result.report.notes[-1]
    assert 0 < result.repair.error < 1e-3


def test_a_file_that_lists_its_weights_as_inputs(tmp_path):
    feeds = {"x": normal(2, 8)}
    model = typed_model([node("MatMul", "x w", "y")], feeds, w=normal(8, 8))
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [8, 8]))
    refnx.run_forecast(model, inputs=feeds, repair=tmp_path / "m.onnx")
    (weight,) = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert (weight.name, weight.data_type) == ("w", TensorProto.FLOAT16)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    feeds = {"x": f32([500, -500])}
    model = typed_model(NORM, feeds, two=2.0)
    model.graph.node[0].name = "<b>[red]\x1b[2J"
    helper.set_model_props(model, {"labels": "cat,dog"})
    onnx.save(model, "m.onnx")
    np.savez("x.npz", **feeds)
    return "forecast", "--model", "m.onnx", "--inputs", "x.npz"


def test_the_command(files, tmp_path):
    outcome = refnx_command(*files, "--repair", "r.onnx", "--json", "r.json", "--html", "r.html")
    assert outcome.status == 1
    assert "<b>[red]" in outcome.out
    assert "\x1b" not in outcome.out
    assert "<b>[red]" not in (tmp_path / "r.html").read_text("utf-8")
    data = json.loads((tmp_path / "r.json").read_text())
    assert (data["verdict"], data["nodes"][0]["cause"]) == ("range", "overflow")
    printed = json.loads(outcome.out.splitlines()[-1].removeprefix("node_block_list="))
    assert printed == data["repair"]["kept"] == ["<b>[red]\x1b[2J", "mean", "root"]
    assert onnx.load("r.onnx").metadata_props[0].value == "cat,dog"


def test_a_healthy_model_exits_with_0():
    outcome = refnx_command("forecast", "--model", "resblock", "--dim", "H=4", "--dim", "W=4")
    assert outcome.status == 0
    assert "came from a seed" in outcome.out


def test_a_budget_that_cannot_be_met(tmp_path):
    path = tmp_path / "r.onnx"
    outcome = refnx_command(
        "forecast", "--model", "resblock", "--dim", "H=4", "--dim", "W=4",
        "--repair", path, "--budget", "1e-7", "--json", tmp_path / "r.json",
    )  # fmt: skip
    data = json.loads((tmp_path / "r.json").read_text())
    assert outcome.status == 1
    assert f"cannot be met: the best found is {data['repair']['error']:.2g}" in outcome.out
    assert 1e-7 < data["repair"]["error"] < data["expected_error"]["plain"]["wide"]
    assert data["repair"]["narrow_work"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--budget", "0"], "positive"),
        (["--budget", "nan"], "positive"),
        (["--to", "bf16", "--gpu", "v100"], "no tensor cores"),
        (["--repair", "./m.onnx"], "overwrite"),
        (["--json", "x.npz"], "overwrite"),
        (["--repair", "r", "--json", "r"], "overwrite"),
        (["--repair", "missing/r.onnx"], "does not exist"),
    ],
)
def test_refusals(files, tmp_path, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_refused(refnx_command(*files, *options), message)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_that_is_already_narrow_is_refused():
    feeds = {"x": f16(1, 2)}
    with pytest.raises(refnx.RefnxError, match="no f32 node"):
        refnx.run_forecast(typed_model([node("Relu", "x", "y")], feeds), inputs=feeds)
