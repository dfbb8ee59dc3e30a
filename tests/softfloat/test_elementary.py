"""The elementary functions against MPFR."""

import numpy as np
import pytest

import softfloat
from softfloat import BF16, F16, F32, F64, TF32
from tests.support.patterns import assert_same_bits, boundary_heavy, finite
from tools.sweep.mpfr import ELEMENTARY, by_mpfr

pytestmark = pytest.mark.parametrize("name", ELEMENTARY)


def check(name, bits, format):
    expected = [by_mpfr(name, format, value) for value in bits.tolist()]
    assert_same_bits(getattr(softfloat, name)(bits, format=format), expected, bits)


def arguments(count, format):
    rng = np.random.default_rng(0)
    ordinary = rng.standard_normal(count) * rng.choice([0.3, 3, 10, 60], count)
    ordinary = softfloat.convert(softfloat.to_bits(ordinary.astype(np.float32)), to=format)
    return np.append(finite(boundary_heavy(rng, count, format), format), ordinary)


@pytest.mark.parametrize("format", [F32, F16, BF16, TF32], ids=str)
def test_sample(name, format):
    check(name, arguments(1000 if format is F32 else 300, format), format)


@pytest.mark.slow
def test_large_sample(name):
    check(name, arguments(12_000, F32), F32)


def test_odd_subnormals_which_lie_almost_on_a_tie(name):
    sizes = np.array([*range(1, 40, 2), 0x7FFFFF, 0x800001, 0xFFFFFF])
    check(name, np.append(sizes, sizes | F32.sign_bit), F32)


def test_big_integer_pass_alone(name):
    for few in arguments(48, F32).reshape(-1, 4):
        check(name, few, F32)


@pytest.mark.parametrize("format", [F32, F16], ids=str)
def test_near_one_and_the_quarter_turns(name, format):
    centres = np.float32([0.25, 0.5, 1, 2, *(np.pi / 2 * np.array([1, 2, 3, 4, 29, 355, 33102]))])
    sizes = softfloat.convert(softfloat.to_bits(centres), to=format)[:, None] + np.arange(-2, 3)
    check(name, np.append(sizes, sizes | format.sign_bit), format)


def test_binary64(name):
    if name == "gelu":
        with pytest.raises(ValueError, match="gelu on float64 is not supported"):
            softfloat.gelu(0, format=F64)
        return
    rng = np.random.default_rng(0)
    ordinary = [*rng.standard_normal(20), 1, -1, 709.7, 709.9, -740, -745.2, -1e300]
    wide = finite(boundary_heavy(rng, 20, F64), F64)
    check(name, np.append(wide, softfloat.to_bits(ordinary)), F64)


LIMITS = {
    "exp": (0.0, np.inf),
    "log": (np.nan, np.inf),
    "tanh": (-1, 1),
    "erf": (-1, 1),
    "sigmoid": (0.0, 1),
    "silu": (-0.0, np.inf),
    "gelu": (-0.0, np.inf),
    "gelu_tanh": (-0.0, np.inf),
    "softplus": (0.0, np.inf),
    "expm1": (-1, np.inf),
    "log1p": (np.nan, np.inf),
    "sinh": (-np.inf, np.inf),
    "cosh": (np.inf, np.inf),
    "atan": (-np.pi / 2, np.pi / 2),
    "asinh": (-np.inf, np.inf),
    "acosh": (np.nan, np.inf),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atanh"], (np.nan, np.nan)),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("copies", [1, 20])
def test_infinities_and_nan(name, dtype, copies):
    x = softfloat.to_bits(np.array([-np.inf, np.inf, -np.nan] * copies, dtype))
    expected = softfloat.to_bits(np.array([*LIMITS[name], np.nan] * copies, dtype))
    format = F32 if dtype == "float32" else F16
    assert_same_bits(getattr(softfloat, name)(x, format=format), expected)
