"""The floats of 8 bits or fewer against ml_dtypes, and against the tables of ONNX's Cast."""

import ml_dtypes
import numpy as np
import pytest

from softfloat import F32, F64, from_bits, to_bits
from softfloat.minifloats import E8M0_VALUES, MINIFLOATS, encode_e8m0
from tests.support.patterns import assert_same_bits


def patterns(values):
    return np.where(np.isnan(values), F32.nan, to_bits(values.astype(np.float32)))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", MINIFLOATS)
def test_every_code_and_every_tie(name, saturate):
    minifloat, dtype = MINIFLOATS[name], getattr(ml_dtypes, name)
    codes = np.arange(1 << minifloat.width, dtype=np.uint8)
    assert_same_bits(minifloat.values, patterns(codes.view(dtype).astype(np.float32)))
    # Every tie is a bfloat16 value.
    bits = (np.arange(1 << 16)[:, None] << 16) + [0, 1, 0xFFFF]
    bits = bits[bits & F32.magnitude_mask <= F32.infinity]
    top = np.float32(ml_dtypes.finfo(dtype).max if saturate else np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = np.clip(from_bits(bits), -top, top).astype(dtype).astype(np.float32)
    actual = minifloat.values[minifloat.encode(bits, F32, saturate)]
    assert_same_bits(actual, patterns(expected), bits)
    nan = minifloat.values[minifloat.encode(to_bits(np.float32([-np.nan])), F32, saturate)]
    assert nan == (F32.nan if name.startswith("float8") else 0)


def test_binary64_is_rounded_once():
    above_a_tie = to_bits(np.float64([1.25 + 2**-40]))
    assert MINIFLOATS["float4_e2m1fn"].encode(above_a_tie, F64, True) == 3


def test_bare_exponents():
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu)
    assert_same_bits(E8M0_VALUES, patterns(codes.astype(np.float32)))
    x = to_bits(np.float32([1, 1.25, 1.5, 0, 2**-140, 2**-127, 2**127, 3e38, np.inf, np.nan]))
    for direction, first in {"up": [0, 1, 1], "down": [0, 0, 0], "nearest": [0, 0, 1]}.items():
        rounded = [127 + power for power in first]
        assert encode_e8m0(x, F32, True, direction).tolist() == [
            *rounded,
            0,
            0,
            0,
            254,
            254,
            254,
            255,
        ]
        assert encode_e8m0(x, F32, False, direction).tolist() == [
            *rounded,
            255,
            255,
            0,
            254,
            255,
            255,
            255,
        ]
