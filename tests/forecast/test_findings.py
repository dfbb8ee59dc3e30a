"""Each kind of problem is planted in a small model. It must be named, and then repaired."""

import numpy as np
import pytest
from onnx import TensorProto

import refnx
from tests.audit.support import node
from tests.forecast.support import (
    assert_well_formed,
    data_of,
    error_of,
    findings,
    normal,
    typed_model,
)
from tests.support.models import f32

OVERFLOW, UNDERFLOW, FLIP = (("range", x) for x in ("overflow", "underflow", "integer-flip"))
NORM = [
    node("Pow", "x two", "square"),
    node("ReduceMean", "square", "mean", axes=[-1]),
    node("Sqrt", "mean", "root"),
    node("Div", "x root", "y"),
]


@pytest.fixture
def forecast(tmp_path):
    def run(nodes, feeds, *, to="fp16", **weights):
        model, path = typed_model(nodes, feeds, **weights), tmp_path / "out.onnx"
        result = refnx.run_forecast(model, inputs=feeds, to=to, repair=path)
        assert_well_formed(path, model)
        assert result.repair.error == pytest.approx(error_of(path, model, feeds))
        assert result.repair.error <= 1e-2
        return result

    return run


def test_a_square_that_overflows_gives_finite_zeros(forecast):
    result = forecast(NORM, {"x": f32([500, -500])}, two=2.0)
    assert findings(result) == {"square": OVERFLOW}
    assert data_of(result)["expected_error"]["plain"]["wide"] == 1
    assert result.repair.kept == ["square", "mean", "root"]


def test_bf16_has_the_range_of_f32(forecast):
    result = forecast(NORM, {"x": f32([500, -500])}, to="bf16", two=2.0)
    assert (result.report.verdict, result.repair.kept) == ("ok", [])


def test_coming_close_is_shown_with_its_headroom_and_kept(forecast):
    result = forecast(NORM, {"x": f32([200, -200])}, two=2.0)
    assert (result.report.verdict, data_of(result)["close"]) == ("ok", ["square"])
    assert result.report.nodes[0].figures["headroom"] == 65504 / 40000
    assert "square" in result.repair.kept


def test_the_worst_sample_counts():
    small, large = {"x": f32([5, -5])}, {"x": f32([500, -500])}
    model = typed_model(NORM, small, two=2.0)
    assert findings(refnx.run_forecast(model, inputs=[small, small])) == {}
    assert findings(refnx.run_forecast(model, inputs=[small, large, small])) == {"square": OVERFLOW}


def test_attention_scaled_after_the_product():
    nodes = [node("MatMul", "q k", "s"), node("Div", "s scale", "z"), node("Softmax", "z", "y")]
    feeds = {"q": np.full((2, 64), 40, np.float32), "k": np.full((64, 2), 40, np.float32)}
    model = typed_model(nodes, feeds, scale=8.0)
    result = refnx.run_forecast(model, inputs=feeds)
    assert findings(result) == {"s": OVERFLOW}
    assert set(data_of(result)["expected_error"]["plain"].values()) == {"inf"}


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -1e9, -65504, -np.inf, -2e4])
def test_a_mask_raises_no_alarm(forecast, fill):
    nodes = [
        node("Where", "keep zero fill", "mask"),
        node("Add", "x mask", "sum"),
        node("Softmax", "sum", "y"),
    ]
    feeds = {"x": f32([-17, -18, -20, -30]), "keep": np.array([True, True, False, False])}
    result = forecast(nodes, feeds, zero=0.0, fill=float(fill))
    assert (result.report.verdict, data_of(result)["close"], result.repair.kept) == ("ok", [], [])


def test_a_mask_over_a_whole_row_does(forecast):
    nodes = [node("Add", "x mask", "sum"), node("Softmax", "sum", "y")]
    result = forecast(nodes, {"x": f32([-16, -17])}, mask=f32(-65504, -65504))
    assert findings(result) == {"sum": OVERFLOW}


def test_an_infinity_that_is_absorbed_is_harmless(forecast):
    nodes = [node("Pow", "x three", "cube"), node("Tanh", "cube", "y")]
    result = forecast(nodes, {"x": f32(100, 0.5)}, three=3.0)
    assert (result.report.verdict, result.repair.kept) == ("ok", [])
    assert "does not affect the outputs" in result.report.nodes[0].detail


def test_a_constant_that_vanishes_is_named(forecast):
    nodes = [
        node("ReduceL2", "x", "norm", axes=[-1]),
        node("Constant", "", "floor", value_float=1e-12),
        node("Max", "norm floor", "safe"),
        node("Div", "x safe", "y"),
    ]
    result = forecast(nodes, {"x": f32([0, 0], [3, 4])})
    assert findings(result) == {"safe": UNDERFLOW}
    assert "'floor' goes from 1e-12 to 0" in result.report.first_bad.detail
    assert result.repair.kept == ["floor", "safe", "y"]
    assert findings(forecast(nodes, {"x": f32([1, 0], [3, 4])})) == {}


def test_a_tensor_that_vanishes(forecast):
    result = forecast(NORM, {"x": f32([1e-4, -1e-4])}, two=2.0)
    assert findings(result)["square"] == UNDERFLOW


@pytest.mark.parametrize(
    ("x", "scale", "named"), [(1e6, 1e-3, "input 'x'"), (1e-3, 1e6, "'scale'")]
)
def test_an_input_or_a_weight_beyond_the_range(forecast, x, scale, named):
    result = forecast(
        [node("Mul", "x scale", "z"), node("Sqrt", "z", "y")], {"x": f32(x)}, scale=scale
    )
    assert findings(result) == {"z": OVERFLOW}
    assert named in result.report.first_bad.detail


def test_an_overflow_hides_no_flip_and_causes_are_ranked(forecast):
    nodes = [
        *NORM[:3],
        node("Div", "x root", "unit"),
        # In f16 the two roundings cancel. The divisor's alone takes 2 down to 1.9994.
        node("Log", "n", "log"),
        node("Div", "log divisor", "ratio"),
        node("Cast", "ratio", "bucket", to=TensorProto.INT64),
        node("Gather", "table bucket", "bias"),
        node("Add", "unit bias", "y"),
    ]
    feeds = {"x": f32([500, -500]), "n": f32(2, 3)}
    divisor, table = float(np.log(np.float32(2)) / 2), f32(0, 0.25, 0.5, 0.75)
    result = forecast(nodes, feeds, two=2.0, divisor=divisor, table=table)
    assert findings(result) == {"square": OVERFLOW, "bucket": FLIP}
    assert "'divisor'" in result.report.findings[1].detail
    causes = data_of(result)["causes"]
    assert [cause["cause"] for cause in causes] == ["overflow", "integer-flip", "rounding"]
    assert causes[1]["error"] == pytest.approx(0.25 / np.hypot(1.5, 0.25))
    assert sum(cause["share"] for cause in causes) == pytest.approx(1)


def test_a_flip_that_changes_a_shape(forecast):
    nodes = [
        node("Greater", "x one", "above"),
        node("Compress", "x above", "some"),
        node("Mul", "some pair", "y"),
    ]
    result = forecast(nodes, {"x": f32(1.0001, 1.0002, 1.0003, 0)}, one=1.0, pair=f32(2, 3, 4))
    assert findings(result) == {"above": FLIP}


def test_the_three_accumulators():
    # Ones stop adding up at 2048 in f16.
    feeds = {"x": np.ones((1, 4096), np.float32)}
    model = typed_model([node("MatMul", "x w", "y")], feeds, w=np.ones((4096, 1), np.float32))
    result = refnx.run_forecast(model, inputs=feeds)
    errors = data_of(result)["expected_error"]["plain"]
    assert errors == {"wide": 0, "narrow": 0.5, "tensor_cores": 0}
    assert "accumulates in fp16" in result.report.notes[0]


def test_the_gpu_is_the_one_asked_for():
    # Only the H100 keeps a term that is 2**25 times smaller than the largest.
    feeds = {"x": f32([2**13, 2**-12, -(2**13)])}
    model = typed_model([node("MatMul", "x w", "y")], feeds, w=np.ones((3, 1), np.float32))
    for gpu, expected in (("v100", 1), ("a100", 1), ("h100", 0)):
        errors = data_of(refnx.run_forecast(model, inputs=feeds, gpu=gpu))["expected_error"]
        assert errors["plain"]["tensor_cores"] == expected


def test_the_search_keeps_only_the_product_that_cancels(forecast):
    names = ["x", *(f"h{i}" for i in range(7)), "y"]
    nodes = [node("MatMul", f"{names[i]} w{i}", names[i + 1]) for i in range(8)]
    weights = {f"w{i}": np.linalg.qr(normal(16, 16, seed=i))[0] for i in range(8)}
    # The third doubles every value, and the fourth takes the difference under large weights.
    large = 1000 * normal(16, 16)
    weights["w2"] = np.hstack([weights["w2"]] * 2)
    weights["w3"] = np.vstack([large + weights["w3"], -large])
    result = forecast(nodes, {"x": normal(4, 16)}, **weights)
    assert findings(result) == {"h3": ("precision", "rounding")}
    assert result.repair.kept == ["h3"]
    assert result.repair.narrow_work == pytest.approx(0.8)


def test_the_runs_do_not_grow_with_the_findings(tmp_path):
    def forecast(pairs):
        nodes, runs = [], []
        for i in range(pairs):
            result = "y" if i == pairs - 1 else f"x{i + 1}"
            nodes += [node("Mul", f"x{i} big", f"a{i}"), node("Div", f"a{i} big", result)]
        feeds = {"x0": f32(300, 400)}
        result = refnx.run_forecast(
            typed_model(nodes, feeds, big=256.0),
            inputs=feeds,
            repair=tmp_path / "out.onnx",
            progress=lambda count, _: runs.append(count),
        )
        assert result.repair.error == 0
        return [each.verdict for each in result.report.nodes[::2]], runs[-1]

    (few, before), (many, after) = forecast(64), forecast(128)
    assert few == ["range"] * 64
    assert many == few + ["unjudged"] * 64
    assert after <= before + 2
