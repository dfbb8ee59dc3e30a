"""What the node tests leave open: ties, special values, old opsets and hard inputs."""

from fractions import Fraction
from math import ceil, floor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

from refnx import RefnxError
from refnx.operators import attention, detection, pooling, spectra
from tests.support.models import assert_identical, f16, f32, run_node

HALF = Fraction(1, 2)
PLACES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: ceil(x - HALF),
    "round_prefer_ceil": lambda x: floor(x + HALF),
}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_resize_decides_ties_exactly(place, rounding):
    options = {"coordinate_transformation_mode": place, "nearest_mode": rounding}
    for old, new in [(2, 41), (14, 46), (20, 6), (26, 22), (49, 7), (7, 1), (1, 3)]:
        wanted = [ROUNDINGS[rounding](PLACES[place](i, old, new)) for i in range(new)]
        y = run_node("Resize", np.arange(old), None, None, [new], **options)
        assert y.tolist() == np.clip(wanted, 0, old - 1).tolist()


def test_a_scale_stands_for_the_fraction_it_was_rounded_from():
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert run_node("Resize", np.arange(9), None, f32(1 / 3), **options).tolist() == [0, 3, 6]
    assert run_node("Resize", np.arange(10), None, f32(0.7)).size == 7


def test_a_linear_resize_is_as_accurate_at_the_end_of_a_long_axis():
    x = normal(3000)
    y = run_node("Resize", x, None, None, [7001], mode="linear")
    places = (np.arange(7001) + 0.5) * 3000 / 7001 - 0.5
    assert_allclose(y, np.interp(places, np.arange(3000), x), rtol=0, atol=4e-7)


def test_resize_of_old_opsets_and_of_integers():
    assert run_node("Upsample", f32(1, 3), scales=[2.0], mode="linear", opset=7).tolist() == [
        1,
        2,
        3,
        3,
    ]
    assert run_node("Resize", f32(1, 2, 3, 4, 5), f32(0.6), opset=10).tolist() == [1, 3, 5]
    y = run_node("Resize", np.uint8([0, 255]), None, f32(2), mode="linear")
    assert_identical(y, np.uint8([0, 64, 191, 255]))


def test_grid_sample_is_as_accurate_on_a_wide_image():
    x, grid = normal(1, 1, 5001), np.tanh(normal(1, 200, 1))
    y = run_node("GridSample", x, grid, align_corners=1)
    true = np.interp((grid.ravel().astype("f8") + 1) * 2500, np.arange(5001), x.ravel())
    assert_allclose(y.ravel(), true, rtol=0, atol=5e-7)


def test_ordering_of_nan_zeros_and_ties():
    x = f32(0.0, 2, -np.nan, -0.0, 2, -np.inf)
    assert_identical(run_node("TopK", x, [5]), x[[2, 1, 4, 0, 3]])
    assert_identical(run_node("TopK", x.astype("f8"), [4], largest=0), x.astype("f8")[[5, 0, 3, 1]])
    assert run_node("ArgMax", x) == run_node("ArgMin", x) == 2
    assert run_node("ArgMax", f32(-0.0, 0.0)) == 0
    assert run_node("NonZero", x).tolist() == [[1, 2, 4, 5]]
    assert_identical(run_node("ReduceMin", x), f32(np.nan))
    assert_identical(run_node("ReduceMin", f32(0.0, -0.0)), f32(-0.0))
    assert run_node("TopK", np.array([-(2**63), 0, 2**63 - 1]), [2]).tolist() == [2**63 - 1, 0]


def test_scatters_sum_exactly_and_the_last_write_wins():
    updates, places = f32(*[1] * 6, 7), np.array([0] * 6 + [-1])
    y = run_node("ScatterElements", f32(2**24, 5, 1), places, updates, reduction="add")
    assert y.tolist() == [2**24 + 6, 5, 8]
    assert run_node("ScatterND", f32(0, 0), [[1], [-1], [1]], f32(1, 2, 3)).tolist() == [0, 3]


def test_a_long_cumulative_sum_stays_accurate_and_ignores_what_follows():
    x = np.full(20_000, 0.1, np.float32)
    y = run_node("CumSum", x, 0)
    assert_allclose(y, np.cumsum(x, dtype="f8"), rtol=3e-7)
    assert_identical(run_node("CumSum", x[:777], 0), y[:777])


def test_log_sum_exp_of_large_and_infinite_values():
    x = f32([1000, 1000], [-np.inf, -np.inf], [np.inf, 0])
    y = run_node("ReduceLogSumExp", x, [1], keepdims=0)
    assert_allclose(y, [1000 + np.log(2), -np.inf, np.inf], rtol=1e-7)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iij,jk,kl->l", [(3, 3, 4), (4, 2), (2, 5)]),
        ("aB,c", [(2, 3), (4,)]),
        ("ij,ij->", [(1, 3), (2, 3)]),
        ("ab,cd->ca", [(2, 0), (3, 2)]),
        (",i", [(), (3,)]),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_einsum(equation, shapes, dtype):
    inputs = [
        np.asarray(np.round(normal(*shape, seed=i) * 3), dtype) for i, shape in enumerate(shapes)
    ]
    y = run_node("Einsum", *inputs, equation=equation)
    assert_identical(y, np.asarray(np.einsum(equation, *inputs) + 0, dtype))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pads_wider_than_the_data_and_negative_ones(mode):
    x = normal(3, 5)
    assert_identical(
        run_node("Pad", x, [7, -1, 8, 2], mode=mode), np.pad(x[:, 1:], [(7, 8), (0, 2)], mode)
    )


@pytest.mark.parametrize("length", [1, 7, 12, 20])
def test_real_fourier_transforms(length):
    x = normal(2, 12, 1)
    true = np.fft.rfft(x.astype("f8"), length, 1)
    spectrum = run_node("DFT", x, length, onesided=1)
    assert_allclose(spectrum, true.view("f8"), rtol=0, atol=6e-7)
    back = run_node("DFT", spectrum, length, onesided=1, inverse=1)
    assert_allclose(back, np.fft.irfft(true, length, 1), rtol=0, atol=4e-7)


@pytest.mark.parametrize(
    ("module", "op", "inputs", "attributes"),
    [
        (attention, "Attention", [normal(2, 4, 3, 2), *[normal(2, 2, 5, 2)] * 2], {"is_causal": 1}),
        (pooling, "AveragePool", [normal(2, 3, 7)], {"kernel_shape": [3]}),
        (detection, "NonMaxSuppression", [normal(1, 60, 4), normal(1, 2, 60), [30], f32(0.2)], {}),
        (spectra, "DFT", [normal(2, 9, 2)], {}),
    ],
)
def test_working_in_blocks_changes_nothing(module, op, inputs, attributes, monkeypatch):
    whole = run_node(op, *inputs, **attributes)
    monkeypatch.setattr(module, "_BLOCK", 20)
    assert_identical(run_node(op, *inputs, **attributes), whole)


def test_f16_is_computed_in_f32():
    q = np.full((1, 1, 2, 64), 40, np.float16)
    assert_identical(run_node("Attention", q, q, q), q)
    assert_identical(run_node("RMSNormalization", f16(500, -500), f16(1, 1)), f16(1, -1))


def test_attributes_belong_to_their_opsets():
    x = normal(1, 1, 3)
    with pytest.raises(RefnxError, match="opset 9 has no attribute 'ceil_mode'"):
        run_node("MaxPool", x, kernel_shape=[2], ceil_mode=1, opset=9)
    with pytest.raises(RefnxError, match="attribute 'axis' must be of type int"):
        run_node("ArgMax", x, axis=[1])
    assert run_node("OneHot", [-1], 2, f32(0, 1), opset=9).tolist() == [[0, 0]]
    assert run_node("OneHot", [-1], 2, f32(0, 1), opset=11).tolist() == [[0, 1]]
    assert run_node("Pad", f32(1), pads=[1, 0], value=2.0, opset=7).tolist() == [2, 1]


@pytest.mark.parametrize("op", ["MatMul", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd"])
def test_small_floats_are_not_computed_with(op):
    x = np.ones((2, 2), ml_dtypes.float8_e4m3fn)
    with pytest.raises(RefnxError, match="cannot compute with float8_e4m3fn"):
        run_node(op, *[x] * (1 + (op == "MatMul")))


def test_a_large_max_pool_is_the_largest_of_each_window():
    x = np.random.default_rng(0).standard_normal((1, 2, 20, 17), np.float32)
    x[0, 0, 3, 4] = np.nan
    options = {"kernel_shape": [5, 6], "strides": [2, 1], "dilations": [1, 2], "pads": [2, 1, 0, 3]}
    padded = np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 3)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 11), (2, 3))
    expected = windows[:, :, ::2, :, :, ::2].max((4, 5))
    np.testing.assert_array_equal(run_node("MaxPool", x, **options), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_a_mean_of_integers_does_not_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[high, high - 3], [low, low + 3]], dtype)
    expected = np.array([[high - 2], [low + (2 if low else 1)]], dtype)
    assert_identical(run_node("ReduceMean", x, [1]), expected)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("column", [f32([0], [-np.inf], [1]), np.array([[True], [False], [True]])])
def test_a_mask_of_one_column_broadcasts_only_before_opset_24(column, past):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 3, 4), np.float32)
    cache = [k[:, :, :past], v[:, :, :past]] if past else []
    whole = run_node("Attention", q, k, v, column.repeat(3 + past, 1), *cache)
    assert_identical(run_node("Attention", q, k, v, column, *cache, opset=23), whole)
    # From opset 24 it is padded, which leaves the first key alone.
    assert_identical(run_node("Attention", q, k, v, column, *cache)[:, :, 0], v[:, :, 0])


def test_a_range_in_binary64():
    expected = np.array([i * 0.1 + 0.3 for i in range(7)])
    assert_identical(run_node("Range", 0.3, 0.95, 0.1), expected)
