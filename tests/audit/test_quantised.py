"""Honest integer kernels, written out in NumPy, and faults beside them."""

import json

import numpy as np
import pytest

import refnx
from tests.audit.support import audit, findings, node, normal, of_one
from tests.support.models import model_of

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(0, 256, (2, 256, 256)).astype("u1")
GRIDS = {"a": (0.061327, 231), "b": (0.017141, 7), "y": (0.080773, 179)}
SCALE = {name: np.float32(scale) for name, (scale, _) in GRIDS.items()}
ZERO = {name: np.uint8(zero) for name, (_, zero) in GRIDS.items()}
WEIGHTS = {f"{n}_{part}": np.array(x[n]) for n in GRIDS for part, x in (("s", SCALE), ("z", ZERO))}
GROUP = [
    node("DequantizeLinear", "a a_s a_z", "fa"),
    node("DequantizeLinear", "b b_s b_z", "fb"),
    node("Add", "fa fb", "sum"),
    node("QuantizeLinear", "sum y_s y_z", "y"),
]
FUSED = [node("QLinearAdd", "a a_s a_z b b_s b_z y_s y_z", "y", domain="com.microsoft")]
FEEDS = {"a": A, "b": B}


def real(name):
    return (FEEDS[name].astype("f4") - ZERO[name]) * SCALE[name]


def folded_sum(bits=24):
    """In steps of y, with two multipliers of that many bits, and one offset."""
    ratios = {n: np.float32(np.rint(SCALE[n] / SCALE["y"] * 2.0**bits) / 2**bits) for n in "ab"}
    offset = ZERO["y"] - sum(ratios[n] * ZERO[n] for n in "ab")
    return A * ratios["a"] + (B * ratios["b"] + offset)


def as_bytes(steps):
    return np.clip(steps, 0, 255).astype("u1")


@pytest.mark.parametrize("nodes", [GROUP, FUSED], ids=["group", "fused"])
def test_an_integer_sum(nodes):
    def found(y):
        return findings(audit(nodes, FEEDS, {"y": as_bytes(y)}, WEIGHTS))

    exact = (real("a") + real("b").astype("f8")) / SCALE["y"] + ZERO["y"]
    y = np.rint(folded_sum(bits=19))
    assert (as_bytes(y) != as_bytes(np.rint(exact))).any()
    assert found(y) == []
    assert found(np.trunc(folded_sum(bits=19))) == [("y", "precision", "truncation")]
    # One step is a fault too, even a hundredth of a step from the threshold.
    y.flat[np.abs(exact - np.rint(exact) - 0.49 + (abs(exact - 128) > 99)).argmin()] += 1
    assert [verdict for _, verdict, _ in found(y)] == ["fault"]


def test_floats_that_come_straight_from_the_integers():
    scaled = {n: FEEDS[n] * SCALE[n] - ZERO[n] * SCALE[n] for n in "ab"}
    total = scaled["a"] + scaled["b"]
    assert audit(GROUP[:1], {"a": A}, {"fa": scaled["a"]}, WEIGHTS).verdict == "ok"
    shown = {"fa": real("a"), "fb": real("b")}
    assert audit(GROUP[:3], FEEDS, shown | {"sum": total}, WEIGHTS).verdict == "ok"
    for wrong in (total * np.float32(1.0001), total + np.float32(1e-4)):
        assert audit(GROUP[:3], FEEDS, shown | {"sum": wrong}, WEIGHTS).verdict == "fault"


def test_a_group_that_was_fused_though_the_dump_shows_its_floats():
    """The product on the side has errors of its own, which the integer kernel never saw."""
    a, b = np.where(np.arange(4096) < 2048, A.reshape(16, -1) | 128, A.reshape(16, -1) // 2), B
    feeds = {"a": a, "b": np.tile(b[:, :64] // 4 + 96, (16, 1))}
    weights = WEIGHTS | {"a_z": np.array(128, "u1"), "b_z": np.array(0, "u1")}
    fa, fb = (a.astype("f4") - 128) * SCALE["a"], feeds["b"] * SCALE["b"]
    steps = fa.astype("f8") @ fb / SCALE["y"]
    weights["y_s"] = scale = np.array(np.abs(steps).max() * SCALE["y"] / 70, "f4")
    nodes = [*GROUP[:2], node("MatMul", "fa fb", "sum"), GROUP[3]]
    y = as_bytes(np.rint(fa.astype("f8") @ fb / scale) + ZERO["y"])
    shown = {"fa": fa, "fb": fb, "sum": (fa @ fb + scale / 8).astype("f4")}
    report = audit(nodes, feeds, shown | {"y": y}, weights)
    assert [name for name, *_ in findings(report)] == ["sum"]
    assert "one kernel, fused from" in report.nodes[-1].detail
    y[3, 3] += 2
    assert audit(nodes, feeds, shown | {"y": y}, weights).nodes[-1].verdict == "fault"


def test_a_softmax_that_rounds_its_scale_is_named():
    x, scale = A[:64, :8], np.array(1 / 260.9, "f4")
    weights = WEIGHTS | {"y_s": scale, "y_z": np.array(0, "u1")}
    e = np.exp(x * np.float64(SCALE["a"]))
    y = as_bytes(np.rint(e / e.sum(1, keepdims=True) * 260))
    group = [GROUP[0], node("Softmax", "fa", "sum"), GROUP[3]]
    fused = [node("QLinearSoftmax", "a a_s a_z y_s y_z", "y", domain="com.microsoft", opset=13)]
    for nodes in (group, fused):
        found = findings(audit(nodes, {"a": x}, {"y": y}, weights))
        assert found == [("y", "precision", "softmax-scale")]


@pytest.mark.parametrize(("lowest", "verdict"), [(-3.4e38, "range"), (-1e4, "fault")])
def test_a_mask_that_saturates(lowest, verdict):
    feeds, y = {"sum": np.float32([0, 0, lowest])}, np.int8([-128] * 3)
    weights = {"y_s": np.array(-lowest / 255, "f4"), "y_z": np.array(127, "i1")}
    assert audit(GROUP[3:], feeds, {"y": y}, weights).verdict == verdict


def layers(count=4, width=96):
    nodes, weights = [], {"s": np.array(0.011, "f4"), "z": np.array(0, "i1")}
    for i in range(count):
        weights[f"w{i}"] = normal(width, width, seed=i) / np.float32(width**0.5)
        nodes += [
            node("QuantizeLinear", f"x{i} s z", f"q{i}"),
            node("DequantizeLinear", f"q{i} s z", f"d{i}"),
            node("MatMul", f"d{i} w{i}", f"x{i + 1}"),
        ]
    x = normal(16, width)
    x[:, 5] = np.nextafter(np.float32(7.5) * weights["s"], np.float32(1))
    return nodes, weights, x


def run_with_flips(weights, x):
    """A kernel whose reciprocal of the scale is one place too small."""
    tensors, factor = {}, np.nextafter(1 / weights["s"], np.float32(0)) * np.float32(1 - 2**-23)
    for i in range(len(weights) - 2):
        tensors[f"q{i}"] = np.rint(x * factor).clip(-128, 127).astype("i1")
        tensors[f"d{i}"] = tensors[f"q{i}"] * weights["s"]
        x = tensors[f"x{i + 1}"] = tensors[f"d{i}"] @ weights[f"w{i}"]
    return tensors


def test_flips_are_said_to_explain_the_outputs():
    nodes, weights, x = layers()
    report = audit(nodes, {"x0": x}, run_with_flips(weights, x), weights)
    flips = json.loads(report.json())["flips"]
    assert (report.verdict, flips["first"]) == ("ok", "q0")
    assert 16 <= flips["count"] < 20
    assert flips["left"] < 1e-6 < 1e-3 < flips["error"]
    assert "flips" not in json.loads(audit(nodes, {"x0": x}, None, weights).json())


def test_flips_do_not_explain_a_run_that_has_a_fault():
    nodes, weights, x = layers()
    tensors = run_with_flips(weights, x)
    tensors["q2"][0, 0] += 2
    report = audit(nodes, {"x0": x}, tensors, weights)
    assert report.first_bad.name == "q2"
    assert "flips" not in json.loads(report.json())


def test_outputs_alone_may_differ_by_flips_and_no_more():
    nodes, weights, x = layers()
    y, model = run_with_flips(weights, x)["x4"], model_of(nodes, {"x0": x}, ["x4"], weights=weights)

    def last(output):
        return refnx.run_audit(model, inputs={"x0": x}, outputs={"x4": output}).nodes[-1]

    assert last(y).verdict == "ok"
    assert "Flips at quantisation steps" in last(y).detail
    assert "'q0'" in last(y).detail
    assert last(y * np.float32(1 + last(y).figures["detectable_gain"])).verdict != "ok"
    assert last(np.roll(y, 1, 0)).verdict == "fault"


def test_a_conversion_that_onnx_leaves_undefined_is_range_and_excuses_no_other_element():
    undefined = ("range", "undefined-conversion", None)
    x, least = np.float32([1.5, np.nan, np.inf, 2**31, -(2**31), -2.5]), -(2**31)
    # As x86's CVTTPS2DQ has it.
    y = np.int32([1, least, least, least, least, -2])
    assert of_one("Cast", y, x, to=6) == undefined
    for place in (0, 4):
        assert of_one("Cast", y + np.int32(np.arange(6) == place) * 999, x, to=6)[0] == "fault"
    operands = x, np.array(0.5, "f4"), np.array(3, "i1")
    assert of_one("QuantizeLinear", np.int8([6, -128, 127, 127, -128, -2]), *operands) == undefined
    wrapped = np.int8([6, -128, 127, 3, -128, -2])
    assert of_one("QuantizeLinear", wrapped, *operands)[0] == "fault"
