"""Elementwise operators and casts, on the inputs that ONNX's own node tests leave out."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from refnx import RefnxError
from refnx.graph.values import PACKED_BITS
from refnx.storage.onnx_tensors import TensorReader
from tests.support.models import assert_identical, f16, f32, needs_newest_onnx, run_node

ACTIVATIONS = {
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Selu": lambda x: 1.0507009873554805 * np.where(x < 0, 1.6732632423543772 * np.expm1(x), x),
    "LeakyRelu": lambda x: np.where(x < 0, x / 100, x),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


@pytest.mark.parametrize("op", ACTIVATIONS)
def test_activations_keep_their_relative_accuracy_far_from_1(op):
    x = np.outer(f32(1, -1), f32(0, 1e-30, 1e-7, 0.3, 2.999, 20, 80, 700))
    assert_allclose(run_node(op, x), ACTIVATIONS[op](np.float64(x)), rtol=3e-7, atol=1e-44)


def test_log_softmax_of_a_confident_row_and_of_a_masked_one():
    y = run_node("LogSoftmax", f32([1e4, 1e4 - 30], [-np.inf, 2]))
    assert_allclose(y, [[-math.exp(-30), -30], [-np.inf, 0]], rtol=2e-7)


def test_row_operators_follow_their_opset():
    x = np.zeros((1, 2, 2), np.float32)
    assert run_node("Hardmax", x, opset=11).ravel().tolist() == [1, 0, 0, 0]
    assert run_node("Hardmax", x, opset=13).ravel().tolist() == [1, 0, 1, 0]
    assert_allclose(run_node("LogSoftmax", x, opset=11), math.log(0.25), rtol=1e-7)
    assert run_node("Hardmax", f32(3, np.nan, np.nan)).tolist() == [0, 1, 0]


def test_powers_of_mixed_types():
    x = np.random.default_rng(0).standard_normal(100, np.float32)
    assert_identical(run_node("Pow", x, np.int64(2)), x * x)
    assert run_node("Pow", f32(-1), np.int64([2**40 + 1, 2])).tolist() == [-1, 1]
    assert run_node("Pow", f32(1e30), np.float64(1.1)) == np.float32(float(f32(1e30)[0]) ** 1.1)
    assert run_node("Pow", np.int64([3]), np.int64([39, 41])).tolist() == [3**39, 3**41 - 2**65]
    assert run_node("Pow", np.int32([1, -1, 2]), np.int8(-3)).tolist() == [1, -1, 0]
    assert run_node("Pow", np.int64([49, 3]), f32(0.5, 33)).tolist() == [7, 3**33]


def test_remainders():
    a, b = f32(-5, 5, -0.0, 6, -1, 1e30), f32(3, -3, 2, -3, np.inf, 7)
    assert_identical(run_node("Mod", a, b, opset=28), np.mod(a, b))
    assert_identical(run_node("Mod", a, b, fmod=1), np.fmod(a, b))
    a, b = np.int8([-128, -5, 5]), np.int8([-1, 3, -3])
    assert run_node("Mod", a, b).tolist() == [0, 1, -1]
    assert run_node("Mod", a, b, fmod=1).tolist() == [0, -2, 2]
    assert run_node("Mod", np.int8(-128), np.int8(-1), fmod=1) == 0


def test_signs_zeros_and_nan():
    x = f32(-0.0, np.nan, -np.inf, 1e-45)
    assert_identical(run_node("Sign", x), f32(0, np.nan, -1, 1))
    assert_identical(run_node("Clip", x, f32(0)[0]), f32(0, np.nan, 0, 1e-45))
    assert run_node("Clip", x, opset=10)[2] == np.finfo(np.float32).min
    assert run_node("Sign", np.uint8([0, 200])).tolist() == [0, 1]


def test_a_sum_of_several_inputs_is_rounded_once():
    assert run_node("Sum", f32(2**24), f32(1), f32([1], [3])).tolist() == [[2**24 + 2], [2**24 + 4]]
    assert_identical(run_node("Mean", f16(6e4), f16(6e4)), f16(6e4))


def test_shifts_beyond_the_width():
    x, counts = np.int8([[-3], [3]]), np.int8([1, 7, 8, -1])
    assert run_node("BitShift", x, counts, direction="RIGHT", opset=28).tolist() == [
        [-2, -1, -1, -1],
        [1, 0, 0, 0],
    ]
    assert run_node("BitShift", x, counts, direction="LEFT", opset=28).tolist() == [
        [-6, -128, 0, 0],
        [6, -128, 0, 0],
    ]


def test_infinity_in_a_type_with_one_zero_follows_the_opset():
    x, to = f32(np.inf, -1e9, -0.0), TensorProto.FLOAT8E4M3FNUZ
    assert run_node("Cast", x, to=to, opset=23).view(np.uint8).tolist() == [0x80, 0xFF, 0]
    assert run_node("Cast", x, to=to, opset=24).view(np.uint8).tolist() == [0x7F, 0xFF, 0]


def test_casts_to_four_bits():
    assert run_node("Cast", f32(2.5, 3.5, -8.5), to=TensorProto.INT4).tolist() == [2, 4, -8]
    assert run_node("Cast", np.int32([8, -9]), to=TensorProto.INT4).tolist() == [-8, 7]
    assert run_node("Cast", np.array(-3, ml_dtypes.int4), to=TensorProto.FLOAT) == -3


@needs_newest_onnx
@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("dtype", PACKED_BITS, ids=str)
def test_packed_tensors_are_read_from_both_of_their_fields(dtype, count):
    codes = np.random.default_rng(0).integers(1, min(1 << PACKED_BITS[dtype], 120), count, np.uint8)
    array, code = codes.view(dtype), helper.np_dtype_to_tensor_dtype(dtype)
    for tensor in (numpy_helper.from_array(array), helper.make_tensor("", code, [count], array)):
        assert_identical(TensorReader(None)(tensor), array)


SMALL = np.ones(2, ml_dtypes.float8_e5m2)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Mod", [np.int32([1]), np.int32([0])], {}, "division by zero"),
        ("Pow", [np.int32([0]), np.int32([-1])], {}, "negative power"),
        ("Clip", [f32(1, 2), f32(0, 0)], {}, "a bound must have one value"),
        ("Add", [SMALL, SMALL], {}, "float8_e5m2"),
        ("Gelu", [np.float64([1])], {}, "gelu on float64"),
        ("Cast", [f32(7.5)], {"to": TensorProto.INT4}, r"outside \[-8, 7\]"),
        ("BitCast", [f32(1)], {"to": TensorProto.INT64, "opset": 26}, "has 32 bits"),
        ("SwiGLU", [f32(1, 2), f32(1)], {"opset": 28}, r"x must have shape \[2\], not \[1\]"),
        ("Pack", [np.uint8([4])], {"bits": 2, "opset": 29}, "not below the radix"),
        ("Unpack", [np.uint8([4]), np.int64(1 << 60)], {"bits": 2, "opset": 29}, "do not hold"),
    ],
)
def test_refusals_name_the_node_and_the_cause(op, inputs, attributes, cause):
    with pytest.raises(RefnxError, match=f"{op}.*{cause}"):
        run_node(op, *inputs, **attributes)
