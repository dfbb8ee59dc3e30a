"""Forms of nodes that ONNX Runtime loads, though they are old or break a rule of ONNX's text."""

import numpy as np
import pytest
from onnx import helper

import refnx
import refnx.fast
from refnx import RefnxError
from tests.support.models import assert_identical, f32, model_of, normal, run_node

ROW = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 8)


def test_auto_pad_overrides_a_pool_s_pads():
    both = {"kernel_shape": [3], "pads": [2, 2]}
    assert run_node("MaxPool", ROW, auto_pad="VALID", **both).ravel().tolist() == [*range(3, 9)]
    y = run_node("AveragePool", ROW, auto_pad="SAME_UPPER", **both)
    assert y.ravel().tolist() == [1.5, 2, 3, 4, 5, 6, 7, 7.5]
    pool = helper.make_node("AveragePool", ["x"], ["y"], auto_pad="SAME_UPPER", **both)
    (fast,) = refnx.fast.Interpreter(model_of([pool], {"x": ROW})).run(None, {"x": ROW})
    np.testing.assert_allclose(fast, y, rtol=1e-6)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_convolution_with_both_is_refused(op):
    with pytest.raises(RefnxError, match="pads and auto_pad cannot both be given"):
        run_node(op, ROW, ROW[..., :3], auto_pad="VALID", pads=[2, 2])


def test_mod_of_floats_without_fmod():
    y = run_node("Mod", f32(5, -5, 5), f32(3, 3, -3), opset=13)
    assert y.tolist() == [2, 1, -1]


def test_surplus_inputs_may_only_be_left_out():
    assert run_node("Neg", f32(1), None, None).tolist() == [-1]
    with pytest.raises(RefnxError, match="it takes at most 1 inputs, not 3"):
        run_node("Neg", f32(1), None, f32(1))


@pytest.mark.parametrize("opset", range(1, 7))
def test_opsets_below_7(opset):
    x, weight = normal(1, 2, 5, 5), normal(3, 2, 3, 3)
    assert_identical(run_node("Conv", x, weight, opset=opset), run_node("Conv", x, weight))
    assert_identical(run_node("Softmax", x, opset=opset), run_node("Softmax", x, opset=11))
    if opset < 5:
        assert run_node("Reshape", x, shape=[0, -1], opset=opset).shape == (1, 50)


@pytest.mark.parametrize(
    ("op", "count", "opset", "attributes", "message"),
    [
        ("Add", 2, 6, {"broadcast": 1, "axis": 0}, "unsupported attribute 'axis', 'broadcast'"),
        ("PRelu", 2, 6, {}, "PRelu at opset 6"),
        ("BatchNormalization", 5, 6, {}, "BatchNormalization at opset 6"),
        ("Dropout", 1, 6, {}, "Dropout at opset 6"),
        ("Selu", 1, 5, {}, "Selu at opset 5"),
    ],
)
def test_early_forms_with_other_rules_are_refused(op, count, opset, attributes, message):
    with pytest.raises(RefnxError, match=message):
        run_node(op, *[normal(2, 2)] * count, opset=opset, **attributes)


def test_a_layout_for_one_cpu_is_refused_with_the_remedy():
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    with pytest.raises(RefnxError, match="ORT_ENABLE_EXTENDED"):
        refnx.Interpreter(model_of([node], {"x": ROW}))
