"""Graphs that quantise to fp8 and fp4, as kernels with known habits and faults run them."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import refnx
from refnx.frontends import scaled_layers
from softfloat import TENSOR_CORES
from tests.support.models import model_of
from tools.scaled_kernels import scaled_matmul

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((24, 1024), np.float32), RANDOM.standard_normal((1024, 40))
SCALE_X, SCALE_W = np.array(0.007, "f4"), RANDOM.uniform(0.01, 0.04, 40).astype("f4")
A, B = (X / SCALE_X).clip(-448, 448).astype(E4M3), (W * 60).astype(E4M3)


def audit(shown):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "sx", "zero"], ["q"], "q"),
        helper.make_node("DequantizeLinear", ["q", "sx"], ["dx"], "dx"),
        helper.make_node("DequantizeLinear", ["w", "sw"], ["dw"], "dw", axis=1),
        helper.make_node("MatMul", ["dx", "dw"], ["y"], "y"),
    ]
    weights = {"sx": SCALE_X, "zero": np.zeros((), E4M3), "w": B, "sw": SCALE_W}
    report = refnx.run_audit(
        model_of(nodes, {"x": X}, weights=weights), inputs={"x": X}, outputs=shown
    )
    return report, {node.name: node for node in report.nodes}


def on(gpu, promotion):
    model, feeds = scaled_layers.scaled_matmul(A, B, SCALE_X, SCALE_W[None])
    return refnx.Interpreter(model, arithmetic=replace(TENSOR_CORES[gpu], promotion=promotion)).run(
        None, feeds
    )[0]


def plain(bug=""):
    return scaled_matmul(A, B, SCALE_X, SCALE_W[None], "float32", bug=bug)


@pytest.mark.parametrize("shown", [{}, {"q": A}])
def test_a_fused_kernel_is_judged_tightly(shown):
    for y in (plain(), on("b200", 0)):
        assert audit(shown | {"y": y})[0].verdict == "ok"
    assert audit(shown | {"y": plain() * np.float32(1.0001)})[0].verdict == "fault"


@pytest.mark.parametrize("shown", [{}, {"q": A}])
@pytest.mark.parametrize(
    ("gpu", "promotion", "words"),
    [("h100", 0, "H100, whose sums are never"), ("h100", 128, "every 128"), ("ada", 64, "Ada")],
)
def test_fp8_sums_are_named(gpu, promotion, words, shown):
    y = audit(shown | {"y": on(gpu, promotion)})[1]["y"]
    assert (y.verdict, y.cause) == ("precision", "fp8-accumulation")
    assert words in y.detail
    assert "bit for bit" in y.detail


def test_fp8_sums_in_another_order_are_not_a_fault():
    order, one = RANDOM.permutation(1024), np.float32(1)
    model, feeds = scaled_layers.scaled_matmul(A[:, order], B[order], one, one)
    y = refnx.Interpreter(model, arithmetic="h100").run(None, feeds)[0] * SCALE_X * SCALE_W
    found = audit({"q": A, "y": y})[1]["y"]
    assert (found.verdict, found.cause) == ("precision", "fp8-accumulation")
    assert audit({"q": A, "y": y * np.float32(1.03)})[0].verdict == "fault"


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (plain("first factor read as FNUZ"), "fn-fnuz"),
        (plain("scale inverted"), "scale-inverted"),
        (plain() / SCALE_W * np.roll(SCALE_W, -1), "wrong-scale"),
    ],
)
def test_faults_in_a_product(y, cause):
    found = audit({"q": A, "y": y})[1]["y"]
    assert (found.verdict, found.cause) == ("fault", cause)


def test_a_quantiser_that_does_not_saturate():
    found = audit({"q": (X / SCALE_X).astype(E4M3)})[1]["q"]
    assert (found.verdict, found.cause) == ("fault", "saturation")


def test_swapped_nibbles():
    codes, scales = (W[:64].T * 2).astype(E2M1), RANDOM.uniform(1, 2, (40, 4)).astype("f4")
    node = helper.make_node("DequantizeLinear", ["w", "s"], ["y"], axis=1, block_size=16)
    model = model_of([node], {"s": scales}, weights={"w": np.ascontiguousarray(codes)})
    y = codes[:, np.arange(64) ^ 1].astype("f4") * scales.repeat(16, 1)
    assert (
        refnx.run_audit(model, inputs={"s": scales}, outputs={"y": y}).first_bad.cause
        == "nibbles-swapped"
    )
