"""Sums, products and extremes of binary64 values, against fractions and Python's own floats."""

from fractions import Fraction

import numpy as np
import pytest

import softfloat
from softfloat import F64, reductions, to_bits
from tests.support.patterns import assert_same_bits


def exactly(row, column, bias):
    return float(
        sum(Fraction(x) * Fraction(y) for x, y in zip(row, column, strict=True)) + Fraction(bias)
    )


def stepwise(row, column, bias):
    total = 0.0
    for x, y in zip(row, column, strict=True):
        total += x * y
    return total + bias


@pytest.mark.parametrize(("arithmetic", "oracle"), [("exact", exactly), ("stepwise", stepwise)])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-40, 40), (-545, -520), (-500, 500)])
def test_dot_and_matmul(arithmetic, oracle, low, high):
    rng = np.random.default_rng(0)
    a, b = np.ldexp(rng.standard_normal((2, 6, 9)), rng.integers(low, high, (2, 6, 9)))
    # On the diagonal, the bias cancels all but the rounding error of the ordinary sum.
    bias = -np.diag((a * b).sum(axis=1))
    expected = to_bits(
        [
            [oracle(a[i].tolist(), b[j].tolist(), bias[i, j].item()) for j in range(6)]
            for i in range(6)
        ]
    )
    a, b, bias = map(to_bits, (a, b, bias))
    assert_same_bits(
        softfloat.dot(a[:, None], b, bias=bias, format=F64, arithmetic=arithmetic), expected
    )
    assert_same_bits(reductions.matmul(a, b.T, bias, F64, arithmetic), expected)


def test_a_sum_overflows_only_at_the_end():
    rows = to_bits(
        [[1e308, 1e308, -1e308], [1e308, 1e308, 0], [np.inf, -np.inf, 0], [-np.inf, 1, 1]]
    )
    assert_same_bits(softfloat.sum(rows, format=F64), to_bits([1e308, np.inf, np.nan, -np.inf]))


def test_extremes():
    a, b = to_bits([-0.0, -3, 5e-324, np.nan]), to_bits([0.0, -2, -np.inf, 1])
    assert_same_bits(softfloat.minimum(a, b, format=F64), to_bits([-0.0, -3, -np.inf, np.nan]))
    assert_same_bits(softfloat.maximum(a, b, format=F64), to_bits([0.0, -2, 5e-324, np.nan]))
