"""Every format in every rounding direction, against ml_dtypes, Berkeley SoftFloat and fractions."""

from bisect import bisect_left
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import softfloat
from refnx.engines.native import NativeEngine
from softfloat import F16, F32, F64, Format, Rounding, convert, from_bits, products, to_bits
from softfloat.engine import ELEMENTWISE, SoftEngine
from softfloat.errors import OperandError
from softfloat.formats import E2M1, E4M3FN, E5M2FNUZ, E8M0, SMALL_FORMATS
from softfloat.packed import to_scale
from softfloat.rounding import round_pack
from tests.support.patterns import assert_same_bits, boundary_heavy, specials

SIGNED = [format for format in SMALL_FORMATS.values() if format.has_sign]
BERKELEY_MODES = {
    Rounding.NEAREST_EVEN: "NEAR_EVEN",
    Rounding.NEAREST_AWAY: "NEAR_MAX_MAG",
    Rounding.TOWARD_ZERO: "MIN_MAG",
    Rounding.UP: "MAX",
    Rounding.DOWN: "MIN",
}


def patterns(values):
    return np.where(np.isnan(values), F32.nan, to_bits(values.astype(np.float32)))


def every_value(format):
    codes = np.arange(1 << format.width, dtype=np.uint8)
    return codes.view(getattr(ml_dtypes, format.name)).astype(np.float32)


@pytest.mark.parametrize("format", SMALL_FORMATS.values(), ids=str)
def test_every_code(format):
    codes, values = np.arange(1 << format.width), every_value(format)
    assert_same_bits(convert(codes, to=F32, format=format), patterns(values))
    assert_same_bits(
        softfloat.to_integer(codes, format=format), softfloat.to_integer(patterns(values))
    )
    assert values[format.largest] == ml_dtypes.finfo(format.name).max
    assert values[format.one] == 1
    assert softfloat.from_integer(1, format=format) == format.one


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("format", SIGNED, ids=str)
def test_every_tie_against_ml_dtypes(format, saturate):
    dtype, values = getattr(ml_dtypes, format.name), patterns(every_value(format))
    # Every tie is a bfloat16 value.
    bits = (np.arange(1 << 16)[:, None] << 16) + [0, 1, 0xFFFF]
    bits = bits[bits & F32.magnitude_mask <= F32.infinity]
    top = np.float32(ml_dtypes.finfo(dtype).max if saturate else np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = np.clip(from_bits(bits), -top, top).astype(dtype).astype(np.float32)
    assert_same_bits(values[convert(bits, to=format, saturate=saturate)], patterns(expected), bits)
    nan = values[convert(to_bits(np.float32([-np.nan])), to=format, saturate=saturate)]
    assert nan == (F32.nan if format.name.startswith("float8") else 0)


def by_search(x, grid, rounding):
    """The index of |x| rounded to `grid`, whose last entry stands for an overflow."""
    size, away = Fraction(abs(x)), rounding is (Rounding.DOWN if x < 0 else Rounding.UP)
    high = min(bisect_left(grid, size), len(grid) - 1)
    if grid[high] == size and high < len(grid) - 1:
        return high
    if "NEAREST" not in rounding.name:
        return high if away else high - 1
    excess = 2 * size - grid[high] - grid[high - 1]
    if excess:
        return high if excess > 0 else high - 1
    # Where both significands are odd, as in E8M0, IEEE 754 takes the larger.
    even = grid[high - 1] / (grid[high] - grid[high - 1]) % 2 == 0
    return high - 1 if even and rounding is Rounding.NEAREST_EVEN else high


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("format", SMALL_FORMATS.values(), ids=str)
def test_every_direction_against_a_search(format, rounding):
    values = every_value(format).astype(np.float64)
    sizes = np.unique(np.abs(values[np.isfinite(values)]))
    grid = np.append(sizes, 2 * sizes[-1] - (sizes[-2] if format.fraction_bits else 0))
    edges = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, [1e-300, 1e300]])
    x = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    x, exact = np.concatenate([x, -x]), list(map(Fraction, grid))
    below = x < (-np.inf if format.has_sign else sizes[0])
    rounded = grid[[by_search(value, exact, rounding) for value in x.tolist()]]
    for saturate in (False, True):
        beyond = np.inf if np.isinf(values).any() else np.nan
        saturates = saturate or not np.isnan(values).any()
        expected = np.where(rounded > sizes[-1], sizes[-1] if saturates else beyond, rounded)
        expected = np.where(below, sizes[0] if saturates else np.nan, np.copysign(expected, x))
        expected = expected + 0 if "fnuz" in format.name else expected
        codes = convert(to_bits(x), to=format, format=F64, rounding=rounding, saturate=saturate)
        assert_same_bits(patterns(values[codes]), patterns(expected), to_bits(x))
        assert_same_bits(codes[np.isnan(expected)], np.full(np.isnan(expected).sum(), format.nan))


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize(("source", "target"), [(F32, F16), (F64, F16), (F64, F32), (F16, F64)])
def test_every_direction_against_berkeley(source, target, rounding):
    berkeley, rng = pytest.importorskip("softfloatpy"), np.random.default_rng(0)
    near = convert(boundary_heavy(rng, 3000, target), to=source, format=target)
    bits = np.concatenate([specials(source), boundary_heavy(rng, 3000, source, near)])
    box = getattr(berkeley, f"Float{source.width}").from_bytes
    theirs = getattr(berkeley, f"f{source.width}_to_f{target.width}")
    berkeley.set_rounding_mode(getattr(berkeley.RoundingMode, BERKELEY_MODES[rounding]))
    try:
        rows = bits.astype(source.storage.newbyteorder(">")).view(f"V{source.width // 8}")
        results = b"".join(theirs(box(row.tobytes())).to_bytes() for row in rows)
    finally:
        berkeley.set_rounding_mode(berkeley.RoundingMode.NEAR_EVEN)
    expected = np.frombuffer(results, target.storage.newbyteorder(">")).astype(np.int64)
    expected[expected & target.magnitude_mask > target.infinity] = target.nan
    assert_same_bits(convert(bits, to=target, format=source, rounding=rounding), expected, bits)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("format", [F64, *SMALL_FORMATS.values()], ids=str)
def test_python_integers_round_as_arrays_do(format, rounding):
    rng = np.random.default_rng(0)
    exponents = rng.choice([-2000, -130, -12, -5, 0, 9, 2000], 200)
    parts = np.stack([rng.integers(0, 2, 200), rng.integers(0, 99, 200), exponents])
    singly = [round_pack(*one, format, rounding) for one in parts.T.tolist()]
    assert singly == round_pack(*parts, format, rounding).tolist()


@pytest.mark.parametrize("rounding", Rounding)
def test_an_infinity_is_not_rounded(rounding):
    x = to_bits(np.float32([np.inf, -np.inf]))
    expected = {
        F16: ([0x7C00, 0xFC00], [0x7BFF, 0xFBFF]),
        E4M3FN: ([0x7F, 0x7F], [0x7E, 0xFE]),
        E5M2FNUZ: ([0x80, 0x80], [0x7F, 0xFF]),
        E2M1: ([7, 15], [7, 15]),
        E8M0: ([255, 255], [254, 0]),
    }
    for format, results in expected.items():
        for saturate, codes in enumerate(results):
            assert convert(x, to=format, rounding=rounding, saturate=saturate).tolist() == codes


def test_binary64_is_rounded_once():
    assert convert(to_bits(np.float64([1.25 + 2**-40])), to=E2M1, format=F64) == 3


@pytest.mark.parametrize(
    ("rounding", "powers"),
    [(Rounding.UP, [0, 1, 1]), (Rounding.DOWN, [0, 0, 0]), (Rounding.NEAREST_AWAY, [0, 0, 1])],
)
def test_scales_follow_onnx(rounding, powers):
    x = to_bits(np.float32([1, -1.25, 1.5, 0, 2**-140, 2**-127, 2**127, 2e38, np.inf, np.nan]))
    first = [127 + power for power in powers]
    assert to_scale(x, F32, rounding, True).tolist() == [*first, 0, 0, 0, 254, 254, 254, 255]
    assert to_scale(x, F32, rounding, False).tolist() == [*first, 255, 255, 0, 254, 255, 255, 255]


@pytest.mark.parametrize("make", [SoftEngine, NativeEngine])
@pytest.mark.parametrize("format", [E4M3FN, E2M1, E8M0, Format("biased", 5, 2, exponent_bias=9)])
def test_arithmetic_on_other_than_ieee_formats_is_refused(make, format):
    x = make().from_bits(np.ones((2, 2), np.uint8), format)
    jobs = [x.sum, x.max, lambda: x.dot(x), lambda: x.compare("less", x)]
    jobs.append(lambda: products.matmul(x, x))
    for name, function in ELEMENTWISE.items():
        others = [x] * (function.__code__.co_argcount - 1)
        jobs.append(lambda name=name, others=others: x.apply(name, *others))
    for job in jobs:
        with pytest.raises(OperandError, match=f"arithmetic on {format.name} is not supported"):
            job()


@pytest.mark.parametrize(
    ("bits", "options", "message"),
    [
        ((0, 3), {}, "an exponent bit"),
        ((2, 60), {}, "0 to 59 fraction bits"),
        ((15, 52), {}, "at most 64 bits"),
        ((11, 52), {"has_infinity": False}, "at most 32 bits"),
        ((8, 0), {}, "as it has infinities"),
        ((4, 3), {"has_nan": False}, "as it has infinities"),
        ((4, 3), {"has_infinity": False, "has_nan": False, "has_negative_zero": False}, "-0"),
        ((4, 3), {"has_infinity": False, "has_zero": False}, "a zero"),
    ],
)
def test_impossible_formats_are_refused(bits, options, message):
    with pytest.raises(ValueError, match=message):
        Format("x", *bits, **options)


def test_a_rounding_must_be_a_member_of_the_enum():
    with pytest.raises(ValueError, match="Rounding"):
        convert(0, to=F16, rounding="up")
