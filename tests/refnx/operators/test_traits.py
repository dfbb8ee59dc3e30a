"""The traits that an operator declares are true of what it does."""

from dataclasses import replace

import numpy as np
import pytest

from refnx import RefnxError
from refnx.engines.native import NativeEngine
from refnx.graph.values import FORMAT_OF, to_array, to_value
from refnx.operators.registry import Context, Scope, traits_of
from refnx.operators.traits import Trait
from tests.refnx.operators import test_node_tests
from tests.refnx.operators.mutations import valid_cases
from tests.refnx.operators.test_node_tests import tensors
from tests.support.models import assert_identical

pytestmark = test_node_tests.pytestmark


def traits(case):
    return traits_of(case.node, {case.domain: case.opset})


def tensor_cases(most=None):
    """At most so many for each version of an operator."""
    for cases in valid_cases().values():
        yield from (c for c in cases[:most] if not any(isinstance(x, list) for x in c.inputs))


def cases_with(trait):
    found = [case for case in tensor_cases() if trait in traits(case)]
    assert found
    return found


def with_inputs(case, change):
    return replace(case, inputs=[None if x is None else np.asarray(change(x)) for x in case.inputs])


def with_element(case, index, value):
    """With a new first element in one input."""
    inputs = list(case.inputs)
    inputs[index] = inputs[index].copy()
    inputs[index].flat[0] = value
    return replace(case, inputs=inputs)


def noise(x):
    floats = x.dtype in FORMAT_OF
    return np.random.default_rng(0).standard_normal(x.shape).astype(x.dtype) if floats else x


def bits(x):
    return x.view(f"u{x.itemsize}")


def test_elementwise():
    for case in cases_with(Trait.ELEMENTWISE):
        (y,), x = case.run(), case.inputs[0]
        assert y.shape == np.broadcast_shapes(*(x.shape for x in case.inputs if x is not None))
        # Each element is computed alike, wherever it stands, and from no neighbour.
        assert_identical(with_inputs(case, np.flip).run()[0], np.asarray(np.flip(y)))
        if x.size:
            others = np.broadcast_to(np.arange(x.size).reshape(x.shape) > 0, y.shape)
            assert_identical(with_element(case, 0, x.flat[-1]).run()[0][others], y[others])


def test_moves_data():
    for case in cases_with(Trait.MOVES_DATA):
        case = with_inputs(case, noise)
        y = case.run()[0]
        sources = [bits(x).ravel() for x in case.inputs if x is not None and x.dtype == y.dtype]
        # Padding and masking also write zeros.
        assert np.isin(bits(y), np.concatenate([*sources, bits(np.zeros(1, y.dtype))])).all(), case


def test_view():
    engine = NativeEngine()
    for case in cases_with(Trait.VIEW):
        values = [None if x is None else to_value(engine, x) for x in case.inputs]
        for y in map(to_array, case.operator(Context(engine, case.node, Scope()), values)):
            assert not y.size or np.shares_memory(y, case.inputs[0]), case


def test_reads_shape():
    for case in cases_with(Trait.READS_SHAPE):
        assert_identical(with_inputs(case, noise).run()[0], case.run()[0])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_propagates_nan(value):
    for case in cases_with(Trait.PROPAGATES_NAN):
        for index, x in enumerate(case.inputs):
            if x is not None and x.size and x.dtype in FORMAT_OF:
                try:
                    y = with_element(case, index, value).run()[0]
                except RefnxError:
                    continue
                assert y.dtype not in FORMAT_OF or not np.isfinite(y).all(), case


def test_the_seed_matters_only_to_random_operators():
    declared, seen = set(), set()
    for case in (*tensor_cases(2), *cases_with(Trait.RANDOM)):
        first, second = ([y.tobytes() for y in tensors(case.run(seed=seed))] for seed in (0, 1))
        if Trait.RANDOM in traits(case):
            declared.add(case.op)
        if first != second:
            assert Trait.RANDOM in traits(case), case
            seen.add(case.op)
    assert seen == declared


def test_just_products_and_transforms_multiply_matrices(monkeypatch):
    seen, cases = set(), list(tensor_cases(4))
    for name in ("matmul", "integer_matmul", "block_matmul"):

        def watched(*arguments, method=getattr(NativeEngine, name)):  # noqa: B008
            seen.add(case.op)
            return method(*arguments)

        monkeypatch.setattr(NativeEngine, name, watched)
    declared, spectral = set(), {case.op for case in cases_with(Trait.SPECTRAL)}
    for case in cases:
        case.run()
        if Trait.PRODUCT in traits(case):
            declared.add(case.op)
    assert seen - spectral == declared
