"""The bounds themselves, against orders and inputs chosen to strain them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import refnx
from refnx.execution.plan import Plan
from refnx.frontends import layers
from refnx.frontends.sources import load_model
from refnx.judging.bounds import arithmetic, functions, winograd
from refnx.judging.bounds.comparison import compare
from refnx.judging.bounds.derive import derive
from refnx.judging.kernel_model import KernelModel
from refnx.testing import strategies
from refnx.testing.operations import OPERATIONS
from softfloat.engine import ELEMENTWISE
from tests.gates.planted import tf32, toward_zero
from tests.support import plain_kernels as plain
from tests.support.models import model_of, normal


def bounds_of(problem, **model):
    plan = Plan(problem.model.graph, problem.model.opsets)
    return derive(plan, problem.feeds, KernelModel(**model)).outputs[0]


def test_every_primitive_has_a_rule():
    assert set(ELEMENTWISE) <= {*arithmetic.RULES, *functions.FUNCTIONS}


@pytest.mark.parametrize("op", [name for name in OPERATIONS if not OPERATIONS[name].judge])
@settings(max_examples=12)
@given(st.data(), st.sampled_from(["float32", "float16", "bfloat16"]))
def test_the_reference_lies_within_the_bounds(op, data, dtype):
    problem = OPERATIONS[op].problem_of(data.draw(strategies.calls(op, dtype=dtype)))
    (y,) = refnx.Interpreter(problem.model).run(None, problem.feeds)
    assert compare(y, bounds_of(problem)).failed == []


@given(strategies.calls("matmul", m=1, n=1), st.sampled_from([np.positive, np.negative, np.abs]))
def test_sorted_orders_stay_within_the_bounds(call, key):
    a, b = call.args
    order = np.argsort(key(a[0] * b[:, 0]))
    for terms in (order, order[::-1]):
        y = np.cumsum(a[0, terms] * b[terms, 0])[-1:, None]
        assert compare(y, bounds_of(layers.matmul(a, b))).failed == []


def test_the_worst_case_is_nearly_reached():
    a, b = np.float32([[1, *[2**-24] * 1000]]), np.ones((1001, 1), np.float32)
    assert (
        0.99 < compare(plain.in_order(a, b), bounds_of(layers.matmul(a, b))).used["worst-case"] <= 1
    )


@pytest.mark.parametrize("value", [0.1, 0.7, 1.3, 1000.1])
def test_equal_terms_which_all_round_one_way_raise_no_alarm(value):
    a, b = np.full((2, 20_000), value, np.float32), np.ones((20_000, 3), np.float32)
    y = np.cumsum(a, 1)[:, -1:].repeat(3, 1)
    assert compare(y, bounds_of(layers.matmul(a, b))).failed == []


def test_tf32_passes_the_worst_case_and_fails_on_size():
    a, b = normal(40, 12_000), normal(12_000, 40)
    assert compare(tf32(a) @ tf32(b), bounds_of(layers.matmul(a, b))).failed == ["size"]


def test_truncation_fails_on_bias_alone():
    a, b = np.abs(normal(200, 6)), np.abs(normal(6, 200))
    y = toward_zero(np.float64(a) @ np.float64(b), np.float32)
    assert compare(y, bounds_of(layers.matmul(a, b))).failed == ["bias"]


@pytest.mark.parametrize(("tile", "exact"), [(0, True), (2, True), (4, False)])
def test_small_integers_are_exact_where_the_algorithm_allows(tile, exact):
    x, weight = np.rint(2 * normal(1, 9, 7, 7)), np.rint(2 * normal(4, 9, 3, 3))
    assert bounds_of(layers.conv2d(x, weight), winograd=tile).worst.any() != exact
    assert not bounds_of(layers.conv2d(normal(1, 9, 7, 7), 0 * weight), winograd=tile).worst.any()


@pytest.mark.parametrize("tile", [2, 4, 6])
def test_winograd_s_matrices_compute_a_correlation(tile):
    output, filter, input = winograd.transforms(tile)
    g, d = np.float64(normal(3)), np.float64(normal(tile + 2))
    np.testing.assert_allclose(output @ (filter @ g * (input @ d)), np.correlate(d, g), atol=1e-12)


def test_a_scale_moved_inside_a_sum_may_underflow():
    x = np.abs(normal(1, 3, 7, 7)) * np.float32(1e-43)
    y = (plain.windows(x, 7, 1, 0) / np.float32(49)).sum((-2, -1))
    assert compare(y, bounds_of(layers.avg_pool2d(x, 7, 1))).failed == []


def test_binary64_bounds_allow_for_the_error_of_their_true_values():
    a, b = np.abs(np.random.default_rng(0).standard_normal((2, 300, 3)))
    bounds = bounds_of(layers.matmul(a, b.T))
    for order in ([0, 1, 2], [2, 1, 0], [0, 2, 1]):
        assert compare(plain.in_order(a[:, order], b.T[order]), bounds).failed == []
    assert "worst-case" in compare(a @ b.T * (1 + 2**-49), bounds).failed


def test_a_cubic_grid_sample_whose_weights_cancel():
    def sampled(x, grid, a):
        place = ((grid + 1) * 7 - 1) / 2
        d = np.abs(place[..., None] - np.arange(7, dtype=np.float32))
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        weights = np.where(d < 1, near, np.where(d < 2, far, 0))
        return np.einsum("ncyx,nhwx,nhwy->nchw", x, weights[..., 0, :], weights[..., 1, :])

    feeds = {"x": normal(1, 2, 7, 7), "grid": normal(1, 60, 60, 2)}
    model = model_of([helper.make_node("GridSample", list(feeds), ["y"], mode="cubic")], feeds)
    bounds = bounds_of(layers.Workload(load_model(model), feeds))
    assert compare(sampled(*feeds.values(), -0.75), bounds).failed == []
    assert compare(sampled(*feeds.values(), -0.749), bounds).failed
