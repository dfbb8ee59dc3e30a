"""The native engine equals the soft one, on each instruction set that this machine has."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softfloat
from refnx.engines.library import library
from refnx.engines.native import NativeEngine
from softfloat import BF16, F16, F32, F64, products
from softfloat.engine import ELEMENTWISE, SoftEngine
from softfloat.integer_products import integer_matmul
from softfloat.windows import Window
from tests.support.operands import KINDS, makers, patterns_of_kind
from tests.support.patterns import assert_same_bits, boundary_heavy, ragged_integers, specials

formats = st.sampled_from([F32, F32, F16, BF16])
each_arithmetic = pytest.mark.parametrize("arithmetic", ["exact", "stepwise"])


def assert_engines_agree(recipe, format, *operands, arithmetic="exact"):
    def run(engine):
        result = recipe(*(engine.from_bits(bits, format) for bits in operands))
        return result if isinstance(result, np.ndarray) else engine.to_bits(result)

    expected = run(SoftEngine(arithmetic))
    for isa in library().isas:
        for threads in (1, 3):
            assert_same_bits(run(NativeEngine(arithmetic, threads=threads, isa=isa)), expected)


@pytest.mark.parametrize("count", [10_001, pytest.param(400_001, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name, count):
    rng, arity = np.random.default_rng(0), ELEMENTWISE[name].__code__.co_argcount
    ordinary = rng.standard_normal(count) * rng.choice([0.01, 1, 5, 50], count)
    first = np.append(
        boundary_heavy(rng, count // 10, F32), softfloat.to_bits(np.float32(ordinary))
    )
    columns = [first, *(boundary_heavy(rng, len(first), F32, first) for _ in range(arity - 1))]
    operands = map(np.append, columns, np.meshgrid(*[specials(F32)] * arity))
    assert_engines_agree(lambda x, *others: x.apply(name, *others), F32, *operands)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "div",
        "sqrt",
        "prelu",
        "minimum",
        "maximum",
        "fmod",
        "floor",
        "ceil",
        "round",
    ],
)
def test_binary64(name):
    rng, arity = np.random.default_rng(0), ELEMENTWISE[name].__code__.co_argcount
    first = boundary_heavy(rng, 5000, F64)
    columns = [first, boundary_heavy(rng, len(first), F64, first)]
    operands = list(map(np.append, columns, np.meshgrid(*[specials(F64)] * 2)))[:arity]
    assert_engines_agree(lambda x, *others: x.apply(name, *others), F64, *operands)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, 4, -1, -0.5, 1.5, -3, 0.3, 37])
def test_one_exponent_for_a_whole_tensor(exponent):
    rng = np.random.default_rng(0)
    short = softfloat.to_bits(np.float32(rng.integers(-600, 600, 500) / 64))
    x = np.concatenate([short, boundary_heavy(rng, 3000, F32), specials(F32)])
    assert_engines_agree(lambda x: x.apply("pow", exponent), F32, x)


def test_a_cube_in_binary64_is_a_tie_only_if_it_is_exact():
    odd = np.arange(1, 1 << 24, 2)
    cubes = odd.astype(np.float64) ** 2 * odd
    short = cubes.view(np.int64) & (1 << 28) - 1 == 0
    assert short.any()
    assert [int(cube) for cube in cubes[short]] == [n**3 for n in odd[short].tolist()]


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_next_to_the_multiples_of_a_quarter_turn(name):
    turns = np.append(np.arange(1, 1000), np.random.default_rng(0).integers(1, 1 << 26, 1000))
    x = softfloat.to_bits(np.float32(turns * np.pi / 2))[:, None] + [-1, 0, 1]
    assert_engines_agree(lambda x: x.apply(name), F32, x)


@pytest.mark.slow
def test_no_argument_is_nearer_to_a_quarter_turn_than_the_sine_allows_for():
    for start in range(1, int(2**27 / np.pi), 1 << 20):
        x = np.float32(np.arange(start, start + (1 << 20)) * (np.pi / 2))
        assert np.abs(np.sin(2 * np.float64(x))).min() / 2 > 2**-28


@pytest.mark.parametrize("format", [F32, F16, BF16, F64], ids=str)
def test_comparisons_and_conversions(format):
    rng = np.random.default_rng(0)
    limits = np.ldexp([[1.0], [-1.0]], [0, 7, 8, 15, 16, 31, 32, 63, 64])
    limits = softfloat.convert(softfloat.to_bits(limits), to=format, format=F64)
    x = np.append(boundary_heavy(rng, 3000, format), [limits - 1, limits, limits + 1])
    x = np.append(x, specials(format))
    for name in ("equal", "less", "less_equal"):
        assert_engines_agree(lambda a, name=name: a[:, None].compare(name, a[-24:]), format, x)
    for target in (F32, F16, BF16, F64):
        assert_engines_agree(lambda a, target=target: a.to(target), format, x)
    whole = ragged_integers(rng, 3000, 63) >> rng.integers(0, 63, 3000)
    for dtype in map(np.dtype, [f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)]):
        values = np.append(whole, ~whole).astype(dtype)[::-1]
        assert_engines_agree(lambda a, dtype=dtype: a.engine.to_integer(a, dtype), format, x)
        assert_engines_agree(lambda a, n=values: a.engine.from_integer(n, format), format, x)


@given(
    st.sampled_from([np.int8, np.uint8]), st.sampled_from([np.int8, np.uint8]),
    st.sampled_from([0, 1, 5, 13, 270]), st.sampled_from([0, 1, 2, 7, 513, 1030]),
    st.sampled_from([0, 1, 15, 48, 110]), st.booleans(), st.booleans(),
)  # fmt: skip
def test_integer_products(left, right, rows, depth, columns, batched, extreme):
    rng = np.random.default_rng(0)
    # Pairs of the extremes overflow 16 bits, which an instruction that saturates would show.
    values = [0, 127, 128, 255] if extreme else range(256)
    a, a_zeros = (rng.choice(values, (2, rows, n)).astype(left) for n in (depth, 1))
    b, b_zeros = (rng.choice(values, (2, n, columns)).astype(right) for n in (depth, 1))
    b, b_zeros = (b, b_zeros) if batched else (np.asfortranarray(b[0]), b_zeros[0])
    expected = (a.astype(np.int64) - a_zeros) @ (b.astype(np.int64) - b_zeros)
    for engine in (SoftEngine(), *(NativeEngine(isa=isa) for isa in library().isas)):
        assert_same_bits(integer_matmul(engine, a, a_zeros, b, b_zeros), expected)


def test_a_result_that_binary64_cannot_settle():
    # exp(2**-24) = 1 + 2**-24 + 2**-49 lies within the kernel's margin of a tie.
    x = softfloat.to_bits(np.float32([[2**-24, 1], [2**-24, 2]])).T
    assert_engines_agree(lambda x: x.apply("exp"), F32, x)
    assert softfloat.exp(x)[0, 0] == 0x3F800001


@pytest.mark.parametrize("narrow", [F16, BF16], ids=str)
def test_conversions(narrow):
    every = np.arange(1 << 16)
    for target in (F32, F16, BF16):
        assert_engines_agree(lambda x, target=target: x.to(target), narrow, every)
    half_step = 1 << (F32.precision - narrow.precision - 1)
    around = softfloat.convert(every, to=F32, format=narrow)[:, None] + half_step + [-1, 0, 1]
    wide = np.append(around, boundary_heavy(np.random.default_rng(0), 50_000, F32))
    assert_engines_agree(lambda x: x.to(narrow), F32, wide)


@given(makers(), st.lists(st.sampled_from([0, 1, 2, 3, 7, 40]), max_size=4), st.data())
def test_broadcasting_and_strides(make, shape, data):
    other = [
        data.draw(st.sampled_from([1, size])) for size in shape[data.draw(st.integers(0, 2)) :]
    ]
    step = data.draw(st.sampled_from([1, 2, -1]))

    def recipe(a, b):
        return b - a if not shape else (b - a)[..., ::step] * a[..., ::step]

    assert_engines_agree(recipe, F32, make(shape, F32), make(other, F32))


@each_arithmetic
@given(makers(), makers(), st.integers(0, 40), st.integers(0, 70))
def test_reductions(arithmetic, make_a, make_b, rows, length):
    a, b = make_a((rows, length), F32), make_b((rows, length), F32)
    for recipe in (lambda x, y: x.sum(), lambda x, y: x.max(), lambda x, y: x.dot(y)):
        assert_engines_agree(recipe, F32, a, b, arithmetic=arithmetic)


@each_arithmetic
@settings(max_examples=120)
@given(
    formats, makers(), makers(), makers(), st.integers(0, 20), st.integers(0, 60),
    st.sampled_from([0, 1, 2, 3, 9, 17, 200]), st.integers(0, 3),
)  # fmt: skip
def test_matmul(arithmetic, format, make_a, make_b, make_c, rows, columns, depth, bias_axes):
    bias_shape = [(), (rows, 1), (columns,), (rows, columns)][bias_axes]
    operands = make_a((rows, depth), format), make_b((depth, columns), format)
    assert_engines_agree(
        products.matmul, format, *operands, make_c(bias_shape, format), arithmetic=arithmetic
    )


@each_arithmetic
@pytest.mark.parametrize(("rows", "depth", "columns"), [(530, 195, 9), (9, 390, 500), (1, 600, 1)])
def test_products_of_several_blocks(arithmetic, rows, depth, columns):
    rng = np.random.default_rng(0)
    a, b = (patterns_of_kind("normal", rng, s, F32) for s in ((rows, depth), (depth, columns)))
    assert_engines_agree(products.matmul, F32, a, b, arithmetic=arithmetic)


@given(formats, makers(["wide", "normal"]), makers(["wide", "tiny"]), st.integers(1, 120))
def test_total_cancellation_leaves_the_small_terms(format, make, make_small, depth):
    a, b = make((5, depth), format), make((depth, 11), format)
    left = np.hstack([a, make_small((5, 2), format), a ^ format.sign_bit])
    right = np.vstack([b, make_small((2, 11), format), b])
    assert_engines_agree(products.matmul, format, left, right)


@settings(max_examples=60)
@given(
    formats, makers(), makers(), makers(), st.sampled_from([1, 7, 26, 60, 131]),
    st.sampled_from([0, 0.5, 0.9]), st.booleans(),
)  # fmt: skip
def test_blocks_crowded_with_undecided_results(format, make_a, make_b, make_c, half, zeros, cancel):
    rng = np.random.default_rng(half)
    a, b = make_a((19, half), format), make_b((half, 21), format)
    a, b = (x * (rng.random(x.shape) >= zeros) for x in (a, b))
    if cancel:
        a, b = np.hstack([a, a ^ format.sign_bit]), np.vstack([b, b])
    assert_engines_agree(products.matmul, format, a, b, make_c((19, 21), format))
    assert_engines_agree(products.matmul, format, a, b)


@pytest.mark.parametrize("gap", range(30, 130, 7))
def test_a_tiny_term_breaks_a_tie_in_every_result(gap):
    """1 + 2**-24 is a tie. Terms that cancel hide the tiny one from each step in turn."""
    rng = np.random.default_rng(gap)
    noise, tiny = rng.standard_normal((20, 40)), rng.choice([-1, 0, 1], (20, 1)) * 2.0**-gap
    a = np.float32(np.hstack([noise, tiny, np.full((20, 2), [1, 2**-24]), -noise]))
    weights = rng.standard_normal((40, 13))
    b = np.float32(np.vstack([weights, np.ones((3, 13)), weights]))
    for isa in library().isas:
        engine = NativeEngine(isa=isa)
        y = products.matmul(*(engine.from_bits(softfloat.to_bits(x), F32) for x in (a, b)))
        assert_same_bits(y.data, np.broadcast_to(F32.one + (tiny > 0), y.shape))


@given(formats, makers(), makers(), st.integers(1, 3), st.sampled_from([5, 300]))
def test_products_with_a_transposed_matrix(format, make_a, make_b, rows, depth):
    operands = make_a((rows, depth), format), make_b((11, depth), format), make_a((11,), format)
    assert_engines_agree(
        lambda a, b, bias: products.matmul(a, b.transpose(1, 0), bias),
        format, *map(np.ascontiguousarray, operands),
    )  # fmt: skip


@each_arithmetic
@given(formats, makers(), makers(), st.data())
def test_convolutions(arithmetic, format, make_x, make_weight, data):
    def each_axis(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(rank)]

    rank, groups = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 2))
    window = Window(each_axis(1, 3), each_axis(1, 3), each_axis(1, 2), *[each_axis(0, 2)] * 2)
    x = make_x((2, 2 * groups, *each_axis(5, [40, 19, 6][rank - 1])), format)
    filters = 2 * groups
    for convolve in [products.conv, products.conv_transpose][: 1 if rank == 3 else 2]:
        weight, bias = make_weight((filters, 2, *window.kernel), format), make_x((filters,), format)
        assert_engines_agree(
            lambda *operands, convolve=convolve: convolve(*operands, window, groups),
            format, x, weight, bias, arithmetic=arithmetic,
        )  # fmt: skip


@settings(max_examples=30)
@given(formats, makers(["normal"] * 6 + KINDS), makers(["normal"] * 6 + KINDS), st.data())
def test_convolutions_large_enough_for_winograd(format, make_x, make_weight, data):
    channels, filters = data.draw(st.sampled_from([32, 37, 133])), data.draw(st.integers(32, 60))
    space = data.draw(st.sampled_from([(6, 7), (9, 6), (8, 8), (7, 35)]))
    x = make_x((2, channels, *space), format)
    weight = make_weight((filters, channels, 3, 3), format)
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    assert_engines_agree(
        lambda *operands: products.conv(*operands, window, 1),
        format, x, np.ascontiguousarray(weight), make_x((filters,), format),
    )  # fmt: skip


@pytest.mark.parametrize("scale", [2.0**20, 2.0**30, 2.0**40])
def test_winograd_does_not_lose_small_windows_beside_a_huge_pixel(scale):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(s, np.float32) for s in ((1, 32, 42, 42), (32, 32, 3, 3)))
    x[0, :, 20, 20] *= scale
    window = Window((3, 3), (1, 1), (1, 1), (0, 0), (0, 0))
    operands = map(softfloat.to_bits, (x, weight))
    assert_engines_agree(
        lambda x, weight: products.conv(x, weight, None, window, 1), F32, *operands
    )


def test_numpy_scalars_as_operands():
    engine = NativeEngine()
    a, b = (engine.from_bits(np.float32(x).view(np.uint32), F32) for x in (7, 2))
    assert (a - b).data.view(np.float32) == 5
