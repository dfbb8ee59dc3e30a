"""The gate's reports, options and refusals."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import find, given, settings
from onnx import helper

from refnx import RefnxError
from refnx.testing import assert_matches, gate, replay, strategies
from tests.gates import planted
from tests.support import plain_kernels as plain
from tests.support.models import f16, f32, model_of


@pytest.fixture
def failure(tmp_path):
    def message(op, kernel, **options):
        with pytest.raises(AssertionError) as caught:
            gate(op, kernel, failures=tmp_path, **options)
        return str(caught.value)

    return message


def test_a_failure_shows_the_smallest_case_and_replays(failure, tmp_path):
    message = failure("matmul", planted.last_tile_not_written)
    assert "arguments: a=float32[1, 1], b=float32[1, 17]" in message
    assert "worst element [0, 16]: got 0, reference " in message
    assert "times), worst case" in message
    (case,) = tmp_path.iterdir()
    assert str(case) in message
    replay(case, plain.matmul)


@pytest.mark.parametrize(
    ("region", "where"),
    [
        (np.s_[..., -1], "on the border (right)"),
        (np.s_[:, 2], "in channel 2 (axis 1)"),
        (np.s_[..., 8:], "in the last tile of axis 3: from 8, a multiple of 8"),
        (np.s_[:, :, 3:7], "in rows 3 to 6 (axis 2)"),
        (np.s_[..., 5:], "in the last 8 columns (axis 3), from 5"),
        (np.s_[..., 4:8, 2:6], "in the block [:, :, 4:8, 2:6]"),
        (np.s_[...], "everywhere"),
        (np.s_[0, 1, 4, 4], "in no clear pattern"),
    ],
)
def test_a_failure_says_where_errors_cluster(region, where):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(s, np.float32) for s in ((1, 3, 11, 13), (5, 3, 3, 3)))
    y = plain.conv2d(x, weight, None, 1, 1)
    assert_matches(y, "conv2d", x, weight, padding=1)
    y[region] += 1e-3
    with pytest.raises(AssertionError) as caught:
        assert_matches(y, "conv2d", x, weight, padding=1)
    assert str(caught.value).endswith(where)


def test_limits_are_kept(small_tiles):
    seen = set()

    def kernel(x, weight, bias, stride, padding):
        seen.add((x.shape[1] % 8, weight.shape[2], stride, bias is None))
        return plain.conv2d(x, weight, bias, stride, padding)

    gate(
        "conv2d",
        kernel,
        in_channels=range(8, 99, 8),
        kernel_size=3,
        stride=[1, 2],
        bias=False,
        examples=40,
    )
    assert seen == {(0, 3, 1, True), (0, 3, 2, True)}


def test_bit_equality(failure):
    gate("matmul", plain.in_order, bit_exact="stepwise", examples=40)
    assert "not those of exact" in failure("matmul", plain.in_order, bit_exact="exact")


def test_a_vacuous_check_is_not_a_pass(failure):
    narrow = {"accumulator": "bfloat16"}
    options = {"k": 4096, "m": 2, "n": 2, "kinds": ["normal", "zero-weights"], "examples": 6}
    assert "vacuous" in failure("matmul", plain.matmul, **options, **narrow)
    a, b = np.random.default_rng(0).standard_normal((2, 4096), np.float32)
    with pytest.raises(AssertionError, match="vacuous"):
        assert_matches(a @ b, "matmul", a, b, **narrow)


def test_two_runs_must_agree(failure):
    turns = itertools.cycle([plain.in_order, lambda a, b: plain.in_order(a[:, ::-1], b[::-1])])

    def kernel(a, b):
        return next(turns)(a, b)

    assert "two runs" in failure("matmul", kernel)
    gate("matmul", kernel, deterministic=False, examples=20)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.ravel(), "has shape [1], not [1, 1]"),
        (lambda x: None, "not an array of numbers"),
        (lambda x: 1 // (x.size < 5) * plain.silu(x), "raised ZeroDivisionError"),
    ],
)
def test_a_kernel_that_misbehaves(failure, kernel, message):
    assert message in failure("silu", kernel)


def test_an_exception_names_the_limit_that_avoids_its_shape(failure):
    def aligned(a, b):
        if len(b) % 8:
            raise ValueError("not aligned")
        return a @ b

    assert "give the limit k=range(8, 1001, 8)" in failure("matmul", aligned)
    gate("matmul", aligned, k=range(8, 1001, 8), examples=12)


@pytest.mark.parametrize(
    ("op", "kernel", "verdict"),
    [
        ("gelu", plain.gelu_tanh, "gelu: an error is beyond the worst case of rounding"),
        ("sum", lambda x: x[:, 0] * np.nan, "sum: the result is NaN where the reference is finite"),
    ],
)
def test_a_verdict_speaks_of_summation_only_where_that_matters(failure, op, kernel, verdict):
    assert failure(op, kernel).splitlines()[0] == verdict


def test_a_case_that_fails_again_leaves_no_second_file(failure, tmp_path):
    assert failure("matmul", planted.dropped_tail) == failure("matmul", planted.dropped_tail)
    assert len(list(tmp_path.iterdir())) == 1


def test_results_are_read_through_dlpack():
    class Foreign:
        def __init__(self, x):
            self._y = plain.silu(x)
            self.__dlpack_device__ = self._y.__dlpack_device__

        def __dlpack__(self, **options):
            return self._y.__dlpack__(**options)

    assert gate("silu", Foreign, examples=20).used["worst-case"] > 0


def test_a_graph_with_integer_inputs_and_two_outputs(failure):
    nodes = [helper.make_node("Gather", ["x", "at"], ["y"]), helper.make_node("Exp", ["y"], ["z"])]
    model = model_of(nodes, {"x": f32(1, 2, 3), "at": np.zeros(5, np.int64)}, ["y", "z"])
    with np.errstate(over="ignore"):
        gate(model, lambda x, at: (x[at], np.exp(x[at])), examples=30)
        assert "in output 1" in failure(model, lambda x, at: (x[at], np.exp2(x[at])))


def test_an_f16_product_with_one_term_dropped():
    a, b = f16(*np.random.default_rng(0).standard_normal((2, 16, 512)))
    assert_matches(np.float16(np.float32(a) @ b.T), "matmul", a, b.T)
    with pytest.raises(AssertionError, match="beyond"):
        assert_matches(np.float16(np.float32(a[:, 1:]) @ b.T[1:]), "matmul", a, b.T)


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("conv", {}, "unknown operator 'conv'"),
        ("matmul", {"rows": 3}, "unknown option 'rows'; this operator's own are 'm', 'k', 'n'"),
        ("matmul", {"k": 0}, "k cannot be 0"),
        ("matmul", {"k": [1, "2"]}, "k: "),
        ("matmul", {"order": "usual"}, "unknown option 'order'"),
        ("matmul", {"examples": "3"}, "examples must be"),
        ("matmul", {"kinds": 3}, "kinds: "),
        ("matmul", {"flush_to_zero": "no"}, "must be True or False"),
        ("matmul", {"dtype": "int8"}, "dtype must be"),
        ("matmul", {"algorithm": "fft"}, "algorithm must be one of"),
        ("matmul", {"kinds": ["odd"]}, "kinds must be among"),
        ("matmul", {"bit_exact": "close"}, "arithmetic must be one of"),
        (
            "group_norm",
            {"groups": 4, "channels": 6, "examples": 1, "kinds": "normal"},
            "no example fits",
        ),
    ],
)
def test_wrong_options_are_not_blamed_on_the_kernel(op, options, message):
    with pytest.raises(RefnxError, match=message):
        gate(op, plain.matmul, **options)


@pytest.mark.parametrize(
    "hard",
    [
        lambda x: np.signbit(x[x == 0]).any(),
        lambda x: ((x != 0) & (np.abs(x) < 2.0**-126)).any(),
        lambda x: 0 < 500 * x.std() < abs(x.mean()),
        lambda x: np.abs(x).max() > 1e12 * np.abs(x).min() > 0,
        lambda x: x.min() == x.max() > 1000,
    ],
    ids=["negative zero", "subnormal", "large mean", "wide range", "flat"],
)
def test_the_strategies_reach_hard_values(hard):
    assert hard(find(strategies.arrays([64]), hard, settings=settings(max_examples=300)))


@given(strategies.calls("conv2d", groups=True, dtype="float16"), strategies.sizes(at_most=9))
def test_calls_are_valid(call, size):
    x, weight, *_ = call.args
    assert (x.dtype, x.shape[1]) == (np.float16, weight.shape[1] * call.kwargs["groups"])
    assert 1 <= size <= 9


def test_a_number_in_the_place_of_an_array():
    with pytest.raises(RefnxError, match="matmul: "):
        assert_matches(f32(3), "matmul", f32(1), 3)


@pytest.mark.parametrize("key", ["format", "op", "options", "positional", "arguments", "kind"])
def test_a_damaged_replay_file_is_refused(key, tmp_path):
    with pytest.raises(AssertionError):
        gate("matmul", lambda a, b: -a @ b, failures=tmp_path)
    (path,) = tmp_path.iterdir()
    arrays = dict(np.load(path))
    case = json.loads(arrays["case"].tobytes())
    for text in (json.dumps(case | {key: [None]}), json.dumps(case | {key: None}), "[]", "{"):
        np.savez(path, **arrays | {"case": np.frombuffer(text.encode(), np.uint8)})
        with pytest.raises(RefnxError, match=path.name):
            replay(path, plain.matmul)
