"""A recorded plan gives the bits of its nodes, whatever values it was recorded on."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from onnx import helper, numpy_helper

import refnx
from refnx import RefnxError
from refnx.engines.arena import Buffer, assign_offsets
from refnx.engines.recorded.program import Program
from refnx.execution import plan
from refnx.execution.executor import Step
from refnx.graph.values import FORMAT_OF
from tests.refnx.operators import test_node_tests
from tests.refnx.operators.mutations import valid_cases
from tests.support.models import assert_identical, model_of, normal

make = helper.make_node


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(plan, "RUNS_BEFORE_RECORDING", 0)


def plainly(model, feeds, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "RUNS_BEFORE_RECORDING", 1 << 30)
        return refnx.Interpreter(model, **options).run(None, feeds)


def left_to_python(interpreter):
    (recording,) = interpreter._plan.recordings.values()
    return [part.node.op for part in recording.parts if isinstance(part, Step)]


def check(model, first, *later, **options):
    """Records on the first feeds, and returns the operators that stay in Python."""
    interpreter = refnx.Interpreter(model, **options)
    interpreter.run(None, first)
    results = [interpreter.run(None, feeds) for feeds in later]
    for got, feeds in zip(results, later, strict=True):
        for pair in zip(got, plainly(model, feeds, **options), strict=True):
            assert_identical(*pair)
    return left_to_python(interpreter)


@test_node_tests.pytestmark
def test_every_operator():
    recorded = set()
    for case in (case for cases in valid_cases().values() for case in cases[:3]):
        model, feeds = case.model_and_feeds()
        if not all(isinstance(x, np.ndarray) for x in (*feeds.values(), *case.run())):
            continue
        # Most integers are shapes, axes and indices, which models hold as weights.
        for port in [
            p for p in model.graph.input if feeds[p.name].dtype.name in ("int64", "int32")
        ]:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
        other = {n: np.flip(x).copy() if x.dtype in FORMAT_OF else x for n, x in feeds.items()}
        try:
            plainly(model, other)
        except RefnxError:
            other = feeds
        if not check(model, other, feeds):
            recorded.add(case.op)
    assert recorded >= {
        *("Conv", "ConvTranspose", "Gemm", "LSTM", "GRU", "AveragePool", "MaxPool", "Softmax"),
        *("LayerNormalization", "Attention", "Where", "Concat", "Pad", "Neg", "MatMulNBits"),
        *("DynamicQuantizeLinear", "MatMulInteger", "QLinearConv"),
    }


def chain(shape, axis):
    """Each node could share a pass with the one before, but for what it reads."""
    nodes = [
        make("Mul", ["x", "x"], ["a"]),
        make("Add", ["s", "s"], ["t"]),
        make("Softmax", ["a"], ["b"], axis=axis),
        make("Slice", ["b", "last", "far", "axis", "last"], ["c"]),
        make("Sub", ["c", "a"], ["d"]),
        make("ReduceMean", ["d", "axis"], ["e"]),
        make("Div", ["e", "t"], ["f"]),
        make("Less", ["f", "d"], ["g"]),
        make("Where", ["g", "b", "f"], ["h"]),
        make("Concat", ["h", "a"], ["i"], axis=axis),
        make("Transpose", ["i"], ["j"]),
        make("Tanh", ["j"], ["y"]),
    ]
    weights = {"last": np.array([-1]), "far": np.array([-99999]), "axis": np.array([axis])}
    feeds = [{"x": normal(*shape) * n, "s": np.array(n, "f4")} for n in (1, 2, 3)]
    return model_of(nodes, feeds[0], ["y", "d"], weights=weights), feeds


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7), (24, 13, 200), (2, 900, 9), (16, 2, 5000)])
def test_calls_that_share_a_pass(shape, axis, threads):
    model, feeds = chain(shape, axis)
    assert not check(model, *feeds, threads=threads)


def test_threads_may_share_a_recording():
    model, feeds = chain((24, 13, 200), 2)
    interpreter = refnx.Interpreter(model)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: interpreter.run(None, each)[0], feeds * 8))
    for got, each in zip(results, [plainly(model, each)[0] for each in feeds] * 8, strict=True):
        assert_identical(got, each)


def test_shapes_that_follow_from_values():
    nodes = [
        make("Greater", ["x", "zero"], ["kept"]),
        make("Compress", ["x", "kept"], ["some"]),
        make("Shape", ["some"], ["count"]),
        make("Gather", ["x", "where"], ["one"]),
        make("Expand", ["one", "count"], ["ones"]),
        make("Exp", ["ones"], ["y"]),
    ]
    feeds = [{"x": np.float32([1, n, 2, -n, n]), "where": np.array(n)} for n in (1, -1, 0, 2)]
    model = model_of(nodes, feeds[0], weights={"zero": np.array(0, "f4")})
    assert check(model, *feeds) == ["Compress", "Gather"]


def test_a_value_that_a_node_refuses():
    feeds = {"x": normal(3), "i": np.array([1])}
    interpreter = refnx.Interpreter(model_of([make("Gather", ["x", "i"], ["y"])], feeds))
    interpreter.run(None, feeds)
    with pytest.raises(RefnxError, match="index 3 is out of range"):
        interpreter.run(None, feeds | {"i": np.array([3])})


@pytest.mark.parametrize(("count", "finished"), [(1, True), (20, True), (300, False)])
def test_roundings_that_binary64_cannot_settle(count, finished, monkeypatch):
    # These squares are ties, and pow has no short cut for them while its exponents differ.
    x = np.float32(1 + np.arange(1, 2 * count, 2) * 2.0**-12)
    feeds = {"x": np.append(x, np.float32(1)), "n": np.float32([*[2] * count, 3])}
    nodes = [make("Pow", ["x", "n"], ["p"]), make("Neg", ["p"], ["y"])]
    outcomes, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *a: outcomes.append(run(*a)) or outcomes[-1])
    check(model_of(nodes, feeds), feeds | {"x": feeds["n"]}, feeds)
    assert outcomes == [True, finished]


def test_a_copy_with_more_axes_than_c_takes():
    feeds = {"x": normal(*[2] * 17)}
    nodes = [make("Transpose", ["x"], ["t"]), make("Flatten", ["t"], ["y"])]
    assert check(model_of(nodes, feeds), feeds, feeds) == ["Flatten"]


def test_buffers_that_live_at_once_never_overlap():
    rng = np.random.default_rng(0)
    spans = np.sort(rng.integers(0, 60, (300, 1)) + rng.integers(0, 12, (300, 2))).tolist()
    buffers = [Buffer(int(rng.integers(1, 999)), *span) for span in spans]
    total = assign_offsets(buffers)
    for call in range(72):
        live = sorted((b.offset, b.size) for b in buffers if b.first <= call <= b.last)
        assert all(start + size <= after for (start, size), (after, _) in pairwise(live))
    assert total < sum(buffer.size for buffer in buffers) / 4
