"""The quantised operators against onnx's reference evaluator, and at their edges."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from refnx import RefnxError
from tests.support.models import (
    assert_identical,
    f16,
    f32,
    model_of,
    needs_newest_onnx,
    run_node,
    run_on_both,
)

ONE = np.float32(1)


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def check(op, *inputs, **attributes):
    feeds = {f"x{index}": np.asarray(array) for index, array in enumerate(inputs)}
    model = model_of([helper.make_node(op, list(feeds), ["y"], **attributes)], feeds)
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert_identical(run_on_both(model, feeds)[0], np.asarray(expected))


@needs_newest_onnx
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 3, 5), (5, 4), (), (4,)),
        ((2, 1, 3, 5), (3, 5, 4), (2, 1, 3, 1), (3, 1, 4)),
        ((5,), (2, 5, 4), (1,), (1,)),
        ((3, 5), (5,), (), ()),
        ((5,), (5,), (), ()),
        ((3, 0), (0, 2), (), ()),
    ],
)
def test_matrix_products(dtype, a, b, a_zero, b_zero):
    a, a_zero = random_bytes(np.uint8, *a), random_bytes(np.uint8, *a_zero)
    b, b_zero = random_bytes(dtype, *b), random_bytes(dtype, *b_zero)
    check("MatMulInteger", a, b, a_zero, b_zero)
    check("QLinearMatMul", a, ONE / 16, a_zero, b, ONE / 16, b_zero, ONE, dtype(3))


def test_a_zero_point_for_each_row():
    a, b = np.uint8([[1, 2], [3, 4]]), np.uint8([[1, 0], [0, 1]])
    assert run_node("MatMulInteger", a, b, np.uint8([1, 4])).tolist() == [[0, 1], [-1, 0]]


def test_a_long_sum_wraps():
    row = np.full(40_001, 255, np.uint8)
    assert run_node("MatMulInteger", row, row) == 40_001 * 255**2 - 2**32


@needs_newest_onnx
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("group", [1, 2])
def test_convolutions(dtype, group):
    x, weight = random_bytes(np.uint8, 2, 4, 7, 6), random_bytes(dtype, 6, 4 // group, 3, 3)
    zeros, window = (
        random_bytes(dtype, 6),
        {"group": group, "pads": [1, 0, 2, 1], "strides": [2, 1]},
    )
    check("ConvInteger", x, weight, np.uint8(77), zeros, **window)
    scales, bias = np.ldexp(ONE, -np.arange(4, 10)), np.arange(6, dtype=np.int32) * 999
    inputs = x, ONE / 8, np.uint8(77), weight, scales, zeros, ONE, np.uint8(128), bias
    check("QLinearConv", *inputs, **window)


def test_the_quotient_is_rounded_to_even_before_the_zero_point_is_added():
    x = f32(0.5, 1.5, -2.5, 1e30, -np.inf, np.nan)
    assert run_node("QuantizeLinear", x, ONE, np.int8(1)).tolist() == [1, 3, -1, 127, -128, 0]
    assert run_node("QuantizeLinear", x, ONE, np.array(1, ml_dtypes.int4)).tolist() == [
        1,
        3,
        -1,
        7,
        -8,
        0,
    ]


def test_the_scale_decides_the_precision_of_the_division():
    x, scale, zero = f32(2049), f16(1), np.int16([0])
    assert run_node("QuantizeLinear", x, scale, zero) == 2048
    assert run_node("QuantizeLinear", x, scale, zero, precision=1) == 2049


def test_the_last_block_may_be_short():
    y = run_node(
        "DequantizeLinear", np.int8([[-128] * 3]), f16([1, 2]), np.int8([[127, 0]]), block_size=2
    )
    assert_identical(y, f16([-255, -255, -256]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("QuantizeLinear", [f32([1, 2, 3]), f32(1, 2)], {}, "does not fit"),
        ("QuantizeLinear", [f32([1, 2, 3]), f32([1, 2])], {"block_size": 1}, "does not fit"),
        ("QuantizeLinear", [f32(1), ONE, np.int8(0)], {"output_dtype": 2}, "output_dtype is uint8"),
        ("MatMulInteger", [np.uint8([[1, 2]]), np.uint8([[1, 2]])], {}, "cannot multiply"),
        ("MatMulInteger", [np.int32([[1]]), np.int32([[1]])], {}, "int32"),
        ("MatMulInteger", [np.uint8([[1]]), np.uint8([[1]]), np.uint8([1, 2])], {}, "does not fit"),
        ("ConvInteger", [np.uint8([[[1], [1]]]), np.uint8([[[1]]])], {}, "has 2 channels"),
    ],
)
def test_refusals_name_the_node_and_the_cause(op, inputs, attributes, cause):
    with pytest.raises(RefnxError, match=f"{op}.*{cause}"):
        run_node(op, *inputs, **attributes)


def test_an_empty_convolution_cannot_have_countless_groups():
    x, weight = np.zeros((0, 0, 3, 3), np.uint8), np.zeros((0, 0, 2, 2), np.uint8)
    with pytest.raises(RefnxError, match="elements"):
        run_node("ConvInteger", x, weight, group=2**63 - 1)
