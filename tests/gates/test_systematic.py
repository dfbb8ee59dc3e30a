"""Gains and offsets, the options that a failure suggests, and the stated blind spot."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from refnx.testing import Report, assert_matches, gate
from tests.gates import planted
from tests.support import plain_kernels as plain

F16_SUMS = {"accumulator": "float16"}


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def failure(check, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **options)
    return str(caught.value)


def in_blocks(a, b, size=16):
    """As a tensor core with an f16 accumulator."""
    total = np.zeros((len(a), b.shape[1]), np.float16)
    for k in range(0, len(b), size):
        total = np.float16(total + np.float32(a[:, k : k + size]) @ np.float32(b[k : k + size]))
    return total


def shader_sigmoid(x):
    """Every step is rounded to f16."""
    return 1 / (np.exp2((-x * np.float16(np.log2(np.e))).astype("f8")).astype("f2") + 1)


def rounded_once(op):
    return lambda *arguments: getattr(plain, op)(*planted.widened(arguments)).astype(
        arguments[0].dtype
    )


@pytest.mark.parametrize("kernel", [plain.in_order, in_blocks])
def test_an_f16_accumulator_does_not_excuse_a_gain(kernel):
    a, b = normal(np.float16, (64, 512), (512, 64))
    assert assert_matches(kernel(a, b), "matmul", a, b, **F16_SUMS).detectable_gain < 0.01
    message = failure(assert_matches, kernel(a, b) * 1.01, "matmul", a, b, **F16_SUMS)
    assert "the errors are systematic" in message
    assert "pattern: output is 1.0% too large" in message
    assert "hint" not in message


def test_flushing_explains_a_loss_of_tiny_products_but_no_gain():
    def flushing(a, b):
        products = a[:, :, None] * b
        return np.where(products < 2.0**-14, 0, products).cumsum(1, np.float16)[:, -1]

    options = F16_SUMS | {"flush_to_zero": True}
    a, b = normal(np.float16, (64, 256), (256, 64))
    small = np.abs(a) / 64, np.abs(b) / 64
    assert "flush_to_zero" in failure(
        assert_matches, flushing(*small), "matmul", *small, **F16_SUMS
    )
    assert_matches(flushing(*small), "matmul", *small, **options)
    assert "too large" in failure(assert_matches, in_blocks(a, b) * 1.01, "matmul", a, b, **options)


def test_a_part_within_its_element_bounds_is_named():
    a, b = normal(np.float16, (256, 512), (512, 32))
    y = in_blocks(a, b)
    y[:, 17] += 0.8
    message = failure(assert_matches, y, "matmul", a, b, **F16_SUMS)
    assert "the errors are systematic" in message
    assert "pattern: channel 17 is off by 0.8" in message


def test_a_gate_tells_the_gain_though_its_smallest_case_is_one_element(tmp_path):
    message = failure(gate, "matmul", lambda a, b: a @ b * np.float32(1.01), failures=tmp_path)
    assert "a=float32[1, 1], b=float32[1, 1]" in message
    assert "pattern: output is 1.0% too large" in message


def test_partial_sums_that_round_alike_are_no_pattern():
    """The rows differ by less than a step of the accumulator, so a column has one error."""
    a, b = normal(np.float32, (127, 6), (6, 63))
    a = 1000 + a / 64
    y = in_blocks(a, b, 1) + (a - 1000) @ b
    assert_matches(y, "matmul", a, b, **F16_SUMS)


@pytest.mark.parametrize(
    ("op", "kernel", "options", "hint"),
    [
        ("matmul", in_blocks, {"dtype": "float16", "k": 256}, "accumulator='float16'"),
        ("sigmoid", shader_sigmoid, {"dtype": "float16"}, "steps='float16'"),
        ("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, {}, "elementary='absolute'"),
        (
            "conv2d",
            partial(plain.winograd, 4),
            {"kernel_size": 3, "stride": 1},
            "algorithm='winograd4'",
        ),
    ],
)
@pytest.mark.usefixtures("small_tiles")
def test_a_failure_names_the_option_that_describes_the_kernel(op, kernel, options, hint, tmp_path):
    with np.errstate(over="ignore"):
        message = failure(gate, op, kernel, failures=tmp_path, **options)
    assert f"it passes this case with {hint}" in message


def test_wide_bounds_that_would_hide_a_bug_are_not_suggested():
    a, b = normal(np.float32, (8, 512), (512, 8))
    y = a @ b
    assert "operands='tf32'" in failure(assert_matches, planted.tf32_operands(a, b), "matmul", a, b)
    y[3, 3] += 0.01
    assert_matches(y, "matmul", a, b, operands="tf32")
    assert "hint" not in failure(assert_matches, y, "matmul", a, b)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("op", "kernel", "dtype", "shapes", "options"),
    [
        ("matmul", plain.matmul, np.float32, [(32, 512), (512, 32)], {}),
        ("matmul", plain.in_order, np.float32, [(8, 9), (9, 8)], {"bit_exact": "stepwise"}),
        ("matmul", in_blocks, np.float16, [(32, 256), (256, 32)], F16_SUMS),
        ("matmul", rounded_once("matmul"), ml_dtypes.bfloat16, [(32, 64), (64, 32)], {}),
        ("softmax", rounded_once("softmax"), np.float16, [(16, 100)], {}),
        ("attention", plain.attention, np.float32, [(1, 2, 16, 8)] * 3, {}),
    ],
)
def test_one_result_fails_just_above_its_blind_spot(op, kernel, dtype, shapes, options, sign):
    arguments = normal(dtype, *shapes)
    y = kernel(*arguments)
    report = assert_matches(y, op, *arguments, **options)
    assert report.detectable_gain < 0.01

    def check(faulty):
        assert_matches(faulty.astype(dtype), op, *arguments, **options)

    failure(check, np.float64(y) * (1 + sign * 1.01 * report.detectable_gain))
    for place in (0, np.abs(y).argmax(), np.abs(y).argmin()):
        faulty = np.float64(y)
        faulty.flat[place] += sign * 1.01 * report.detectable_element
        failure(check, faulty)
    # The figure is of the right order: far below it, nothing fails.
    check(np.float64(y) * (1 + sign * report.detectable_gain / 100))


@pytest.mark.parametrize(
    ("op", "kernel", "options"),
    [
        ("matmul", plain.matmul, {"k": 300, "kinds": ["normal", "large", "small"]}),
        ("matmul", in_blocks, {"k": 256, "dtype": "float16", "kinds": ["normal"], **F16_SUMS}),
        ("layer_norm", rounded_once("layer_norm"), {"dtype": "bfloat16"}),
    ],
)
@pytest.mark.slow
def test_a_gate_fails_just_above_its_blind_spot(op, kernel, options, tmp_path):
    run = partial(gate, op, examples=20, failures=tmp_path, **options)
    report = run(kernel)
    assert report.detectable_gain < 0.01

    def with_gain(*arguments):
        y = kernel(*arguments)
        return (np.float64(y) * (1 + 1.01 * report.detectable_gain)).astype(y.dtype)

    def with_one_error(*arguments):
        y = kernel(*arguments)
        y.flat[-1] = float(y.flat[-1]) + 1.01 * report.detectable_element * float(np.abs(y).max())
        return y

    failure(run, with_gain)
    failure(run, with_one_error)


def test_a_report_needs_no_blind_spot():
    assert Report(op="sum", examples=1, vacuous=0, used={}).detectable_gain is None
