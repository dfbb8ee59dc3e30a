"""Properties of the reference that hold on both engines."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refnx
import softfloat
from refnx.engines import make_engine
from refnx.frontends.sources import load_model
from softfloat import BF16, F16, F32, products, recipes
from tests.support.operands import makers
from tests.support.patterns import assert_same_bits

each_engine = pytest.mark.parametrize("engine", ["native", "soft"])
each_arithmetic = pytest.mark.parametrize("arithmetic", ["exact", "stepwise"])
images = st.tuples(st.integers(1, 2), st.sampled_from([2, 4]), st.integers(1, 5), st.integers(1, 5))
few = settings(max_examples=12)


def resblock(engine, x, weight):
    """With gamma 1, beta 0 and no bias."""
    x, weight = engine.from_bits(x, F32), engine.from_bits(weight, F32)
    norm, conv = (x.constant(1).broadcast_to(x.shape[1:2]), None), (weight, None)
    return engine.to_bits(recipes.resblock(x, (norm, norm), (conv, conv), groups=2, eps=1e-5))


@each_engine
@each_arithmetic
@few
@given(makers(["normal", "integers", "sparse", "tiny"]), images)
def test_zero_weights_give_an_exact_residual(engine, arithmetic, make, shape):
    x = make(shape, F32)
    y = resblock(make_engine(engine, arithmetic, None), x, np.zeros((*[shape[1]] * 2, 3, 3), int))
    assert_same_bits(y, np.where(x == F32.sign_bit, 0, x))


@each_engine
def test_zero_weights_spread_a_non_finite_input_over_its_sample(engine):
    x = np.ones((2, 4, 3, 3), np.float32)
    x[0, 0, 0, 0] = np.inf
    y = resblock(
        make_engine(engine, "exact", None), softfloat.to_bits(x), np.zeros((4, 4, 3, 3), int)
    )
    assert (y[0] == F32.nan).all()
    assert_same_bits(y[1], softfloat.to_bits(x[1]))


@each_engine
@each_arithmetic
@few
@given(makers(["normal"]), images.filter(lambda shape: shape[2] * shape[3] > 1))
def test_identity_weights_make_the_branch_contribute(engine, arithmetic, make, shape):
    x, identity = make(shape, F32), np.zeros((*[shape[1]] * 2, 3, 3), np.float32)
    identity[..., 1, 1] = np.eye(shape[1])
    y = resblock(make_engine(engine, arithmetic, None), x, softfloat.to_bits(identity))
    ones, zeros, h = np.full(shape[1], 0x3F800000), np.zeros(shape[1], int), x
    for _ in range(2):
        h = softfloat.silu(softfloat.group_norm(h, 2, ones, zeros, arithmetic=arithmetic))
    assert_same_bits(y, softfloat.add(x, h))
    assert (y != x).any()


@each_engine
@given(st.sampled_from([F32, F16, BF16]), makers(), makers(), st.integers(1, 300), st.randoms())
def test_the_order_of_terms_does_not_matter_in_exact(engine, format, make_a, make_b, depth, random):
    running = make_engine(engine, "exact", None)
    a = running.from_bits(make_a((3, depth), format), format)
    b = running.from_bits(make_b((depth, 3), format), format)
    order = np.random.default_rng(random.getrandbits(32)).permutation(depth)
    assert_same_bits(products.matmul(a[:, order], b[order]).data, products.matmul(a, b).data)
    columns = b.transpose(1, 0)
    assert_same_bits(a[:, order].dot(columns[:, order]).data, a.dot(columns).data)


@each_engine
@each_arithmetic
@few
@given(makers(), st.integers(2, 20), st.integers(1, 50), st.integers(1, 6), st.data())
def test_a_row_does_not_depend_on_its_batch(engine, arithmetic, make, rows, width, threads, data):
    x, weight, row = (
        make((rows, width), F32),
        make((width, width), F32),
        data.draw(st.integers(0, rows - 1)),
    )

    def layer(running, x):
        h = products.matmul(running.from_bits(x, F32), running.from_bits(weight, F32))
        return recipes.softmax(recipes.moments(h, 1e-5)[1]).apply("log").data

    alone = layer(make_engine(engine, arithmetic, 1), x[row : row + 1])
    assert_same_bits(layer(make_engine(engine, arithmetic, threads), x)[row], alone[0])


@each_arithmetic
def test_the_built_in_resblock_is_the_softfloat_one(arithmetic):
    x = np.random.default_rng(0).standard_normal((2, 64, 3, 5), np.float32)
    (y,) = refnx.Interpreter("resblock", arithmetic=arithmetic).run(None, {"x": x})
    operands = map(softfloat.to_bits, (x, *load_model("resblock").graph.weights.values()))
    assert_same_bits(softfloat.to_bits(y), softfloat.resblock(*operands, arithmetic=arithmetic))
