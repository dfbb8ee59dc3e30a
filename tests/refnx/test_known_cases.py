"""Small inputs on which other runtimes have gone wrong."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper

from refnx import Interpreter, RefnxError
from tests.support.models import assert_identical, f16, f32, model_of, run_node, run_on_both


def test_a_sum_keeps_its_small_terms():
    x = f32(2**24, *[1] * 1024)
    assert run_node("ReduceSum", x) == 16778240
    assert run_node("ReduceSum", x, arithmetic="stepwise") == 2**24


def test_variance_survives_a_large_mean():
    y = run_node("InstanceNormalization", f32([[9999.5, 10000.5]]), f32(1), f32(0), epsilon=1e-5)
    assert_allclose(y.ravel(), [-0.99998, 0.99998], rtol=1e-6)


def test_f16_statistics_are_kept_in_f32():
    assert_identical(run_node("LayerNormalization", f16(500, -500), f16(1, 1)), f16(1, -1))
    assert run_node("GlobalAveragePool", np.ones((1, 1, 64, 64), np.float16)) == 1


def test_conv_at_padded_borders():
    y = run_node("Conv", np.ones((1, 5, 3, 3), "f4"), np.ones((1, 5, 3, 3), "f4"), pads=[1] * 4)
    assert_identical(y[0, 0], 5 * f32([4, 6, 4], [6, 9, 6], [4, 6, 4]))


@pytest.mark.parametrize("size", range(3, 27))
def test_conv_of_small_integers(size):
    rng = np.random.default_rng(size)
    x, weight = rng.integers(-4, 5, (1, 2, size, 29 - size)), rng.integers(-4, 5, (3, 2, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,mcij->nmhw", windows, weight).astype(np.float32)
    assert_identical(run_node("Conv", np.float32(x), np.float32(weight)), expected)


def test_average_pool_does_not_count_what_ceil_mode_adds():
    options = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert_identical(
        run_node("AveragePool", f32([[1, 2, 3, 4, 5]]), **options), f32([[1.5, 3.5, 5]])
    )


def test_the_two_gelus():
    assert_identical(run_node("Gelu", f32(14, -14), approximate="tanh"), f32(14, -0.0))
    assert_allclose(run_node("Gelu", f32(-1)), -0.158655, atol=5e-7)
    assert_allclose(run_node("Gelu", f32(-1), approximate="tanh"), -0.158808, atol=5e-7)


def test_sigmoid_is_not_clamped():
    assert_allclose(run_node("Mul", f32(-100), run_node("Sigmoid", f32(-100))), -3.8e-42, rtol=0.01)


def test_each_node_rounds_to_its_own_type():
    feeds = {"big": f16(2048), "one": f16(1), "wide": f32(100000)}
    nodes = [
        helper.make_node("Add", ["big", "one"], ["once"]),
        helper.make_node("Add", ["once", "one"], ["twice"]),
        helper.make_node("Cast", ["wide"], ["narrow"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", ["narrow"], ["back"], to=TensorProto.FLOAT),
    ]
    assert run_on_both(model_of(nodes, feeds, ["twice", "back"]), feeds) == [2048, np.inf]


def test_group_normalization_follows_its_opset():
    x, options = f32([0, 2, 0, 2]).reshape(1, 4, 1), {"num_groups": 2, "epsilon": 0.0}
    old = run_node(
        "GroupNormalization", x.reshape(1, 4, 1), f32(2, 3), f32(0, 0), opset=18, **options
    )
    new = run_node("GroupNormalization", x, f32(1, 2, 3, 4), f32(0, 0, 0, 0), opset=21, **options)
    assert (old.ravel().tolist(), new.ravel().tolist()) == ([-2, 2, -3, 3], [-1, 2, -3, 4])


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (13, 0.5)])
def test_softmax_follows_its_opset(opset, share):
    assert (run_node("Softmax", np.zeros((1, 2, 2), np.float32), opset=opset) == share).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_product_is_rounded_once(dtype):
    # Just above a tie, which rounding to f32 first would turn into the tie itself.
    half_step = float(ml_dtypes.finfo(dtype).eps) / 2
    a, b = np.array([1, half_step, 2**-14], dtype), np.array([1, 1, 2**-14], dtype)
    assert run_node("MatMul", a, b) == 1 + 2 * half_step


def test_signs_of_zero_and_nan():
    x = f32(-0.0, -np.nan, -1)
    assert_identical(run_node("Relu", x), f32(0, np.nan, 0))
    assert_identical(run_node("PRelu", x, f32(-2)), f32(-0.0, np.nan, 2))
    assert_identical(run_node("Neg", x), f32(0, np.nan, 1))
    assert_identical(run_node("Identity", x), x)


def test_conv_transpose_has_no_terms_for_padding():
    y = run_node("ConvTranspose", f32([[1, 2]]), f32([[np.inf, 1]]), strides=[3])
    assert_identical(y, f32([[np.inf, 1, 0, np.inf, 2]]))


def test_gemm_ignores_c_when_beta_is_zero():
    assert run_node("Gemm", f32([2]), f32([3]), f32(np.nan), beta=0.0, alpha=0.5) == 3


def test_integers():
    cut = run_node("Cast", f32(-1.9, 300, np.nan, -np.inf), to=TensorProto.INT8)
    assert cut.tolist() == [-1, 127, 0, -128]
    assert run_node("Div", np.array([-7, 7, -8]), np.array([2, -2, 2])).tolist() == [-3, -3, -4]
    with pytest.raises(RefnxError, match=r"node 'y' \(Div\): integer division by zero"):
        run_node("Div", np.array([1]), np.array([0]))


@pytest.mark.parametrize("mask", [np.array([[False] * 2, [True] * 2]), f32([-np.inf] * 2, [0, 0])])
def test_attention_with_every_key_masked(mask):
    ones = np.ones((1, 1, 2, 1), np.float32)
    assert_identical(run_node("Attention", ones, ones, ones, mask)[0, 0], f32([0], [1]))


@pytest.mark.parametrize("op", ["Exp", "Log", "Gemm"])
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(op):
    rng = np.random.default_rng(0)
    x = rng.random((4, 5003), np.float32)
    weights = {"w": rng.standard_normal((5003, 70), np.float32)} if op == "Gemm" else {}
    rows = set()
    for feeds, threads in product([{"x": x[:1]}, {"x": x}], [1, 6]):
        model = model_of([helper.make_node(op, ["x", *weights], ["y"])], feeds, weights=weights)
        rows.add(Interpreter(model, threads=threads).run(None, feeds)[0][0].tobytes())
    assert len(rows) == 1


def test_stft_of_a_rank_2_signal():
    y = run_node("STFT", f32([1, 2, 3, 4, 5, 6]), 2, None, 4)
    assert y[0].tolist() == [[[10, 0], [-2, 2], [-2, 0]], [[18, 0], [-2, 2], [-2, 0]]]


def test_empty_names_and_empty_tensors_stand_for_absent_inputs():
    for roi, scales in [(None, None), (f32(), f32())]:
        assert run_node("Resize", f32(1, 2), roi, scales, [4]).tolist() == [1, 1, 2, 2]
