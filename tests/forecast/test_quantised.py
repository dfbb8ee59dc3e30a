"""The forecast of a quantised model against its baseline, and its repair."""

import ast
from functools import partial

import numpy as np
import onnx
import pytest

import refnx
from tests.audit.support import node
from tests.forecast.support import data_of, error_of, findings, normal, typed_model
from tests.support.command import assert_refused, refnx_command
from tools.benchmark.forecast import unseen_cosine
from tools.quantised import FORMS, calibration, float_path, quantise, quantised_path

FEEDS = {"x": normal(32, 32)}
WEIGHTS = {f"w{i}": normal(32, 32, seed=i) / 6 for i in (1, 2, 3)}
# One huge weight sets the scale of the second layer, and meets only zeros.
WEIGHTS["w1"][:, 0], WEIGHTS["w2"][0, 0] = 0, 200
LAYERS = [("x", "w1", "a"), ("a", "w2", "b"), ("b", "w3", "y")]


def baseline(**changed):
    nodes = [node("MatMul", f"{x} {w}", y) for x, w, y in LAYERS]
    return typed_model(nodes, FEEDS, **WEIGHTS | changed)


def quantised():
    """In QDQ form, with each layer's weights and input on a symmetric grid."""
    nodes, weights = [], {"zero": np.int8(0), "step": np.float32(4 / 127)}
    for x, w, y in LAYERS:
        scale = weights[f"{w}_scale"] = np.abs(WEIGHTS[w]).max() / np.float32(127)
        weights[f"{w}_quantized"] = np.rint(WEIGHTS[w] / scale).astype(np.int8)
        nodes += [
            node("QuantizeLinear", f"{x} step zero", f"{x}.q"),
            node("DequantizeLinear", f"{x}.q step zero", f"{x}.dq"),
            node("DequantizeLinear", f"{w}_quantized {w}_scale zero", f"{w}.dq"),
            node("MatMul", f"{x}.dq {w}.dq", y),
        ]
    return typed_model(nodes, FEEDS, **{name: np.asarray(x) for name, x in weights.items()})


def forecast(model=None, original=None, **options):
    model, original = model or quantised(), original or baseline()
    return refnx.run_forecast(model, baseline=original, inputs=FEEDS, **options)


def test_the_repair_leaves_out_only_the_layer_with_an_outlier(tmp_path):
    result = forecast(budget=0.05, repair=(out := tmp_path / "out.onnx"))
    assert findings(result) == {"b": ("precision", "quantisation")}
    assert (result.repair.kept, result.repair.met) == (["b"], True)
    assert result.repair.narrow_weights == result.repair.narrow_work == pytest.approx(2 / 3)
    assert error_of(quantised(), baseline(), FEEDS) > 0.5
    assert error_of(out, baseline(), FEEDS) == pytest.approx(result.repair.error, rel=1e-3)
    onnx.checker.check_model(out, full_check=True)
    stored = {w.name for w in onnx.load(out).graph.initializer if len(w.dims) == 2}
    assert stored == {"w1_quantized", "w2", "w3_quantized"}


def test_a_model_within_its_budget_is_left_as_it_is(tmp_path):
    result = forecast(budget=2, repair=tmp_path / "out.onnx")
    assert (result.report.verdict, result.repair.kept) == ("ok", [])
    assert onnx.load(result.repair.path).graph.node[-1].input == ["b.dq", "w3.dq"]
    assert result.repair.narrow_weights == 1


def test_a_budget_out_of_reach_keeps_one_layer_quantised_and_says_so(tmp_path):
    result = forecast(budget=1e-4, repair=tmp_path / "out.onnx")
    assert (len(result.repair.kept), result.repair.met) == (2, False)
    assert data_of(result)["expected_error"]["repaired"]["wide"] == result.repair.error < 0.05


def test_the_command_prints_the_list_for_the_quantiser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(quantised(), "q.onnx")
    onnx.save(baseline(), "f.onnx")
    command = ["forecast", "--model", "q.onnx", "--baseline", "f.onnx", "--budget", "0.05"]
    outcome = refnx_command(*command, "--repair", "out.onnx", "--html", "report.html")
    name, _, names = outcome.out.splitlines()[-1].partition("=")
    assert (outcome.status, name, ast.literal_eval(names)) == (1, "nodes_to_exclude", ["b"])
    assert_refused(refnx_command(*command, "--repair", "f.onnx"), "overwrite")
    assert_refused(refnx_command(*command, "--to", "bf16"), "--to")


@pytest.mark.parametrize(
    ("model", "original", "message"),
    [
        (baseline(), baseline(), "quantises no node"),
        (baseline(), quantised(), "quantises no node"),
        (quantised(), typed_model([node("Relu", "x", "z")], FEEDS, ["z"]), "its outputs are 'z'"),
    ],
    ids=["floats twice", "swapped", "other outputs"],
)
def test_a_baseline_that_is_not_the_model_s_is_refused(model, original, message):
    with pytest.raises(refnx.RefnxError, match=message):
        forecast(model, original)


def convolutional():
    nodes = [
        node("Conv", "x k1 bias", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p1 k2", "c2", pads=[1] * 4),
        node("Add", "c2 p1", "sum"),
        node("Relu", "sum", "r2"),
        node("GlobalAveragePool", "r2", "mean"),
        node("Flatten", "mean", "flat"),
        node("MatMul", "flat w", "y"),
    ]
    first, second = normal(8, 3, 3, 3) / 5, normal(8, 8, 3, 3, seed=1) / 8
    bias, feeds = normal(8), {"x": normal(4, 3, 8, 8)}
    first[0], bias[0], second[0, 0, 0, 0] = 0, 0, 100
    return typed_model(nodes, feeds, k1=first, k2=second, bias=bias, w=normal(8, 8)), feeds


def on_cpu(path, feeds):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_the_quantiser_with_that_list_writes_a_model_as_good_as_the_repair(form, tmp_path):
    (model, feeds), source = convolutional(), tmp_path / "floats.onnx"
    onnx.save(model, source)
    # With weights of 8 bits, products on AVX2 saturate.
    write = partial(quantise, source, form=form, samples=[feeds], reduce_range=True)
    write(plain := tmp_path / "plain.onnx")
    options = {"baseline": source, "inputs": feeds, "budget": 0.05}
    repair = refnx.run_forecast(plain, repair=tmp_path / "out.onnx", **options).repair
    assert "c2" in repair.kept
    assert "c1" not in repair.kept
    write(again := tmp_path / "again.onnx", nodes_to_exclude=repair.kept)
    assert error_of(plain, source, feeds) > 0.1
    assert max(error_of(path, source, feeds) for path in (again, repair.path)) < 0.05
    # ONNX Runtime would quantise c2's weights again, if its reader stayed quantised.
    expected, *results = (on_cpu(path, feeds) for path in (source, repair.path, again))
    assert max(np.linalg.norm(y - expected) for y in results) < 0.05 * np.linalg.norm(expected)


@pytest.mark.slow
def test_minilm_is_repaired_for_sentences_that_it_was_not_shown(tmp_path):
    path, out = quantised_path("minilm", "qdq"), tmp_path / "out.onnx"
    options = {"baseline": float_path("minilm"), "inputs": calibration("minilm")}
    refnx.run_forecast(path, repair=out, budget=0.05, **options)
    assert unseen_cosine(path) < 0.6
    assert unseen_cosine(out) >= 0.99
    weights = [onnx.numpy_helper.to_array(w) for w in onnx.load(out).graph.initializer]
    assert sum(w.size for w in weights if w.itemsize == 1) > sum(w.size for w in weights) / 2
