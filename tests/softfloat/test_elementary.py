"""The elementary functions against MPFR."""

import numpy as np
import pytest

import softfloat
from softfloat import BF16, F16, F32, TF32, elementary, enclosures
from tests.support.oracles import FUNCTIONS, by_mpfr
from tests.support.patterns import assert_same_bits, boundary_heavy, finite

pytestmark = pytest.mark.parametrize("name", FUNCTIONS)


def check(name, bits, format):
    expected = [by_mpfr(name, value, format) for value in bits.tolist()]
    assert_same_bits(getattr(softfloat, name)(bits, format=format), expected, bits)


def arguments(count, format):
    rng = np.random.default_rng(0)
    ordinary = rng.standard_normal(count) * rng.choice([0.3, 3, 10, 60], count)
    ordinary = softfloat.convert(softfloat.to_bits(ordinary.astype(np.float32)), to=format)
    return np.append(finite(boundary_heavy(rng, count, format), format), ordinary)


@pytest.mark.parametrize("format", [F32, F16, BF16, TF32], ids=str)
def test_sample(name, format):
    check(name, arguments(1500 if format is F32 else 300, format), format)


@pytest.mark.slow
def test_large_sample(name):
    check(name, arguments(25_000, F32), F32)


def test_odd_subnormals_which_lie_almost_on_a_tie(name):
    sizes = np.array([*range(1, 40, 2), 0x7FFFFF, 0x800001, 0xFFFFFF])
    check(name, np.append(sizes, sizes | F32.sign_bit), F32)


def test_big_integer_pass_alone(name):
    bits = [b for b in arguments(100, F32).tolist() if b & F32.magnitude_mask and b != 0x3F800000]
    bits = [b & F32.magnitude_mask for b in bits] if name == "log" else bits
    actual = [elementary._settle(getattr(enclosures, name), value, F32) for value in bits]
    assert_same_bits(actual, [by_mpfr(name, value, F32) for value in bits], bits)


LIMITS = {
    "exp": (0.0, np.inf),
    "log": (np.nan, np.inf),
    "tanh": (-1, 1),
    "erf": (-1, 1),
    "sigmoid": (0.0, 1),
    "silu": (-0.0, np.inf),
    "gelu": (-0.0, np.inf),
    "gelu_tanh": (-0.0, np.inf),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("copies", [1, 20])
def test_infinities_and_nan(name, dtype, copies):
    x = softfloat.to_bits(np.array([-np.inf, np.inf, -np.nan] * copies, dtype))
    expected = softfloat.to_bits(np.array([*LIMITS[name], np.nan] * copies, dtype))
    format = F32 if dtype == "float32" else F16
    assert_same_bits(getattr(softfloat, name)(x, format=format), expected)
