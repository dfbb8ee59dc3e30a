"""The power, the remainder and rounding to integers against MPFR."""

import numpy as np
import pytest

import softfloat
from softfloat import BF16, F16, F32, F64
from tests.support.patterns import assert_same_bits, boundary_heavy, specials
from tools.sweep.mpfr import by_mpfr

pytestmark = pytest.mark.parametrize("format", [F32, F16, BF16, F64], ids=str)


def check(name, format, *operands):
    operands = [np.ravel(operand) for operand in np.broadcast_arrays(*operands)]
    expected = [by_mpfr(name, format, *row) for row in np.transpose(operands).tolist()]
    assert_same_bits(getattr(softfloat, name)(*operands, format=format), expected, *operands)


def patterns(values, format):
    return softfloat.convert(softfloat.to_bits(np.float64(values)), to=format, format=F64)


@pytest.mark.parametrize("name", ["floor", "ceil", "round"])
def test_rounding_to_integers(name, format):
    halves = patterns(np.arange(-9, 10) / 2, format)
    wide = boundary_heavy(np.random.default_rng(0), 1000, format)
    check(name, format, np.concatenate([wide, halves, halves + 1, specials(format)]))


@pytest.mark.parametrize("name", ["pow", "fmod"])
def test_two_operands(name, format):
    rng, count = np.random.default_rng(0), 100 if format is F64 else 1000
    check(name, format, *boundary_heavy(rng, 2 * count, format).reshape(2, count))
    check(name, format, *patterns(rng.standard_normal((2, count)) * 9, format))
    corners = np.append(specials(format), patterns([2, -2, 3, -3, 0.5, -0.5], format))
    check(name, format, corners[:, None], corners)


def test_powers_that_are_exact_or_ties(format):
    for count in (2, 3, 5, 7):
        # Odd numbers whose power has one bit more than the format holds.
        odd = (int(2 ** (format.precision / count)) | 1) + 2 * np.arange(6)
        for root in (1, 2, 4):
            bases = patterns([odd**root, -odd, odd**root / 16], format)
            check("pow", format, bases, patterns(count / root, format))
    half_of_least = format.lowest_exponent - 1
    exponents = np.array([1, 1 / 2, -1, -1 / 2, 1 / 5]) * half_of_least
    check(
        "pow",
        format,
        patterns([[2], [4], [0.5], [0.25], [96]], format),
        patterns(exponents, format),
    )


def test_powers_of_values_next_to_one(format):
    exponents = patterns(
        np.outer([1, -1, 30], 2.0 ** np.arange(0, format.precision + 4, 5)), format
    )
    check("pow", format, format.one + np.arange(-2, 3)[:, None, None], exponents)
