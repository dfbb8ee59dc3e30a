"""Basic operations and conversions against Berkeley SoftFloat. NaN payloads are not compared."""

import numpy as np
import pytest
import softfloatpy as berkeley

import softfloat
from softfloat import BF16, F16, F32, F64
from tests.support.marks import thorough
from tests.support.patterns import assert_same_bits, boundary_heavy, ragged_integers, specials

TYPES = {
    F16: ("f16", berkeley.Float16),
    BF16: ("bf16", berkeley.BFloat16),
    F32: ("f32", berkeley.Float32),
    F64: ("f64", berkeley.Float64),
}
INTEGERS = {
    "int32": ("i32", berkeley.Int32),
    "int64": ("i64", berkeley.Int64),
    "uint32": ("ui32", berkeley.UInt32),
    "uint64": ("ui64", berkeley.UInt64),
}


@pytest.fixture(params=[20_000, pytest.param(200_000, marks=pytest.mark.slow), *thorough(10**6)])
def count(request):
    return request.param


def boxed(values, kind, size):
    raw = values.astype(f">u{size}").tobytes()
    return [kind.from_bytes(raw[at : at + size]) for at in range(0, len(raw), size)]


def call(name, format, *operands):
    function = getattr(berkeley, f"{TYPES[format][0]}_{name}")
    columns = (boxed(operand, TYPES[format][1], format.width // 8) for operand in operands)
    return list(map(function, *columns))


def patterns(results, format):
    raw = b"".join(result.to_bytes() for result in results)
    bits = np.frombuffer(raw, f">u{format.width // 8}").astype(np.int64)
    return np.where(bits & format.magnitude_mask > format.infinity, format.nan, bits)


def operands(arity, count, format):
    rng = np.random.default_rng(arity)
    columns = [boundary_heavy(rng, count, format)]
    if arity > 1:
        columns.append(boundary_heavy(rng, count, format, columns[0]))
    if arity > 2:
        product = softfloat.mul(*columns, format=format)
        cancelling = softfloat.neg(product, format=format) ^ rng.integers(0, 2, count)
        nearby = boundary_heavy(rng, count, format, product)
        columns.append(np.where(rng.integers(0, 4, count), nearby, cancelling))
    corners = np.meshgrid(*[specials(format)] * arity)
    return [np.append(column, corner) for column, corner in zip(columns, corners, strict=True)]


@pytest.mark.parametrize("format", [F32, F16, F64], ids=str)
@pytest.mark.parametrize(
    ("name", "arity"), [("add", 2), ("sub", 2), ("mul", 2), ("div", 2), ("sqrt", 1), ("fma", 3)]
)
def test_arithmetic(name, arity, format, count):
    if (name, format) == ("fma", F64):
        with pytest.raises(ValueError, match="fma on float64 is not supported"):
            softfloat.fma(0, 0, 0, format=F64)
        return
    columns = operands(arity, count, format)
    expected = patterns(call({"fma": "mul_add"}.get(name, name), format, *columns), format)
    assert_same_bits(getattr(softfloat, name)(*columns, format=format), expected, *columns)


@pytest.mark.parametrize("format", [F32, F16, F64], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs"), [("equal", "eq"), ("less", "lt"), ("less_equal", "le")]
)
def test_comparisons(ours, theirs, format, count):
    a, b = operands(2, count, format)
    assert_same_bits(
        getattr(softfloat, ours)(a, b, format=format), call(theirs, format, a, b), a, b
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [(F32, F16), (F32, BF16), (F32, F64), (F16, F32), (BF16, F32), (F64, F32), (F64, F16)],
    ids=str,
)
def test_conversions_between_formats(source, target, count):
    (a,) = operands(1, count, source)
    expected = patterns(call(f"to_{TYPES[target][0]}", source, a), target)
    assert_same_bits(softfloat.convert(a, to=target, format=source), expected, a)


@pytest.mark.parametrize("format", [F32, F16, F64], ids=str)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_from_integer(dtype, format, count):
    rng = np.random.default_rng(0)
    size = np.dtype(dtype).itemsize
    values = ragged_integers(rng, count, 8 * size - 1) >> rng.integers(0, 8 * size - 1, count)
    values = np.where(rng.integers(0, 2, count), values, ~values).astype(dtype)
    name, kind = INTEGERS[dtype]
    function = getattr(berkeley, f"{name}_to_{TYPES[format][0]}")
    expected = patterns(map(function, boxed(values, kind, size)), format)
    assert_same_bits(softfloat.from_integer(values, format=format), expected, values)


@pytest.mark.parametrize("format", [F32, F16, F64], ids=str)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_to_integer(dtype, format, count):
    (a,) = operands(1, count, format)
    function = getattr(berkeley, f"{TYPES[format][0]}_to_{INTEGERS[dtype][0]}")
    values = boxed(a, TYPES[format][1], format.width // 8)
    cut = [function(value, berkeley.RoundingMode.MIN_MAG, False).to_int() for value in values]
    # IEEE 754 leaves results out of range open. Ours saturate, and NaN gives 0.
    limits = np.iinfo(dtype)
    for index, value in enumerate(softfloat.from_bits(a, format=format).tolist()):
        if not limits.min - 1 < value < limits.max + 1:
            cut[index] = limits.max if value > 0 else limits.min if value < 0 else 0
    assert_same_bits(softfloat.to_integer(a, dtype=dtype, format=format), np.array(cut, dtype), a)
