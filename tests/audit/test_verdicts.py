"""Small runs whose verdict is known. NumPy plays the kernel under audit."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

import refnx
from tests.audit.support import audit, convolved, findings, node, normal, of_one, term_by_term, wide
from tests.support.models import f16, f32, model_of


def test_tf32_operands():
    x, y = (np.full((4, 4), 2**20 * (1 + 2**-10 + last), "f4") for last in (2**-12, 0))
    found = of_one("MatMul", y, x, np.eye(4, dtype="f4"))
    assert found == ("precision", "tf32-operands", "bit-exact")


@pytest.mark.parametrize(("name", "kind"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_operands_with_an_f32_sum_in_any_order(name, kind):
    a, b = normal(20, 300), normal(300, 24) / 1000
    y = a.astype(kind).astype("f4") @ b.astype(kind).astype("f4")
    assert of_one("MatMul", y, a, b) == ("precision", f"{name}-operands", "close")
    y[3, 5] *= 1.1
    assert of_one("MatMul", y, a, b)[0] == "fault"


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("positive", [False, True])
def test_a_dropped_term_of_512_in_f16(rows, positive):
    a, b = normal(rows, 512, dtype="f2"), normal(512, 32, dtype="f2")
    a, b = (abs(a), abs(b)) if positive else (a, b)
    assert of_one("MatMul", wide(a, b).astype("f2"), a, b)[0] == "ok"
    assert of_one("MatMul", (a.astype("f4") @ b.astype("f4")).astype("f2"), a, b)[0] == "ok"
    assert of_one("MatMul", wide(a[:, :-1], b[:-1]).astype("f2"), a, b)[:2] == (
        "fault",
        "dropped-term",
    )


def test_f16_accumulation_in_a_known_order_and_in_another():
    a, b = normal(32, 512, dtype="f2"), normal(512, 32, dtype="f2")
    lanes = sum(term_by_term(a[:, lane::4], b[lane::4]) for lane in range(4))
    for y, match in ((term_by_term(a, b), "bit-exact"), (lanes, "similar")):
        assert of_one("MatMul", y, a, b) == ("precision", "fp16-accumulation", match)


@pytest.mark.parametrize("classes", [2, 10, 16])
def test_f16_accumulation_in_a_classifier_s_few_outputs_is_no_fault(classes):
    a, b = normal(1, 2048, dtype="f2"), normal(2048, classes, dtype="f2")
    y = term_by_term(a[:, ::-1], b[::-1])
    y[0, 0] = wide(a, b)[0, 0]
    assert of_one("MatMul", y, a, b) == ("precision", "fp16-accumulation", "similar")
    y[0, 1] += 30
    assert of_one("MatMul", y, a, b)[0] == "fault"


def test_an_f16_accumulator_in_an_unknown_order_does_not_pass_for_winograd():
    x, weight = normal(1, 64, 6, 6, dtype="f2"), normal(8, 64, 3, 3, dtype="f2") / 16
    windows = sliding_window_view(x[0], (3, 3), (1, 2)).transpose(0, 3, 4, 1, 2).reshape(-1, 16)
    y = term_by_term(weight.reshape(8, -1)[:, ::-1], windows[::-1]).reshape(1, 8, 4, 4)
    (found,) = audit([node("Conv", "x w", "y")], {"x": x, "w": weight}, {"y": y}).nodes
    assert (found.verdict, found.cause) == ("precision", "fp16-accumulation")
    assert found.detail.endswith("the cause is not confirmed.")


def test_a_channels_last_f16_accumulator_is_not_taken_for_winograd():
    x, weight = normal(1, 64, 6, 6, dtype="f2"), normal(8, 64, 3, 3, dtype="f2") / 16
    windows = sliding_window_view(x[0], (3, 3), (1, 2)).transpose(3, 4, 0, 1, 2)
    y = term_by_term(weight.transpose(0, 2, 3, 1).reshape(8, -1), windows.reshape(-1, 16))
    found = of_one("Conv", y.reshape(1, 8, 4, 4), x, weight)
    assert found == ("precision", "fp16-accumulation", "bit-exact")


def test_a_sum_kept_in_f16():
    x = np.ones((1, 1, 64, 64), "f2")
    assert of_one("GlobalAveragePool", x[..., :1, :1] / 2, x)[1] == "fp16-accumulation"
    x, one = f16(500, -500), f16(1, 1)
    feeds = {"x": x, "one": one}
    (found,) = audit([node("LayerNormalization", "x one", "y")], feeds, {"y": 0 * x}).nodes
    assert (found.cause, found.other_causes) == ("fp16-accumulation", ["overflow"])


def test_flushed_subnormals():
    x, scale = normal(64, dtype="f2"), f16(1e-4)
    y = np.where(abs(x * scale) < 2**-14, 0, x * scale)
    assert of_one("Mul", y, x, scale) == ("precision", "flush-to-zero", "bit-exact")


def test_truncation():
    x = normal(256)
    y = (x.view("u4") & ~np.uint32(0x1FFF)).view("f4").astype("f2")
    assert of_one("Cast", y, x, to=TensorProto.FLOAT16)[:2] == ("precision", "truncation")


@pytest.mark.parametrize("x", [f32(9999.5, 10000.5)[None, None], 300 + normal(1, 8, 500)])
def test_one_pass_variance(x):
    mean, one = x.mean(-1, keepdims=True), np.ones(x.shape[1], "f4")
    variances = (x * x).mean(-1, keepdims=True) - mean**2, x.var(-1, keepdims=True)
    single, double = ((x - mean) / np.sqrt(v + f32(1e-5)) for v in variances)
    found = of_one("InstanceNormalization", single, x, one, 0 * one)
    assert found[:2] == ("precision", "one-pass-variance")
    assert of_one("InstanceNormalization", double, x, one, 0 * one)[0] == "ok"


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_other_gelu(dtype):
    x = 2 * normal(1000, dtype=dtype)
    v = x.astype("f8")
    by_tanh = (v / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (v + 0.044715 * v**3)))).astype(dtype)
    by_erf = (v / 2 * (1 + np.vectorize(math.erf)(v / 2**0.5))).astype(dtype)
    assert of_one("Gelu", by_erf, x)[0] == "ok"
    assert of_one("Gelu", by_tanh, x)[:2] == ("precision", "tanh-gelu")
    assert of_one("Gelu", by_erf, x, approximate="tanh")[:2] == ("precision", "erf-gelu")


def test_a_folded_offset_that_reaches_the_padding():
    x, weight = normal(1, 8, 12, 12), normal(8, 8, 3, 3)
    y = convolved(x, weight, padding=0.1)
    assert of_one("Conv", y, x, weight, pads=[1] * 4)[:2] == ("fault", "border")


@pytest.mark.parametrize(
    ("place", "cause"), [(np.s_[:, 7], "channel"), (np.s_[32:], "tile-remainder"), ((3, 5), None)]
)
def test_a_fault_of_1e_4_among_3072_terms(place, cause):
    a, b = normal(37, 3072), normal(3072, 40)
    y = term_by_term(a, b)
    assert of_one("MatMul", y, a, b)[0] == "ok"
    y[place] += 1e-4 * y.std()
    assert of_one("MatMul", y, a, b)[:2] == ("fault", cause)


def test_large_partial_sums_are_no_fault():
    a, b = 1 + normal(8, 4096) / 8, 1 + normal(4096, 8) / 8
    a[:, 2048:] *= -1
    assert of_one("MatMul", term_by_term(a, b), a, b)[0] == "ok"


@pytest.mark.parametrize("tile", [2, 4, 6])
def test_an_undeclared_winograd_is_ok_and_hides_no_fault(tile):
    x, weight = np.maximum(normal(1, 32, 24, 24), 0), normal(32, 32, 3, 3)
    x[..., 7:16, 7:16] = 0
    feeds, nodes = {"x": x}, [node("Conv", "x w", "y", pads=[1] * 4)]
    model = model_of(nodes, feeds, weights={"w": weight})
    (y,) = refnx.fast.Interpreter(model, algorithm=f"winograd{tile}").run(None, feeds)
    (found,) = audit(nodes, feeds, {"y": y}, {"w": weight}).nodes
    assert (found.verdict, "Winograd" in found.detail) == ("ok", tile > 2)
    y[0, 3] += 1e-4 * y.std()
    assert audit(nodes, feeds, {"y": y}, {"w": weight}).verdict == "fault"


def test_inherited_error_is_not_blamed():
    x, w = normal(8, 64), normal(64, 64)
    h = x @ w
    h[2, 3] = np.nan
    h[4] += 1
    relu = np.fmax(h, 0)
    nodes = [node("MatMul", "x w", "h"), node("Relu", "h", "relu"), node("MatMul", "relu w", "y")]
    report = audit(nodes, {"x": x, "w": w}, {"h": h, "relu": relu, "y": relu @ w})
    assert [each.verdict for each in report.nodes] == ["fault", "ok", "ok"]
    assert report.nodes[0].figures["rank"] == 1
    assert report.nodes[2].figures["drift"] > 1e3 * report.nodes[2].figures["error"]


def test_a_fused_kernel_need_not_read_the_tensors_shown_beside_it():
    x = 2 * normal(1000)
    nodes = [node("Tanh", "x", "t"), node("Add", "t one", "gate"), node("Mul", "x gate", "y")]
    y = (x * (1 + np.tanh(x.astype("f8")))).astype("f4")
    shown = {"t": np.tanh(x), "gate": np.tanh(x) + 1}
    report = audit(nodes, {"x": x}, {**shown, "y": y}, {"one": f32(1)})
    assert (report.verdict, "fused" in report.nodes[2].detail) == ("ok", True)
    report = audit(nodes, {"x": x}, {**shown, "y": y + f32(1e-4)}, {"one": f32(1)})
    assert findings(report) == [("y", "fault", None)]


def test_values_held_wider_than_the_dump_shows():
    feeds = {"x": f16(2048), "one": f16(1)}
    nodes = [node("Add", "x one", "h"), node("Add", "h one", "y")]
    assert audit(nodes, feeds, {"h": f16(2048), "y": f16(2050)}).verdict == "ok"
    assert audit(nodes, feeds, {"h": f16(2048), "y": f16(2080)}).verdict == "fault"


LAYER_NORM = [
    node("ReduceMean", "x", "mean"),
    node("Sub", "x mean", "centred"),
    node("Pow", "centred two", "square"),
    node("ReduceMean", "square", "variance"),
    node("Sqrt", "variance", "deviation"),
    node("Div", "centred deviation", "y"),
]


@pytest.mark.parametrize("outputs", [None, {"y": f16(0, 0)}])
def test_overflow_that_ends_as_finite_zeros(outputs):
    report = audit(LAYER_NORM, {"x": f16(500, -500)}, outputs, {"two": f16(2)})
    assert findings(report) == [("square", "range", "overflow")]


def test_overflow_that_a_fused_kernel_never_meets():
    report = audit(LAYER_NORM, {"x": f16(500, -500)}, {"y": f16(1, -1)}, {"two": f16(2)})
    assert report.verdict == "ok"


def test_scores_that_overflow_before_they_are_scaled():
    feeds = {"q": np.full((4, 64), 40, "f2"), "k": np.full((64, 4), 40, "f2"), "scale": f16(1 / 8)}
    nodes = [node("MatMul", "q k", "s"), node("Mul", "s scale", "t"), node("Softmax", "t", "y")]
    assert findings(audit(nodes, feeds)) == [("s", "range", "overflow")]


@pytest.mark.parametrize(
    ("row", "found"),
    [
        ([-65504] * 3, [("masked", "range", "overflow")]),
        ([0, -65504, -65504], []),
        ([0, -np.inf, -np.inf], []),
    ],
)
def test_only_a_mask_that_spoils_a_row_is_reported(row, found):
    feeds = {"scores": np.full((2, 3), -16, "f2"), "mask": f16([0, 0, 0], row)}
    nodes = [node("Add", "scores mask", "masked"), node("Softmax", "masked", "y")]
    assert findings(audit(nodes, feeds)) == found


@pytest.mark.parametrize("cast", [False, True])
def test_a_guard_that_underflows_is_named(cast):
    nodes = [node("Cast", "tiny", "eps", to=TensorProto.FLOAT16)] * cast + [
        node("ReduceL2", "x", "norm"),
        node("Max", "norm eps", "guarded"),
        node("Div", "x guarded", "y"),
    ]
    weights = {"tiny": f32(1e-12)} if cast else {"eps": f16(1e-12)}
    bad = audit(nodes, {"x": f16(0, 0)}, weights=weights).first_bad
    assert (bad.verdict, bad.cause) == ("range", "underflow")
    assert f"constant {next(iter(weights))!r}" in bad.detail
    assert audit(nodes, {"x": f16(3, 4)}, weights=weights).verdict == "ok"


def test_a_fused_convolution_is_one_region():
    x, w, (g, b, m, v) = normal(1, 8, 10, 10), normal(8, 8, 3, 3), abs(normal(4, 8)) + f32(0.5)
    nodes = [
        node("Conv", "x w", "conv", pads=[1] * 4),
        node("BatchNormalization", "conv g b m v", "norm"),
        node("Relu", "norm", "y"),
    ]
    scale, weights = g / np.sqrt(v + f32(1e-5)), {"w": w, "g": g, "b": b, "m": m, "v": v}
    y = np.maximum(convolved(x, w * scale[:, None, None, None]) + (b - m * scale)[:, None, None], 0)
    report = audit(nodes, {"x": x}, {"y": y}, weights)
    assert {(each.verdict, each.figures["evidence"]) for each in report.nodes} == {("ok", "region")}
    assert report.nodes[2].figures["region"] == ["conv", "norm", "y"]
    report = audit(nodes, {"x": x}, {"y": y * f32(1.0001)}, weights)
    assert [each.verdict for each in report.nodes] == ["unjudged", "unjudged", "fault"]


@pytest.mark.parametrize(("dtype", "slip"), [("f4", 1.001), ("f2", 1.05)])
def test_a_deep_region_is_weak_evidence(dtype, slip):
    x, w = normal(16, 64, dtype=dtype), normal(64, 64, dtype=dtype) / 8
    nodes, y = [], x.astype("f4")
    for i in range(6):
        nodes += [node("MatMul", f"h{i} w", f"p{i}"), node("Tanh", f"p{i}", f"h{i + 1}")]
        y = np.tanh(y @ w.astype("f4"))
    report = audit(nodes, {"h0": x}, {"h6": y.astype(dtype)}, {"w": w})
    assert {(each.verdict, each.figures["evidence"]) for each in report.nodes} == {("ok", "weak")}
    assert any("would pass unseen" in note for note in report.notes)
    assert audit(nodes, {"h0": x}, {"h6": (y * slip).astype(dtype)}, {"w": w}).verdict == "fault"


def test_booleans_may_be_missing_and_integers_must_be_right():
    feeds = {"x": normal(50), "zero": f32(0)}
    nodes = [
        node("Greater", "x zero", "positive"),
        node("Where", "positive x zero", "y"),
        node("ArgMax", "y", "best"),
    ]
    y = np.maximum(feeds["x"], 0)
    report = audit(nodes, feeds, {"y": y})
    assert [each.verdict for each in report.nodes] == ["ok", "ok", "unjudged"]
    for shift, verdict in ((0, "ok"), (1, "fault")):
        best = np.int32([y.argmax() + shift])
        assert audit(nodes, feeds, {"y": y, "best": best}).nodes[2].verdict == verdict


def test_only_the_end_of_an_open_slice_may_be_cut_to_int32():
    cut = np.int64([2**31 - 1])
    assert of_one("Identity", cut, np.int64([2**63 - 1]))[0] == "ok"
    assert of_one("Identity", cut, np.int64([2**40]))[0] == "fault"


def test_random_numbers_are_taken_from_the_dump():
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "y")]
    x, noise = normal(2, 9)
    report = audit(nodes, {"x": x}, {"noise": noise, "y": x + noise})
    assert [each.verdict for each in report.nodes] == ["unjudged", "ok"]
    assert json.loads(report.json())["outputs"][0]["max_error"] == 0
    assert audit(nodes, {"x": x}, {"y": x + noise}).verdict == "unjudged"


def test_an_fft_and_a_window_in_f32_are_no_fault():
    # The reference gives exact zeros for much of a ramp's spectrum, and an FFT its rounding errors.
    x = np.arange(100, dtype="f4").reshape(1, 100, 1)
    spectrum = np.fft.fft(x.astype("c8") * np.complex64(1 + 1j) / 3, axis=1) * 3 / (1 + 1j)
    y = np.concatenate([spectrum.real, spectrum.imag], -1).astype("f4")
    assert of_one("DFT", y, x)[0] == "ok"
    assert of_one("DFT", y * f32(1.0001), x)[0] == "fault"
    angles = np.arange(10, dtype="f4") * f32(2 * np.pi / 10)
    y = f32(0.42) - f32(0.5) * np.cos(angles) + f32(0.08) * np.cos(2 * angles)
    assert of_one("BlackmanWindow", y, np.array(10))[0] == "ok"
    assert of_one("BlackmanWindow", y + f32(1e-4), np.array(10))[0] == "fault"


def test_an_infinite_input_excuses_no_finite_result():
    assert of_one("Cast", f16(1, 1), f32(1, -np.inf), to=TensorProto.FLOAT16)[0] == "fault"
    assert of_one("Cast", f32(1, 1), f16(1, -np.inf), to=TensorProto.FLOAT)[0] == "fault"


def test_a_recipe_that_branches_on_values_has_bounds():
    x = normal(500)
    y = np.where(x > 0, x, np.exp(x) - 1)
    assert [of_one("Elu", y * f32(gain), x)[0] for gain in (1, 1.0001)] == ["ok", "fault"]


@pytest.mark.parametrize("dead", [5, 100, 333])
def test_a_gain_that_a_few_channels_with_wide_bounds_make(dead):
    """In the tail of a GELU, an erf that errs by 2e-7 leaves a large relative error."""
    x = normal(512, 512) * np.float32(0.3)
    x[:, dead : dead + 24] = x[:, dead : dead + 24] / 8 - np.float32(3.6)
    nodes = [node("Mul", "x c", "u"), node("Erf", "u", "e"), node("Add", "e one", "s")]
    nodes.append(node("Mul", "x s", "y"))
    weights = {"c": np.float32(0.5**0.5), "one": np.float32(1)}
    erf = np.vectorize(math.erf)(x * np.float64(weights["c"]))
    y = np.float32(x * (1 + erf - 2e-7 * (erf < -0.99)))
    assert audit(nodes, {"x": x}, {"y": y}, weights).verdict == "ok"
    assert audit(nodes, {"x": x}, {"y": y * np.float32(1.001)}, weights).verdict == "fault"
