"""The gates of fp8, MX and NVFP4 products and quantisers."""

import re
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import refnx
from refnx import RefnxError
from refnx.frontends import scaled_layers
from refnx.testing import assert_matches, gate, replay
from softfloat import TENSOR_CORES
from tests.support.marks import thorough
from tests.support.models import assert_identical
from tools.scaled_kernels import BUGS, gate_catches, scaled_matmul

pytestmark = pytest.mark.filterwarnings(
    "ignore::refnx.testing.GateWarning", "ignore::RuntimeWarning"
)

SETTINGS = [
    {"bias": True, "format_b": "e5m2"},
    {"scaling": "row", "format": ml_dtypes.float8_e4m3fnuz},
    {"scaling": "block"},
    {"scaling": "mx", "format": ["e4m3fn", "e2m3fn", "e3m2fn", "e2m1fn"]},
    {"scaling": "nvfp4", "packed": True, "bias": True},
]


def on(gpu, promotion, engine="native"):
    def kernel(*args, **kwargs):
        model, feeds = scaled_layers.scaled_matmul(*args, **kwargs)
        core = replace(TENSOR_CORES[gpu], promotion=promotion)
        return refnx.Interpreter(model, arithmetic=core, engine=engine, threads=1).run(None, feeds)[
            0
        ]

    return kernel


@pytest.mark.parametrize("dtype", ["float32", *thorough("bfloat16", "float16")])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_correct_product_passes(settings, dtype):
    examples = 60 if dtype == "float32" else 300
    report = gate("scaled_matmul", scaled_matmul, dtype=dtype, examples=examples, **settings)
    assert report.detectable_gain < (1e-5 if dtype == "float32" else 1e-2)


CAUSES = {
    "scale inverted": "scale-inverted",
    "first factor read as FNUZ": "fn-fnuz",
    "next block's scale": "wrong-scale",
    "first block's scale for all": "wrong-scale",
    "nibbles swapped": "nibbles-swapped",
}


@pytest.mark.parametrize("bug", [*CAUSES, *thorough(*(bug for bug in BUGS if bug not in CAUSES))])
def test_a_planted_bug_is_caught(bug):
    failure = gate_catches(bug)
    assert failure and f"cause: {CAUSES[bug]}" in failure if bug in CAUSES else failure
    assert "whole gate" not in failure or "bf16" in bug


FEW = {"m": [5, 16], "n": [7, 16], "examples": 60}


@pytest.mark.parametrize(("promotion", "words"), [(0, "never moved"), (128, "every 128 terms")])
def test_an_h100_fails_a_plain_gate_and_is_named(promotion, words, tmp_path):
    with pytest.raises(AssertionError, match=f"cause: fp8-accumulation.* H100.*{words}") as failure:
        gate("scaled_matmul", on("h100", promotion), k=[1024, 4096], failures=tmp_path, **FEW)
    assert "passes this case with accumulator='fp8'" in str(failure.value)
    with pytest.raises(AssertionError):
        replay(next(tmp_path.iterdir()), on("h100", promotion))
    replay(next(tmp_path.iterdir()), scaled_matmul)


@pytest.mark.parametrize("gpu", ["h100", "ada"])
def test_a_gate_tells_promotion_from_none(gpu, tmp_path):
    declared = {"accumulator": "fp8", "promotion": 128, "failures": tmp_path, **FEW}
    gate("scaled_matmul", on(gpu, 128), scaling=["tensor", "block"], **declared)
    gate("scaled_matmul", on(gpu, 0), **declared | {"promotion": 0})
    with pytest.raises(AssertionError, match=r"fp8-accumulation.*never moved"):
        gate("scaled_matmul", on(gpu, 0), **declared)
    with pytest.raises(AssertionError):
        gate("scaled_matmul", partial(scaled_matmul, bug="last term dropped"), **declared)


def test_a_b200_passes_a_plain_gate():
    gate("scaled_matmul", on("b200", 0), format=["e4m3fn", "e5m2"], **FEW)


@pytest.mark.parametrize("gpu", ["ada", "h100", "b200"])
def test_both_engines_give_the_same_bits(gpu, tmp_path):
    sizes = {
        "m": [1, 3],
        "n": [2, 5],
        "k": [1, 33, 288],
        "scaling": ["row", "block"],
        "examples": 40,
    }
    options = {"bit_exact": gpu, "promotion": 64, "format_b": True, "failures": tmp_path, **sizes}
    gate("scaled_matmul", on(gpu, 64, "soft"), **options)
    if gpu != "b200":
        with pytest.raises(AssertionError, match="the bits are not those"):
            gate("scaled_matmul", on(gpu, 0), **options)


def test_promotion_is_the_sum_of_separate_products():
    rng, one = np.random.default_rng(0), np.float32(1)
    a, b = rng.standard_normal((2, 256, 256)).astype(ml_dtypes.float8_e4m3fn)
    halves = [on("h100", 0)(a[:, k], b[k], one, one) for k in (slice(128), slice(128, None))]
    assert_identical(on("h100", 128)(a, b, one, one), halves[0] + halves[1])


E4M3 = np.ones((2, 64), ml_dtypes.float8_e4m3fn)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((E4M3, E4M3, 1.0, 1.0), {}, "cannot multiply 64 terms by 2"),
        ((E4M3, E4M3.T, np.ones(2, "f4"), 1.0), {}, "scale_a has 2 values .* two axes"),
        ((E4M3.astype("i1"), E4M3.T, 1.0, 1.0), {}, "4, 6 or 8 bits, not int8"),
        ((E4M3, E4M3.T, 1.0, 1.0, "half"), {}, "out_dtype must name a type"),
        ((E4M3, E4M3.T, 1.0, 1.0), {"bit_exact": "a100"}, "no tensor cores for float8_e4m3fn"),
    ],
)
def test_bad_arguments(arguments, options, cause):
    with pytest.raises(RefnxError, match=re.compile(cause)):
        assert_matches(np.zeros((2, 2), "f4"), "scaled_matmul", *arguments, **options)


def quantise(x, scale=None, *, format, scaling, rule, packed=False, bug=""):
    """In NumPy and ml_dtypes. It knows the default rules alone."""
    x, largest = x.astype(np.float32), np.float32(ml_dtypes.finfo(format).max)
    height, width = {"row": (1, 1 << 20), "block": (1, 128), "tile": (128, 128), "mx": (1, 32),
                     "nvfp4": (1, 16)}.get(scaling, (1 << 20, 1 << 20))  # fmt: skip
    amax = np.maximum.reduceat(np.abs(x), range(0, x.shape[1], width), 1)
    amax = np.maximum.reduceat(amax, range(0, len(x), height), 0)
    stored = [np.maximum(amax, np.float32(1e-4 if bug == "floor" else 1e-12)) / largest]
    if scaling == "mx":
        powers = np.floor(np.log2(amax.astype("f8"))) - np.floor(np.log2(largest))
        stored = [(2 ** powers.clip(-127)).astype("f4").astype(ml_dtypes.float8_e8m0fnu)]
    elif scaling == "nvfp4":
        whole = np.maximum(amax.max(), np.float32(1e-12)) / np.float32(6 * 448)
        stored = [(amax / largest / whole).clip(2**-6, 448).astype(ml_dtypes.float8_e4m3fn), whole]
    divisor = stored[0].astype("f4") * (stored[1] if stored[1:] else 1) if scale is None else scale
    rows, columns = np.indices(x.shape, sparse=True)
    divisor = np.atleast_2d(divisor)[rows // height, columns // width]
    scaled = x * (1 / divisor) if bug == "reciprocal" else x / divisor
    scaled = scaled * np.float32(1 + 2**-20) if bug == "ties" else scaled
    codes = (scaled if bug == "overflow" else scaled.clip(-largest, largest)).astype(format)
    if packed:
        low, high = (codes.view("u1")[:, i::2] for i in ((1, 0) if bug == "nibbles" else (0, 1)))
        codes = low | high << 4
    stored[0] = stored[0].reshape(()) if scaling == "tensor" else stored[0]
    stored[0] = 1 / stored[0] if bug == "inverse" else stored[0]
    return (codes, *stored) if scale is None else codes


@pytest.mark.parametrize(
    "settings",
    [
        {
            "scaling": ["tensor", "row", "static"],
            "format": ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"],
        },
        {"scaling": ["block", "tile"]},
        {"scaling": "mx", "format": ["e4m3fn", "e5m2", "e2m3fn", "e3m2fn", "e2m1fn"]},
        {"scaling": "nvfp4", "packed": True, "dtype": "bfloat16"},
    ],
    ids=str,
)
def test_a_correct_quantiser_passes(settings):
    report = gate("quantize", quantise, examples=140, **settings)
    # How many of those asked for are drawn depends on the version of Hypothesis.
    assert report.examples > 50
    assert not report.vacuous


@pytest.mark.parametrize(
    ("bug", "settings", "words"),
    [
        ("reciprocal", {"dtype": "bfloat16", "scaling": "row"}, "with rule='reciprocal'"),
        ("floor", {"scaling": "block"}, "with min_amax=0.0001"),
        ("ties", {"scaling": "mx"}, "in its codes, the bits are not"),
        ("overflow", {"scaling": "mx"}, "cause: saturation"),
        ("overflow", {"scaling": "static"}, "cause: saturation"),
        ("inverse", {}, "cause: scale-inverted"),
        ("nibbles", {"scaling": "nvfp4", "packed": True}, "cause: nibbles-swapped"),
    ],
)
def test_a_quantiser_s_slip_is_named(bug, settings, words, tmp_path):
    with pytest.raises(AssertionError, match=words):
        gate("quantize", partial(quantise, bug=bug), failures=tmp_path, **settings)


@pytest.mark.parametrize("rule", ["multiply", "ratio", "power-of-two"])
def test_the_other_rules_of_f32_scales(rule):
    def kernel(x, **_):
        amax = np.abs(x.astype("f4")).max(1, keepdims=True).clip(1e-12)
        power = np.exp2(np.ceil(np.log2((amax / 448).astype("f8")))).astype("f4")
        scale = {"multiply": 1 / (448 / amax), "ratio": amax / 448}.get(rule, power)
        scaled = x / power if rule == "power-of-two" else x * (448 / amax)
        return scaled.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn), scale

    assert gate(
        "quantize", kernel, scaling="row", rule=rule, dtype="bfloat16", examples=60
    ).examples


def test_a_quantiser_for_the_other_bias(tmp_path):
    def kernel(x, **settings):
        codes, scale = quantise(x, **settings | {"format": "float8_e4m3fnuz"})
        return codes.view(np.uint8), scale

    with pytest.raises(AssertionError, match="cause: fn-fnuz"):
        gate("quantize", kernel, failures=tmp_path)
