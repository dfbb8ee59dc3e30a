"""ONNX's own node tests, through the Backend API. Each passes, is refused, or is explained here."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from refnx import RefnxError, backend
from tests.support.models import assert_identical, f32, model_of, needs_newest_onnx

pytestmark = needs_newest_onnx


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def data_of(case):
    def array(x):
        return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x

    ((inputs, outputs),) = case.data_sets
    return list(map(array, inputs)), list(map(array, outputs))


def tensors(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield np.array(len(value))
            yield from tensors(value)
        else:
            yield np.asarray(value)


def agree(results, expected, case):
    """As strict as onnx's own runner, which allows bfloat16 two ULPs. Integers must be equal."""
    for got, wanted in zip(tensors(results), tensors(expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
        rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol
        if "float" not in got.dtype.name:
            same = np.array_equal(got, wanted)
        else:
            same = np.allclose(got.astype("f8"), wanted.astype("f8"), rtol, case.atol, True)
        if not same:
            return False
    return True


def one_draw_of_bernoulli(inputs, expected, results):
    """Any zeros and ones are right, and these are NumPy's."""
    assert {*expected[0].tolist()} | {*results[0].tolist()} == {0, 1}


def one_draw_of_dropout(inputs, expected, results):
    """Both are the scaled input under a mask. The test's comes from NumPy's generator."""
    x, ratio, _ = inputs
    assert np.array_equal(expected[0] != 0, np.random.RandomState(0).rand(*x.shape) >= ratio)
    for y, *mask in (expected, results):
        assert_allclose(y, x / (1 - ratio) * (mask[0] if mask else y != 0), rtol=1e-6)


def counts_what_ceil_mode_adds(inputs, expected, results):
    """The node has no padding to count, yet the test divides windows that overhang by 125."""
    for place in np.ndindex(9, 9, 9):
        window = inputs[0][0, 0][tuple(slice(3 * i, 3 * i + 9, 2) for i in place)].astype("f8")
        assert_allclose(results[0][0, 0][place], window.mean(), atol=1e-7)
        assert_allclose(expected[0][0, 0][place], window.sum() / 125, atol=1e-7)


def has_the_noise_of_an_f32_fft(inputs, expected, results):
    """Where the true value is zero, the test has more than its own tolerance."""
    true = np.fft.ifft(inputs[0].astype("f8").view("c16"), axis=1).view("f8")
    assert_allclose(results[0], true, rtol=1e-6, atol=1e-12)
    assert abs(expected[0][abs(true) < 1e-12]).max() > 1e-7


def is_not_what_the_expanded_nodes_give(inputs, expected, results):
    """The graph takes the Log of a ReduceSum that rounds to 1. The test wants what LogSoftmax
    gives."""
    (x,), small = inputs, inputs[0].min().astype("f8")
    assert x.dtype.type(1 + 2 * np.exp(small)) == 1
    assert_identical(results[0], x)
    assert (expected[0][x == 0] < 0).all()


def rounds_within_a_node(inputs, expected, results):
    """Rounding each f16 node's true result once gives refnx's values. The test's Softmax rounds
    every step to f16."""

    def node(x):
        return x.astype("f2").astype("f8")

    q, k, v = (x.astype("f8") for x in inputs)
    root = node(np.array(q.shape[-1] ** -0.25))
    scores = node(node(q * root) @ node(k * root).swapaxes(2, 3))
    powers = np.exp(scores) * np.tri(*scores.shape[2:])
    assert_identical(results[0], (node(powers / powers.sum(-1, keepdims=True)) @ v).astype("f2"))
    assert_allclose(results[0], expected[0], atol=2**-11)


EXPLANATIONS = {
    "test_bernoulli.*": one_draw_of_bernoulli,
    "test_training_dropout(_default)?(_mask)?": one_draw_of_dropout,
    "test_averagepool_3d_dilations_large_.*_is_1_ceil_mode_is_True": counts_what_ceil_mode_adds,
    "test_dft_inverse(_opset19)?": has_the_noise_of_an_f32_fft,
    "test_logsoftmax_small_log_probability_.*_expanded.*": is_not_what_the_expanded_nodes_give,
    "test_attention_4d_causal_fp16_expanded": rounds_within_a_node,
}


@pytest.mark.parametrize("soft_too", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_node_test_passes_or_is_refused_or_is_explained(cases, soft_too):
    outcomes = Counter()
    for case in cases:
        inputs, expected = data_of(case)
        try:
            results = backend.run_model(case.model, inputs)
        except RefnxError as error:
            outcomes["refused"] += 1
            if not re.search("unsupported operators|not supported|does not define", str(error)):
                pytest.fail(f"{case.name}: {error}")
            continue
        if soft_too:
            soft = backend.run_model(case.model, inputs, engine="soft")
            for a, b in zip(tensors(results), tensors(soft), strict=True):
                assert a.tobytes() == b.tobytes(), case.name
        if agree(results, expected, case):
            outcomes["passed"] += 1
            continue
        shown = [show for name, show in EXPLANATIONS.items() if re.fullmatch(name, case.name)]
        assert shown, f"{case.name} gives a wrong answer"
        shown[0](inputs, expected, results)
        outcomes["explained"] += 1
    print(outcomes)
    assert outcomes["passed"] >= 2050, outcomes


def test_the_backend_s_other_entry_points():
    node, x = helper.make_node("Mul", ["x", "x"], ["y"]), f32(2, 3)
    model = model_of([node], {"x": x})
    assert backend.run_node(node, [x, x])["y"].tolist() == [4, 9]
    assert backend.prepare(model).run(x)[0].tolist() == [4, 9]
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, "CUDA")
    with pytest.raises(RefnxError, match="takes 'x', but got 2 inputs"):
        backend.run_model(model, [x, x])
    with pytest.raises(RefnxError, match="unknown option 'arithmetics'"):
        backend.prepare(model, arithmetics="exact")
