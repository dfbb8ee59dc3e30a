"""A run against the model that its own was converted from."""

import json

import numpy as np
import onnx
import pytest

import refnx
from tests.audit.support import node, normal
from tests.support.command import assert_refused, refnx_command
from tests.support.models import model_of

X, W, V = normal(8, 16), normal(16, 16) / 4, normal(16, 4)
MASK = np.where(np.arange(16) < 12, 0, np.finfo("f4").min).astype("f4")


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def quantised(name, into, scale):
    """The nodes and the weights of a QDQ pair."""
    nodes = [
        node("QuantizeLinear", f"{name} {name}.scale {name}.zero", f"{name}.q"),
        node("DequantizeLinear", f"{name}.q {name}.scale {name}.zero", into),
    ]
    return nodes, {f"{name}.scale": np.float32(scale), f"{name}.zero": np.uint8(0)}


def tensors_of(model, feeds):
    names = [each.output[0] for each in model.graph.node]
    return dict(zip(names, refnx.Interpreter(model).run(names, feeds), strict=True))


def audited(model, baseline, x=X, **options):
    """The run is the reference's own, so every kernel is right."""
    run = tensors_of(model, {"x": x})
    report = refnx.run_audit(model, inputs={"x": x}, outputs=run, baseline=baseline, **options)
    return report, json.loads(report.json())


def attention(scores="s", more=(), weights=None, dtype="f4"):
    nodes = [
        node("MatMul", "x w", "h"),
        node("Add", "h mask", "s"),
        *more,
        node("Softmax", scores, "p"),
        node("MatMul", "p v", "y"),
    ]
    given = {"w": W, "v": V, "mask": np.maximum(MASK, np.finfo(dtype).min / 2)}
    given = {name: array.astype(dtype) for name, array in given.items()}
    return model_of(nodes, {"x": X.astype(dtype)}, weights=given | (weights or {}))


def ruined():
    """The mask sets the scale of the scores, which then all round to zero."""
    nodes, weights = quantised("s", "s.dq", 1e36)
    return attention("s.dq", nodes, weights | {"s.zero": np.uint8(255)})


def test_the_loss_is_that_at_the_outputs_though_a_mask_hides_it_at_the_node():
    report, data = audited(ruined(), attention())
    scores = np.exp(X.astype("f8") @ W)[:, :12]
    loss = relative(V[:12].mean(0), scores / scores.sum(1, keepdims=True) @ V[:12])
    assert report.verdict == "ok"
    assert "ok, but the outputs are far from the baseline" in repr(report)
    assert data["baseline"]["losses"] == [{"nodes": ["s"], "loss": pytest.approx(loss, rel=1e-4)}]
    assert [n["name"] for n in data["nodes"] if n["loss"]] == ["s"]
    assert data["baseline"]["other_loss"] == 0


def test_the_budget_sets_the_exit_status(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(attention(), "f32.onnx")
    onnx.save(ruined(), "int8.onnx")
    run = tensors_of(ruined(), {"x": X})
    np.savez("all.npz", x=X, **run)
    np.savez("no-output.npz", x=X, h=run["h"])

    def audit(*options, dump="all.npz"):
        given = "--model", "int8.onnx", "--outputs", dump, "--baseline", "f32.onnx"
        return refnx_command("audit", *given, *options)

    assert (audit().status, audit("--budget", "100").status) == (0, 0)
    over = audit("--budget", "0.05", "--fail-on", "never")
    assert over.status == 1
    assert "ok, but over the budget" in over.out.splitlines()[0]
    blind = audit("--budget", "100", "--fail-on", "never", dump="no-output.npz")
    assert (blind.status, "the budget cannot be checked" in blind.out) == (1, True)
    for budget in ("0", "nan", "inf"):
        assert_refused(audit("--budget", budget), "positive number")


def test_a_mask_of_another_size_is_no_drift():
    report, data = audited(attention(dtype="f2"), attention(), X.astype("f2"))
    assert "far from" not in repr(report)
    assert data["baseline"]["aligned"] == 4
    assert all(0 < each["baseline_drift"] < 2e-3 for each in data["nodes"])


def test_a_tensor_that_took_over_a_relu_s_name_aligns_only_once_it_is_quantised():
    x, w = np.abs(X), W + np.float32(0.1)
    first = [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r v", "y")]
    pair, weights = quantised("r", "r.dq", 0.25)
    second = [node("MatMul", "x w", "r"), *pair, node("MatMul", "r.dq v", "y")]
    baseline, model = (
        model_of(nodes, {"x": x}, weights={"w": w, "v": V, **more})
        for nodes, more in ((first, {}), (second, weights))
    )
    _, data = audited(model, baseline, x, budget=1e-3)
    r = np.maximum(x.astype("f8") @ w, 0)
    # So closeness alone would not tell.
    assert 0.05 < relative(x @ w, r) < 0.3
    rounded = np.round(r * 4) / 4
    drifts = {each["name"]: each["baseline_drift"] for each in data["nodes"]}
    assert (drifts["r"], drifts["r.dq"]) == (None, pytest.approx(relative(rounded, r), rel=1e-4))
    loss = pytest.approx(relative(rounded @ V, r @ V), rel=1e-4)
    assert data["baseline"]["losses"] == [{"nodes": ["h", "r"], "loss": loss}]


def test_an_overflow_counts_once_where_it_begins():
    nodes = [
        node("Mul", "x x", "square"),
        node("Add", "square square", "twice"),
        node("Sqrt", "twice", "root"),
        node("Div", "x root", "y"),
    ]
    x = (300 + np.abs(X)).astype("f2")
    _, data = audited(model_of(nodes, {"x": x}), model_of(nodes, {"x": X}), x)
    assert data["baseline"]["losses"][0] == {"nodes": ["square"], "loss": 1}
    assert data["baseline"]["other_loss"] == 0
    assert all(each["loss"] < 1e-3 for each in data["baseline"]["losses"][1:])


def test_in_a_long_chain_inherited_drift_is_not_ranked():
    def chain(gains):
        nodes = [node("Mul", f"{f't{i - 1}' if i else 'x'} g{i}", f"t{i}") for i in range(140)]
        weights = {f"g{i}": np.float32(gain) for i, gain in enumerate(gains)}
        return model_of(nodes, {"x": X[0]}, ["t139"], weights=weights)

    gains = np.full(140, 1.00001)
    gains[[3, 70, 71]] = 1.1, 1.3, 0.8
    model, x = chain(gains), X[0]
    outputs = {"t139": tensors_of(model, {"x": x})["t139"]}
    report = refnx.run_audit(model, inputs={"x": x}, outputs=outputs, baseline=chain(gains * 0 + 1))
    found = [
        (*x["nodes"], round(x["loss"], 3)) for x in json.loads(report.json())["baseline"]["losses"]
    ]
    assert found[:3] == [("t70", 0.3), ("t71", 0.2), ("t3", 0.1)]


def test_a_run_s_own_fault_is_not_put_down_to_the_conversion(tmp_path):
    model, x = attention(dtype="f2"), X.astype("f2")
    run = tensors_of(model, {"x": x})
    run["y"] = run["y"] * 2
    page = tmp_path / "r.html"
    report = refnx.run_audit(model, inputs={"x": x}, outputs=run, baseline=attention(), html=page)
    assert report.verdict == "fault"
    assert "the run adds the rest" in page.read_text("utf-8")
    assert "costliest" not in page.read_text("utf-8")


def test_the_furthest_sample_speaks_for_the_baseline(tmp_path):
    for index, x in enumerate([X / 1000, X, X / 1000]):
        np.savez(tmp_path / f"{index}.npz", x=x, **tensors_of(ruined(), {"x": x}))
    report = refnx.run_audit(ruined(), outputs=tmp_path, baseline=attention(), budget=0.05)
    assert report.over_budget
    assert json.loads(report.json())["baseline"]["outputs"][0]["sample"] == 1


def test_the_baseline_gets_the_random_numbers_of_the_run():
    model = model_of([node("RandomNormalLike", "x", "z"), node("Add", "x z", "y")], {"x": X})
    run = {"z": X[::-1], "y": X + X[::-1]}
    report = refnx.run_audit(model, inputs={"x": X}, outputs=run, baseline=model, budget=1e-6)
    assert not report.over_budget
