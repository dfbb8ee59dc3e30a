"""Against rational arithmetic: the reductions, and the formats that Berkeley SoftFloat lacks."""

import operator

import numpy as np
import pytest

import softfloat
from softfloat import BF16, F16, F32, TF32, reductions
from tests.support.oracles import nearest, value_of
from tests.support.patterns import assert_same_bits, boundary_heavy, finite, specials

FORMATS = [F32, F16, BF16]


def bits_of(*values):
    return softfloat.to_bits(np.array(values, np.float32))


def nonzero(rng, count, format, near=None):
    bits = finite(boundary_heavy(rng, count, format, near), format)
    return bits | (bits & format.magnitude_mask == 0)


@pytest.mark.parametrize("format", [BF16, TF32], ids=str)
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("add", operator.add),
        ("sub", operator.sub),
        ("mul", operator.mul),
        ("div", operator.truediv),
        ("fma", lambda a, b, c: a * b + c),
    ],
)
def test_arithmetic(name, formula, format):
    rng = np.random.default_rng(1)
    columns = [nonzero(rng, 1500, format)]
    columns += [nonzero(rng, 1500, format, columns[0]) for _ in range(1 + (name == "fma"))]
    exact = [formula(*(value_of(v, format) for v in row)) for row in zip(*columns, strict=True)]
    actual = getattr(softfloat, name)(*columns, format=format)
    assert_same_bits(actual, [nearest(value, format) for value in exact], *columns)


@pytest.mark.parametrize(
    ("source", "target"),
    [(F32, TF32), (TF32, F32), (F32, BF16), (BF16, F32), (F16, BF16), (BF16, F16)],
    ids=str,
)
def test_conversions(source, target):
    a = nonzero(np.random.default_rng(2), 2000, source)
    expected = [nearest(value_of(bits, source), target) for bits in a]
    assert_same_bits(softfloat.convert(a, to=target, format=source), expected, a)


def terms(format, rows, length, seed):
    """Rows at one scale each, in which some pairs of terms cancel exactly."""
    rng = np.random.default_rng(seed)
    scale = np.repeat(boundary_heavy(rng, rows, format), length)
    a, b = (nonzero(rng, rows * length, format, near) for near in (scale, None))
    a, b = a.reshape(rows, length), b.reshape(rows, length)
    half = length // 2
    a[::2, -half:], b[::2, -half:] = a[::2, :half] ^ format.sign_bit, b[::2, :half]
    return a, b, nonzero(rng, rows, format) * (rng.integers(0, 2, rows))


def exact_dot(a, b, bias, format):
    products = (value_of(x, format) * value_of(y, format) for x, y in zip(a, b, strict=True))
    return nearest(sum(products, value_of(bias, format)), format)


def stepwise_dot(a, b, bias, format):
    def rounded(value):
        return value_of(nearest(value, format), format)

    total = 0
    for x, y in zip(a, b, strict=True):
        total = rounded(total + rounded(value_of(x, format) * value_of(y, format)))
    return nearest(total + value_of(bias, format), format)


ORACLES = {"exact": exact_dot, "stepwise": stepwise_dot}


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("arithmetic", ORACLES)
@pytest.mark.parametrize(("rows", "length"), [(150, 3), (60, 8), (6, 41)])
def test_dot_and_sum(arithmetic, format, rows, length):
    a, b, bias = terms(format, rows, length, length)
    oracle, options = ORACLES[arithmetic], {"format": format, "arithmetic": arithmetic}
    expected = [oracle(*row, format) for row in zip(a, b, bias, strict=True)]
    assert_same_bits(softfloat.dot(a, b, bias=bias, **options), expected)
    ones = [nearest(1, format)] * length
    assert_same_bits(softfloat.sum(a, **options), [oracle(row, ones, 0, format) for row in a])


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("arithmetic", ORACLES)
def test_matmul_is_a_table_of_dots(arithmetic, format):
    a, b, bias = terms(format, 24, 7, 3)
    a[:, 0] = b[::-1, 3] = specials(format)
    expected = softfloat.dot(a[:, None], b, bias=bias, format=format, arithmetic=arithmetic)
    actual = reductions.matmul(a, b.T, np.broadcast_to(bias, (24, 24)), format, arithmetic)
    assert_same_bits(actual, expected)


def test_long_products_of_the_largest_digits_do_not_overflow():
    a = np.full((2, 20_000), 0x3FFFFFFF)
    actual = reductions.matmul(a, a.T, np.zeros((2, 2), np.int64), F32, "exact")
    assert (actual == nearest(20_000 * value_of(0x3FFFFFFF, F32) ** 2, F32)).all()


def test_only_exact_keeps_small_terms():
    row = bits_of(2**24, *[1] * 1024)
    assert softfloat.sum(row) == bits_of(16778240)
    assert softfloat.sum(row, arithmetic="stepwise") == bits_of(2**24)


def test_a_term_far_below_breaks_a_tie():
    assert softfloat.sum(bits_of(2**24, 1)) == bits_of(2**24)
    assert softfloat.dot(bits_of(2**24, 1, 1e-45), bits_of(1, 1, 1e-45)) == bits_of(2**24 + 2)


@pytest.mark.parametrize("arithmetic", ORACLES)
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([], [], 0.0),
        ([-0.0, -0.0], [1, 1], 0.0),
        ([np.inf, 1], [-2, 5], -np.inf),
        ([np.inf, np.inf], [1, -1], np.nan),
        ([np.inf, 1], [0, 1], np.nan),
        ([-np.nan, 1], [0, 1], np.nan),
    ],
)
def test_special_sums(a, b, expected, arithmetic):
    assert softfloat.dot(bits_of(*a), bits_of(*b), arithmetic=arithmetic) == bits_of(expected)


def test_an_exact_sum_that_underflows_keeps_its_sign():
    assert softfloat.dot(bits_of(-1e-30), bits_of(1e-30)) == F32.sign_bit


def test_minimum_and_maximum_order_zeros_and_keep_nan():
    a, b = bits_of(0.0, -0.0, -np.nan, 1, -2), bits_of(-0.0, 0.0, 1, -np.inf, -3)
    assert_same_bits(softfloat.maximum(a, b), bits_of(0.0, 0.0, np.nan, 1, -2))
    assert_same_bits(softfloat.minimum(a, b), bits_of(-0.0, -0.0, np.nan, -np.inf, -3))
