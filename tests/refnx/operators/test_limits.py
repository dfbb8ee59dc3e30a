"""A runaway model is refused before it takes memory or time."""

import sys
import tracemalloc

import numpy as np
import pytest

from refnx import Interpreter, RefnxError
from tests.refnx.operators.test_control import function, parsed
from tests.refnx.test_interpreter import chain
from tests.support.models import f32, model_of, run_node

# Under the limit that the tests set, but with a square far above it.
N = 3000
IMAGE, COLUMN = np.ones((1, 1, 2, 2), "f4"), np.ones((N, 1), "f4")
STRIP, ZEROS = COLUMN[None, None], np.zeros(N, "i8")

HUGE = [
    ("ConstantOfShape", [[N, N]], {}),
    ("Expand", [f32(1), [2**20, 2**20]], {}),
    ("Add", [COLUMN, COLUMN.T], {}),
    ("Max", [COLUMN, COLUMN.T], {}),
    ("Less", [ZEROS, ZEROS[:, None]], {}),
    ("Mod", [ZEROS + 1, ZEROS[:, None] + 1], {}),
    ("BitwiseOr", [ZEROS, ZEROS[:, None]], {}),
    ("Where", [COLUMN > 0, COLUMN.T, f32(0)], {}),
    ("MatMul", [COLUMN, COLUMN.T], {}),
    ("MatMul", [np.ones((N, 0), "f4"), np.ones((0, N), "f4")], {}),
    ("Gemm", [COLUMN, COLUMN], {"transB": 1}),
    ("Einsum", [COLUMN, COLUMN], {"equation": "ik,jk"}),
    ("Gather", [COLUMN.T, ZEROS], {}),
    ("GatherND", [COLUMN.T, ZEROS[:, None]], {}),
    ("Concat", [COLUMN] * 400, {"axis": 0}),
    ("Tile", [f32([1]), [N, N]], {}),
    ("Range", [0, N * N, 1], {}),
    ("OneHot", [ZEROS, N, f32(0, 1)], {}),
    ("Pad", [f32([1]), [N] * 4], {}),
    ("Pad", [f32([1]), [N] * 4], {"mode": "edge"}),
    ("Resize", [IMAGE, None, f32(1, 1, N, N)], {}),
    ("Resize", [IMAGE, None, None, [1, 1, N, N]], {"mode": "cubic"}),
    ("Conv", [IMAGE, IMAGE], {"pads": [N] * 4, "strides": [N, N]}),
    ("Conv", [STRIP, COLUMN[..., None, None]], {}),
    ("ConvInteger", [IMAGE.astype("u1")] * 2, {"pads": [N] * 4}),
    ("ConvInteger", [STRIP.astype("u1"), COLUMN[..., None, None].astype("u1")], {}),
    ("ConvInteger", [STRIP.astype("u1"), STRIP[:, :, : N // 2].astype("u1")], {}),
    ("MatMulInteger", [COLUMN.astype("u1"), COLUMN.T.astype("u1")], {}),
    ("ConvTranspose", [IMAGE, IMAGE], {"strides": [N, N]}),
    ("ConvTranspose", [STRIP, STRIP], {}),
    ("MaxPool", [IMAGE], {"kernel_shape": [100, 100], "pads": [99] * 4}),
    ("AveragePool", [IMAGE], {"kernel_shape": [N, N], "auto_pad": "SAME_UPPER"}),
    ("MaxUnpool", [IMAGE, IMAGE.astype("i8")], {"kernel_shape": [N, N]}),
    ("Col2Im", [IMAGE[0], [N, N], [1, 1]], {}),
    ("LRN", [COLUMN.T], {"size": N}),
    ("Attention", [STRIP] * 3, {"is_causal": 1}),
    ("DFT", [COLUMN], {}),
    ("HannWindow", [N * N], {}),
    ("AffineGrid", [np.ones((1, 2, 3), "f4"), [1, 1, N, N]], {}),
    ("RoiAlign", [IMAGE, f32([0, 0, N, N]), [0]], {}),
    ("RandomNormal", [], {"shape": [N, N]}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), HUGE, ids=[case[0] for case in HUGE])
def test_a_huge_tensor_is_refused_before_it_is_made(op, inputs, attributes, monkeypatch):
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "1000000")
    run_node("Neg", f32(1))
    tracemalloc.start()
    try:
        with pytest.raises(RefnxError, match=rf"\({op}\): .* set REFNX_MAX_ELEMENTS"):
            run_node(op, *inputs, **attributes)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_the_default_limit_refuses_a_terabyte():
    with pytest.raises(RefnxError, match="1,099,511,627,776 elements"):
        run_node("Expand", f32(1), [2**20, 2**20])


def test_what_is_already_held_may_be_moved(monkeypatch):
    monkeypatch.setenv("REFNX_MAX_ELEMENTS", "10")
    assert run_node("Transpose", COLUMN).shape == (1, N)


def test_a_counted_loop_is_refused_before_it_starts():
    model = parsed("""g (float[1] x) => (y) <int64 n = {1000000000}, bool c = {1}> {
        y = Loop(n, c, x) <body = b (i, go, v) => (on, w) { on = Identity(go) w = Neg(v) }>
    }""")
    with pytest.raises(RefnxError, match="1,000,000,000 loop iterations"):
        Interpreter(model).run(None, {"x": f32(1)})


def test_nested_loops_share_one_limit(monkeypatch):
    interpreter = Interpreter(
        parsed("""g (float[1] x) => (y) <int64 n = {5}> {
            y = Loop(n, , x) <body = a (i, c, v) => (c, w) {
                w = Loop(n, , v) <body = b (j, d, t) => (d, u) { u = Add(t, x) }>
            }>
        }""")
    )
    monkeypatch.setenv("REFNX_MAX_ITERATIONS", "30")
    assert interpreter.run(None, {"x": f32(1)}) == [26]
    monkeypatch.setenv("REFNX_MAX_ITERATIONS", "29")
    with pytest.raises(RefnxError, match="30 loop iterations exceed the limit of 29"):
        interpreter.run(None, {"x": f32(1)})


def test_depth(monkeypatch):
    body = "y0 = Neg(x)"
    for level in range(5):
        branches = f"then_branch = a () => (y{level}) {{ {body} }}, else_branch = b () => (x) {{}}"
        body = f"y{level + 1} = If(c) <{branches}>"
    model = parsed(f"g (float[1] x) => (y5) <bool c = {{1}}> {{ {body} }}")
    assert Interpreter(model).run(None, {"x": f32(1)}) == [-1]
    monkeypatch.setenv("REFNX_MAX_DEPTH", "4")
    with pytest.raises(RefnxError, match="5 levels of subgraphs"):
        Interpreter(model)


def test_functions_that_recur_or_multiply():
    main = "g (float[1] x) => (y) { y = my.F0(x) }"
    with pytest.raises(RefnxError, match="levels of subgraphs and functions"):
        Interpreter(parsed(main + function("F0 (x) => (y) { y = my.F0(x) }")))
    thrice = "F{0} (x) => (y) {{ a = my.F{1}(x) b = my.F{1}(a) y = my.F{1}(b) }}"
    functions = [function(thrice.format(level, level + 1)) for level in range(20)]
    with pytest.raises(RefnxError, match="nodes after expanding functions"):
        Interpreter(parsed(main + "".join(functions)))


def test_ten_times_the_nodes_take_ten_times_the_calls():
    def calls(length):
        model, events = model_of(chain(length), {"x": f32(1)}), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            Interpreter(model).run(None, {"x": f32(1)})
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(1000) < 10.5 * calls(100)
