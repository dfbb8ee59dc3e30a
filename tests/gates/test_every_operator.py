"""Every operator has a bound, and a tape gives the same bounds as the whole engine."""

import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test.loader import load_model_tests

import refnx
from refnx.execution.plan import Plan
from refnx.frontends.sources import load_model
from refnx.graph.values import to_value
from refnx.judging.bounds.bounded import Bounded
from refnx.judging.bounds.comparison import compare
from refnx.judging.bounds.derive import derive
from refnx.judging.bounds.engine import BoundsEngine
from refnx.judging.bounds.sampled import Tape
from refnx.judging.kernel_model import KernelModel
from tests.refnx.operators.mutations import valid_cases
from tests.refnx.operators.test_node_tests import data_of
from tests.support.models import model_of

# The operators that have no finite bound on some finite result of their node tests, and why.
UNBOUNDED = {
    "MeanVarianceNormalization": "A flat input divides by 1e-9, less than its deviation may err.",
}


def plan_of(proto):
    model = load_model(proto)
    return Plan(model.graph, model.opsets)


def problems():
    """ONNX's node tests, and a case of each operator version that they lack."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = [case for case in load_model_tests(kind="node") if "expanded" not in case.name]
    for case in tests:
        yield case.name, case.model, data_of(case)[0]
    for case, *_ in valid_cases().values():
        model, feeds = case.model_and_feeds()
        yield str(case), model, feeds.values()


@pytest.mark.slow
def test_the_reference_is_within_finite_bounds_for_every_operator():
    checked, failed, unbounded = 0, [], set()
    for name, model, inputs in problems():
        try:
            plan = plan_of(model)
            names = [port.name for port in plan.graph.required_inputs()]
            feeds = dict(zip(names, map(np.asarray, inputs), strict=True))
            results = refnx.Interpreter(model).run(None, feeds)
        except refnx.RefnxError:
            continue
        if not all(isinstance(result, np.ndarray) for result in results):
            continue
        derived = derive(plan, feeds, KernelModel())
        for result, bounds in zip(results, derived.outputs, strict=True):
            if isinstance(bounds, Bounded):
                wrong = compare(result, bounds).failed
                if np.isinf(bounds.likely[np.isfinite(result.astype(float))]).any():
                    unbounded.update(node.op for node in plan.graph.nodes)
            else:
                wrong = result.tobytes() != bounds.tobytes()
            failed += [(name, wrong)] * bool(wrong and not derived.undecided)
        checked += 1
    assert failed == []
    assert checked > 1200
    assert unbounded == set(UNBOUNDED)


def test_a_sequential_scan_is_within_bounds():
    feeds = {"x": np.full(20_000, 0.1, "f4"), "axis": np.array(0)}
    plan = plan_of(model_of([helper.make_node("CumSum", ["x", "axis"], ["y"])], feeds))
    (bounds,) = derive(plan, feeds, KernelModel()).outputs
    assert not compare(np.cumsum(feeds["x"]), bounds).failed
    assert compare(np.cumsum(feeds["x"]) + 0.1, bounds).failed


def test_a_tape_gives_the_bounds_of_the_whole_engine():
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 6, 7, 5), "w": (4, 3, 3, 3), "b": (4,)}
    feeds = {name: rng.standard_normal(shape, "f4") for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["h"], group=2, pads=[1] * 4),
        helper.make_node("InstanceNormalization", ["h", "b", "b"], ["n"]),
        helper.make_node("Softmax", ["n"], ["y"], axis=2),
    ]
    plan, places = plan_of(model_of(nodes, feeds)), np.array([279, 0, 17, 17, 140])
    (whole,) = derive(plan, feeds, KernelModel()).outputs
    tape = Tape(BoundsEngine(KernelModel(), rescaled=True))
    with np.errstate(all="ignore"):
        (y,) = plan.run(tape, {name: to_value(tape, x) for name, x in feeds.items()}, ["y"])
        sampled = tape.bounds(y, places, np.inf)
    np.testing.assert_allclose(sampled.value, whole.value.flat[places], rtol=1e-12)
    np.testing.assert_allclose(sampled.worst, whole.worst.flat[places], rtol=1e-6)
    # The systematic share of a product comes from a sample of its outputs.
    np.testing.assert_allclose(sampled.likely, whole.likely.flat[places], rtol=0.2)
