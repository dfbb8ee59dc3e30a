"""The tensor-core arithmetics against measured GPUs, and the two engines against each other."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refnx
import softfloat
from refnx.engines.library import library
from refnx.engines.native import NativeEngine
from softfloat import BF16, F16, F32, F64, TF32, products
from softfloat.engine import SoftEngine
from softfloat.errors import OperandError
from softfloat.tensor_cores import TENSOR_CORES
from softfloat.windows import Window
from tests.fast.test_reference_kernels import assert_engines_agree
from tests.support.operands import makers, patterns_of_kind
from tests.support.patterns import assert_same_bits

MEASURED = Path(__file__).parents[3] / "shared/data/tensor-cores"
V100, A100, H100 = (TENSOR_CORES[name] for name in ("v100", "a100", "h100"))
# Blocks as long as those of fp8 and fp4, and one that ends within an int32 sum of the C kernel.
LONG = [replace(H100, products=n, fraction_bits=bits) for n, bits in ((32, 13), (17, 25), (64, 25))]
OPERANDS = {"fp16": F16, "bf16": BF16, "tf32": TF32}
# Of vit-tiny, whose goldens are too large to commit.
DIGESTS = {
    "v100": "4e6b553115bd325c6e30a71a72fc8dc96f7bd0d919d5e04031323b1b0c3a5eda",
    "a100": "3d788bfd681b6dbb2659a0f2bb80e2c2357898f47e83e042d32536d028a0fe2a",
    "h100": "476b10ef6e8826b21bf21201e5b78df83c5a09a05d07afa7672d93b33ba1d3c7",
}
# Each is a format of tensors, and a GPU with options that takes it.
USES = [
    *((F16, replace(gpu, accumulator=to)) for gpu in (V100, A100, H100) for to in (F32, F16)),
    *((BF16, gpu) for gpu in (A100, H100)),
    *((F32, replace(gpu, operands=to)) for gpu in (V100, A100, H100) for to in gpu.formats),
    (F32, H100),
]


def bits(values, format):
    return softfloat.convert(softfloat.to_bits(np.float64(values)), to=format, format=F64)


@pytest.mark.skipif(not MEASURED.is_dir(), reason="no ../shared/data/tensor-cores beside the repo")
@pytest.mark.parametrize(
    "name", ["v100_fp16", *(f"{gpu}_{to}" for gpu in ("a100", "h100") for to in OPERANDS)]
)
def test_measured_blocks(name):
    gpu, operands = name.split("_")
    with np.load(MEASURED / f"{name}.npz") as file:
        data = {key: softfloat.to_bits(file[key]) for key in file}
    a, b, c = data["a"], data["b"], data["c"]
    for key, result in [("d_f32", F32), ("d_f16", F16)][: 2 if operands == "fp16" else 1]:
        core = replace(
            TENSOR_CORES[gpu], operands=OPERANDS[operands], accumulator=result, bias_first=True
        )
        assert_same_bits(softfloat.dot(a, b, bias=c, arithmetic=core), data[key])
        for isa in library().isas:
            engine = NativeEngine(core, isa=isa)
            shaped = (
                engine.from_bits(x, F32) for x in (a[:, None], b[..., None], c[:, None, None])
            )
            assert_same_bits(engine.matmul(*shaped, 1).data.ravel(), data[key])


@pytest.mark.skipif(not MEASURED.is_dir(), reason="no ../shared/data/tensor-cores beside the repo")
@pytest.mark.parametrize("format", [softfloat.E4M3FN, softfloat.E5M2])
@pytest.mark.parametrize("gpu", ["ada", "h100", "b200"])
def test_measured_fp8_blocks(gpu, format):
    with np.load(MEASURED / f"{gpu}_{format.name[7:11]}.npz") as file:
        a, b, c, d = (softfloat.to_bits(file[key]) for key in ("a", "b", "c", "d_f32"))
    core = TENSOR_CORES[gpu].for_fp8(format, format)
    core = replace(core, bias_first=not core.fp8.apart)
    assert_same_bits(softfloat.dot(a, b, bias=c, arithmetic=core), d)
    for engine in (NativeEngine(core, isa=isa) for isa in library().isas):
        shaped = (engine.from_bits(x, F32) for x in (a[:, None], b[..., None], c[:, None, None]))
        assert_same_bits(engine.matmul(*shaped, 1).data.ravel(), d)


@pytest.mark.parametrize(
    ("core", "operands", "a", "b", "expected"),
    [
        # Terms below the fraction bits are lost, however many there are.
        (V100, F16, [1, *[2**-12] * 3], [1, *[2**-12] * 3], 1),
        (A100, F16, [1, *[2**-12] * 3], [1, *[2**-12] * 3], 1 + 2**-23),
        (A100, F16, [1, *[2**-13] * 4], [1, *[2**-12] * 4], 1),
        (H100, F16, [1, *[2**-13] * 4], [1, *[2**-12] * 4], 1 + 2**-23),
        # Small terms survive in a block of their own that comes first.
        (V100, F16, [*[2**-12] * 4, 1], [*[2**-12] * 4, 1], 1 + 2**-22),
        # 1.5 * 1.5 is aligned as a number below 2, and a subnormal factor as 2**-14.
        (V100, F16, [1.5, 2**-11, 2**-11], [1.5, 2**-12, 2**-12], 2.25 + 2**-22),
        (V100, F16, [2**-24, 2**-14], [2**14, 2**-10], 2**-10),
        # A zero product does not set the alignment.
        (V100, F16, [0, 2**-14], [2**15, 2**-14], 2**-28),
        (H100, F16, [4, 2**-12], [-1, 2**-11], -4 + 2**-22),
        (H100, F16, [2047, 1, 2**-5], [2047, 1, 2**-5], 2047**2 + 1),
        # The sum of 16 largest products needs all 31 bits.
        (H100, F16, [2047] * 16, [2047] * 16, 16 * 2047**2),
        (LONG[2], F16, [2047] * 64, [-2047] * 64, -64 * 2047**2),
        # Term 32 is in the block of the 1, and is cut off. Term 33 is in the next block.
        (LONG[0], F16, [*[0] * 30, 1, 2**-14, -1], [1] * 33, 0),
        (LONG[0], F16, [-1, *[0] * 30, 1, 2**-14], [1] * 33, 2**-14),
        (LONG[0], F16, [-1, 1, *[0] * 29, 2**-14], [1] * 32, 0),
        (H100, BF16, [2.0**127, 2.0**127], [4, -3], 2.0**127),
        (H100, BF16, [2.0**127], [2], np.inf),
        # Aligned to 2**-132, the A100's last bit is 2**-156.
        (A100, BF16, [2.0**-75, 2.0**-79], [2.0**-74, -(2.0**-78)], 2.0**-149),
        (H100, BF16, [2.0**-75, 2.0**-79], [2.0**-74, -(2.0**-78)], 0),
        (H100, F16, [np.inf, 1], [-1, 1], -np.inf),
        (H100, F16, [np.inf, 1], [0, 1], np.nan),
        (V100, F16, [np.inf, 0, 0, 0, np.inf], [1, 0, 0, 0, -1], np.nan),
        (replace(V100, accumulator=F16), F16, [2048, 1, 0, 0, 1], [1] * 5, 2048),
        (replace(A100, accumulator=F16), F16, [2048, 1, 0, 0, 1], [1] * 5, 2050),
    ],
)
def test_cases_worked_out_from_the_rules(core, operands, a, b, expected):
    core = replace(core, operands=operands)
    for engine in (SoftEngine(core), NativeEngine(core)):
        result = products.matmul(*(engine.from_bits(bits(x, F32), F32) for x in (a, b)))
        assert_same_bits(engine.to_bits(result), bits(expected, F32))


def test_the_bias_is_added_in_f32_before_the_last_rounding():
    # 2048 + 1 + 2**-14 is 2049 in f32, and that tie goes down.
    a, b, bias = bits([2048, 1], F16), bits([1, 1], F16), bits(2**-14, F16)
    for arithmetic, expected in (("h100", 2048), ("exact", 2050)):
        result = softfloat.dot(a, b, bias=bias, format=F16, arithmetic=arithmetic)
        assert result == bits(expected, F16)


def test_all_else_is_exact():
    values = [2048, 1, 2**-14]
    assert softfloat.sum(bits(values, F16), format=F16, arithmetic="v100") == bits(2050, F16)
    x, ones = bits([2**24, 1, 1], F32), bits([1] * 3, F32)
    assert softfloat.dot(x, ones, arithmetic="v100") == bits(2**24 + 2, F32)
    assert_engines_agree(
        lambda x, y: x.dot(y), F32, x, ones, arithmetic=replace(V100, operands=F16)
    )


@pytest.mark.parametrize("make", [SoftEngine, NativeEngine])
@pytest.mark.parametrize(
    ("core", "message"),
    [("v100", "no tensor cores for bfloat16"), (replace(H100, accumulator=F16), "accumulate")],
)
def test_refusals(make, core, message):
    x = make(core).from_bits(bits([[1]], BF16), BF16)
    with pytest.raises(ValueError, match=message):
        products.matmul(x, x)


@settings(max_examples=200)
@given(
    st.sampled_from(USES), st.booleans(), makers(), makers(), makers(), st.integers(0, 9),
    st.sampled_from([1, 7, 64, 70]), st.sampled_from([0, 1, 3, 4, 9, 16, 37]),
)  # fmt: skip
def test_the_engines_agree(use, bias_first, make_a, make_b, make_c, rows, columns, depth):
    format, core = use
    operands = make_a((rows, depth), format), make_b((depth, columns), format)
    assert_engines_agree(
        products.matmul, format, *operands, make_c((columns,), format),
        arithmetic=replace(core, bias_first=bias_first),
    )  # fmt: skip


@settings(max_examples=100)
@given(
    st.sampled_from(LONG), st.sampled_from([F16, BF16]), st.booleans(), makers(), makers(),
    makers(), st.sampled_from([16, 17, 32, 33, 64, 150]),
)  # fmt: skip
def test_the_engines_agree_on_long_blocks(core, format, bias_first, make_a, make_b, make_c, depth):
    operands = make_a((3, depth), format), make_b((depth, 70), format), make_c((70,), format)
    core = replace(core, bias_first=bias_first)
    assert_engines_agree(products.matmul, format, *operands, arithmetic=core)


def test_a_block_too_long_for_the_kernel_is_refused():
    x = NativeEngine(replace(H100, products=65)).from_bits(bits([[1]], F16), F16)
    with pytest.raises(OperandError, match="does not support the blocks"):
        products.matmul(x, x)


def test_the_engines_agree_on_a_convolution_of_several_blocks():
    rng, window = np.random.default_rng(0), Window([3, 3], [1, 2], [1, 1], [1, 1], [1, 0])
    shapes = (1, 6, 24, 44), (10, 3, 3, 3), (10,)
    operands = (patterns_of_kind("normal", rng, shape, F16) for shape in shapes)
    assert_engines_agree(lambda *x: products.conv(*x, window, 2), F16, *operands, arithmetic="h100")


@pytest.mark.parametrize(
    ("gpu", "engine"),
    [*((gpu, "native") for gpu in DIGESTS), pytest.param("h100", "soft", marks=pytest.mark.slow)],
)
def test_goldens_do_not_change(gpu, engine, tmp_path):
    golden = refnx.write_golden("vit-tiny", tmp_path / "g", arithmetic=gpu, engine=engine)
    assert golden.digest == DIGESTS[gpu]


@pytest.mark.parametrize(("newer", "older"), [("ada", "a100"), ("h200", "h100"), ("b200", "h100")])
def test_newer_gpus_multiply_16_bits_as_older_ones_do(newer, older):
    a, b = bits(np.random.default_rng(0).standard_normal((2, 200, 999)), BF16)
    dots = {gpu: softfloat.dot(a, b, format=BF16, arithmetic=gpu) for gpu in (newer, older)}
    assert_same_bits(*dots.values())
    assert replace(TENSOR_CORES[newer], name=older, fp8=None) == replace(
        TENSOR_CORES[older], fp8=None
    )
