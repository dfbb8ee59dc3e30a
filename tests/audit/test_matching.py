"""Dumps as other tools write them: other names, other layouts, and shapes that are wrong."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import refnx
from tests.audit.support import convolved, findings, node, normal
from tests.support.command import assert_refused, refnx_command
from tests.support.models import model_of

X = normal(2, 4, 6, 5)
WEIGHTS = {"w": normal(8, 4, 3, 3), "v": normal(8, 8, 3, 3) / 8, "rows": np.int64([2, 8, 30])}
NODES = [
    node("Conv", "input.1 w", "/block.0/Conv", pads=[1] * 4),
    node("Relu", "/block.0/Conv", "/block.0/Relu"),
    node("Conv", "/block.0/Relu v", "/block.1/Conv", pads=[1] * 4),
    node("Reshape", "/block.1/Conv rows", "/Reshape"),
    node("Tanh", "/Reshape", "y"),
]
FEEDS = {"input.1": X}
MODEL = model_of(NODES, FEEDS, weights=WEIGHTS)


def run(gain=1.0):
    """By NumPy, with a gain on the second convolution."""
    first = convolved(X, WEIGHTS["w"])
    second = convolved(np.maximum(first, 0), WEIGHTS["v"]) * np.float32(gain)
    rows = second.reshape(2, 8, 30)
    arrays = [first, np.maximum(first, 0), second, rows, np.tanh(rows)]
    return {each.name: x for each, x in zip(NODES, arrays, strict=True)}


GOOD, BAD = run(), run(1.01)
FAULT = [("/block.1/Conv", "fault", None)]


def audit(outputs, **options):
    return refnx.run_audit(MODEL, outputs=outputs, **{"inputs": FEEDS} | options)


def matching(report):
    found = json.loads(report.json())["matching"]
    matched = {each["source"]: (each["name"], each["by"]) for each in found["matched"]}
    return matched, {each["source"]: each["reason"] for each in found["skipped"]}


def each(change):
    return lambda tensors: {name: change(x) for name, x in tensors.items()}


def renamed(change):
    return lambda tensors: {change(i, name): x for i, (name, x) in enumerate(tensors.items())}


def channels_last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize(
    ("change", "guessed"),
    [
        (renamed(lambda _, name: name.replace("/", "_").replace(".", "_")), False),
        (renamed(lambda _, name: name.lstrip("/").replace("/", "-")), False),
        (renamed(lambda i, name: f"(Unnamed Layer* {i})" if i % 2 == 0 else name), True),
        (renamed(lambda i, _: f"tensor{i}"), True),
        (each(np.ravel), False),
        (each(lambda x: x.reshape(2, -1)), False),
        (each(lambda x: x[None, ..., None]), False),
        (each(channels_last), True),
        (each(lambda x: channels_last(x).ravel()), True),
        (each(lambda x: x.T), True),
        (each(lambda x: x.astype(">f8")), False),
        (each(lambda x: np.frombuffer(x.tobytes(), np.uint8)), False),
        (lambda tensors: {f"t{i}": channels_last(x) for i, x in enumerate(tensors.values())}, True),
    ],
)
def test_a_dump_is_judged_as_its_clean_form_is(change, guessed):
    assert [each.verdict for each in audit(change(GOOD)).nodes] == ["ok"] * 5
    report = audit(change(BAD))
    assert findings(report) == FAULT
    assert ("guessed match" in report.first_bad.detail) == guessed


def test_strangers_are_skipped_each_for_its_reason():
    strangers = {
        "noise": normal(2, 8, 6, 5, seed=5),
        "odd": normal(7, 3),
        "zeros": np.zeros((2, 8, 30), "f4"),
        "copy": GOOD["/block.0/Relu"],
        "nearly": GOOD["/block.1/Conv"] * 1.02,
        "fed": X,
    }
    report = audit({**strangers, **{n: x for n, x in GOOD.items() if n != "/Reshape"}})
    assert (report.verdict, matching(report)[0]) == ("ok", {})
    words = ("near no", "fits no", "too few", "already holds", "already holds", "input 'input.1'")
    for name, word in zip(strangers, words, strict=True):
        assert word in matching(report)[1][name]


def test_a_tensor_between_two_of_the_model_s_is_not_guessed():
    x, weights = normal(8, 16), {"a": np.float32([0.01]), "w": normal(16, 4)}
    nodes = [node("Tanh", "x", "h"), node("Add", "h a", "g"), node("MatMul", "g w", "y")]
    model, y = model_of(nodes, {"x": x}, weights=weights), (np.tanh(x) + 0.01) @ weights["w"]
    for offset, matched in (
        (0, {"t": ("h", "values")}),
        (0.01, {"t": ("g", "values")}),
        (0.005, {}),
    ):
        report = refnx.run_audit(model, inputs={"x": x}, outputs={"t": np.tanh(x) + offset, "y": y})
        assert (report.verdict, matching(report)[0]) == ("ok", matched)
    assert matching(report)[1] == {"t": "it could be any of 'h', 'g'"}


def test_names_that_collide_when_sanitised_are_told_apart_by_their_values():
    x, nodes = normal(40), [node("Tanh", "x", "a.b"), node("Exp", "a.b", "a/b")]
    model = model_of([*nodes, node("Neg", "a/b", "y")], {"x": x})
    outputs = {"a_b": np.exp(np.tanh(x)), "y": -np.exp(np.tanh(x))}
    report = refnx.run_audit(model, inputs={"x": x}, outputs=outputs)
    assert (report.verdict, matching(report)[0]) == ("ok", {"a_b": ("a/b", "values")})


def test_a_lone_tensor_is_the_output_however_wrong():
    assert audit({"output0": GOOD["y"], "images": X}).verdict == "ok"
    report = audit({"output0": GOOD["/Reshape"]})
    assert (report.verdict, matching(report)[0]) == ("fault", {"output0": ("y", "shape")})
    assert "guessed match" in report.first_bad.detail
    assert "much nearer to '/block.1/Conv'" in report.first_bad.detail


def test_outputs_of_one_shape_are_told_apart_or_refused():
    x, nodes = normal(40), [node("Tanh", "x", "a"), node("Exp", "x", "b")]
    model, given = model_of(nodes, {"x": x}, "ab"), {"inputs": {"x": x}}
    report = refnx.run_audit(model, outputs={"0": np.exp(x), "1": normal(40, seed=1)}, **given)
    assert [each.verdict for each in report.nodes] == ["fault", "ok"]
    with pytest.raises(refnx.RefnxError, match=r"near no tensor.*--names"):
        refnx.run_audit(model, outputs={"0": x * np.nan, "1": x * np.inf}, **given)


def test_a_cube_is_taken_as_channels_last_but_a_square_is_never_transposed():
    for shape, verdict in (((1, 5, 5, 5), "ok"), ((1, 5, 5), "fault")):
        x = normal(*shape)
        model, y = model_of([node("Neg", "x", "y")], {"x": x}), channels_last(-x)
        assert refnx.run_audit(model, inputs={"x": x}, outputs={"y": y}).verdict == verdict


def test_inputs_in_the_dump_may_be_sanitised_and_channels_last():
    report = audit({"input_1": channels_last(X), **BAD}, inputs=None)
    assert findings(report) == FAULT


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.savez("x.npz", **FEEDS)
    given = ("audit", "--model", "m.onnx", "--inputs", "x.npz", "--json", "r.json", "--outputs")
    return lambda *options: refnx_command(*given, *options)


@pytest.mark.parametrize("dtype", ["f2", pytest.param(ml_dtypes.bfloat16, marks=pytest.mark.slow)])
def test_narrow_bytes_are_judged_as_their_values_are(command, dtype, tmp_path):
    (tmp_path / "d").mkdir()
    for tensors in (GOOD, run(1.1)):
        for name, x in tensors.items():
            x.astype(dtype).tofile(f"d/{name.replace('/', '_')}.raw")
        report = audit("d")
        assert findings(report) == findings(audit(each(lambda x: x.astype(dtype))(tensors)))
        assert [n for n, verdict, _ in findings(report) if verdict == "fault"] == (
            [] if tensors is GOOD else ["/block.1/Conv"]
        )
        assert "the dump's own" in report.first_bad.detail
    assert f"as {np.dtype(dtype)} bytes" in command("d").out


def test_files_are_named_on_the_command_line(command):
    BAD["/block.0/Relu"].tofile("a=1.bin")
    np.save("b.npy", BAD["/block.1/Conv"])
    np.save("y.npy", BAD["y"])
    outcome = command("/block.0/Relu=a=1.bin", "/block.1/Conv=b.npy", "y.npy")
    assert (outcome.status, "/block.1/Conv (Conv)" in outcome.out) == (1, True)
    assert_refused(command("z=b.npy"), "no tensor 'z'")
    assert_refused(command("y=b.npy", "y=y.npy", "a=1.bin"), "has 1 samples, another 2")
    BAD["y"].ravel()[:-1].tofile("short.bin")
    assert_refused(command("short.bin"), "1916 bytes, where the model gives float32 [2, 8, 30]")


def test_a_mapping_file_settles_what_values_cannot(command, tmp_path):
    wrong = normal(2, 8, 6, 5)
    np.savez("d.npz", a=GOOD["/block.0/Relu"], b=wrong, y=GOOD["y"])

    def mapped(text):
        (tmp_path / "names.json").write_text(text, "utf-8-sig")
        return command("d.npz", "--names", "names.json")

    assert "skipped 'b': it is near no tensor" in command("d.npz").out
    outcome = mapped('{"b": "/block.1/Conv", "y": null}')
    assert (outcome.status, "guessed" in outcome.out) == (1, True)
    outcome = mapped('{"a": "/block.0/Relu", "b": "/block.1/Conv", "y": null}')
    assert (outcome.status, "guessed" in outcome.out) == (1, False)
    assert_refused(mapped('{"/block.1/Conv": "b"}'), "names.json", "the dump's name goes first")
    assert_refused(mapped('{"a": "y", "b": "y"}'), "both 'a' and 'b'")
    assert_refused(mapped('{"c": "y"}'), "d.npz", "holds no 'c'")
    assert_refused(mapped('["a"]'), "must have the form")


def upsampling():
    """A ConvTranspose, and what a runtime gives that ignores its `auto_pad`."""
    weights, x = {"w": normal(4, 3, 3, 3), "m": normal(3, 2)}, X[:1]
    rest = [
        node("Relu", "up", "relu"),
        node("ReduceMean", "relu", "mean", axes=[2, 3], keepdims=0),
        node("MatMul", "mean m", "y"),
    ]
    meant, ran = (
        model_of(
            [node("ConvTranspose", "x w", "up", strides=[2, 2], auto_pad=pad), *rest],
            {"x": x},
            weights=weights,
            opset=17,
        )
        for pad in ("SAME_UPPER", "VALID")
    )
    names = ["up", "relu", "mean", "y"]
    return meant, x, dict(zip(names, refnx.Interpreter(ran).run(names, {"x": x}), strict=True))


def test_a_wrong_shape_is_a_finding_and_the_audit_goes_on(tmp_path):
    model, x, tensors = upsampling()
    files = {"html": tmp_path / "r.html", "extract": tmp_path / "case", "baseline": model}
    report = refnx.run_audit(model, inputs={"x": x}, outputs=tensors, **files)
    assert [each.verdict for each in report.nodes] == ["fault", "ok", "ok", "ok"]
    assert report.first_bad.cause == "shape"
    assert "[1, 3, 13, 11], where the model gives [1, 3, 12, 10]" in report.first_bad.detail
    assert list(onnx.load_tensor(tmp_path / "case/actual_0.pb").dims) == [1, 3, 13, 11]
    report = refnx.run_audit(model, inputs={"x": x}, outputs=tensors | {"y": 2 * tensors["y"]})
    assert [each.name for each in report.findings] == ["up", "y"]


@pytest.mark.parametrize("crop", [np.s_[:, :7], np.s_[..., :4]])
def test_nodes_that_cannot_have_read_a_wrong_shape_are_unjudged(crop):
    report = audit(GOOD | {"/block.0/Relu": GOOD["/block.0/Relu"][crop]})
    assert [each.verdict for each in report.nodes] == ["ok", "fault", "unjudged", "ok", "ok"]


def test_the_right_values_in_a_wrong_shape_are_no_transposition():
    report = audit({"/block.1/Conv": GOOD["/block.1/Conv"], "y": GOOD["y"].reshape(2, 30, 8)})
    assert findings(report) == [("y", "fault", "shape")]


def test_a_shape_that_other_inputs_would_explain_is_refused():
    x = normal(3, 9)
    model = model_of([node("Neg", "x", "y")], {"x": x})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    with pytest.raises(refnx.RefnxError, match="inputs of other sizes"):
        refnx.run_audit(model, inputs={"x": x}, outputs={"y": -x[:2]})
    for outputs in ({"x": x, "y": -x[:2]}, {"y": -x[:, :8]}):
        assert refnx.run_audit(model, inputs={"x": x}, outputs=outputs).first_bad.cause == "shape"
