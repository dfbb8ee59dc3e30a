"""What a plan keeps between runs never shows in a result."""

import tracemalloc

import numpy as np

from refnx import Interpreter
from refnx.engines import make_engine
from refnx.execution.executor import Step
from refnx.execution.plan import Plan
from refnx.frontends.sources import load_model
from refnx.graph.values import to_array, to_value
from tests.refnx.operators.test_control import parsed
from tests.support.models import f32

SCALED = """g (float[n] x, float w) => (y) <float w = {3}> {
    two = Constant<value_float = 2.0>()
    six = Mul(two, w)
    shape = Shape(x)
    n = Cast<to = 1>(shape)
    factor = Mul(six, n)
    y = Mul(x, factor)
}"""


def test_a_second_run_visits_only_what_depends_on_values(monkeypatch):
    run, visited, original = Interpreter(parsed(SCALED)).run, [], Step.run
    run(None, {"x": f32(1, 2)})
    monkeypatch.setattr(Step, "run", lambda s, *a: visited.append(s.node) or original(s, *a))
    assert run(["y", "factor", "two"], {"x": f32(3, 4)})[0].tolist() == [36, 48]
    assert [node.outputs for node in visited] == [("shape",), ("y",)]


def test_new_shapes_replaced_weights_and_rewritten_arrays_are_noticed():
    run, x, w = Interpreter(parsed(SCALED)).run, f32(1), np.array(5, np.float32)
    assert run(None, {"x": x})[0].tolist() == [6]
    assert run(None, {"x": f32(1, 1)})[0].tolist() == [12, 12]
    assert run(None, {"x": x, "w": w})[0].tolist() == [10]
    x[...], w[...] = 2, 7
    assert run(None, {"x": x, "w": w})[0].tolist() == [28]
    run(["factor"], {"x": x})[0][...] = 0
    assert run(None, {"x": x})[0].tolist() == [12]


def test_each_engine_gets_its_own_values_and_a_trace_has_every_node():
    model = load_model(parsed(SCALED))
    plan = Plan(model.graph, model.opsets)
    for name in ("native", "soft", "native"):
        engine = make_engine(name, "exact", 1)
        feeds = {"x": to_value(engine, f32(1))}
        (factor,) = plan.run(engine, feeds, ["factor"])
        assert factor.engine is engine
        assert to_array(factor).tolist() == [6]
        assert tuple(x.step.node for x in plan.execute(engine, {"x": f32(1)})) == model.graph.nodes


def test_neither_a_large_tensor_nor_a_view_of_one_is_held():
    model = parsed("""g (float[1] x) => (y) <int64 a = {0}, int64 b = {500000}, int64 c = {1},
                                             int64[1] start = {0}> {
        long = Range(a, b, c)
        end = Shape(x)
        view = Slice(long, start, end)
        y = Identity(view)
    }""")
    run = Interpreter(model).run
    tracemalloc.start()
    assert run(None, {"x": f32(1)}) == [0]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 500_000


def test_a_shape_that_depends_on_values_may_change_in_the_middle_of_a_run():
    model = parsed("""g (float[3] x) => (y, early) {
        shape = Shape(x)
        early = Neg(shape)
        found = NonZero(x)
        count = Size(found)
        y = Mul(early, count)
    }""")
    run = Interpreter(model).run
    for count in (1, 1, 3, 3, 0, 1):
        y, early = run(None, {"x": (np.arange(3) < count).astype(np.float32)})
        assert (y.tolist(), early.tolist()) == ([-3 * count], [-3])
