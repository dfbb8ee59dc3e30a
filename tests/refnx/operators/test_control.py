"""Subgraphs, local functions and random operators."""

import hashlib

import numpy as np
import pytest
from onnx import parser

from refnx import Interpreter, RefnxError, write_golden
from tests.support.models import assert_identical, f32, run_node, run_on_both


def parsed(text):
    return parser.parse_model('<ir_version: 10, opset_import: ["": 21, "my": 1]>' + text)


def function(text, opset=21):
    return f'<domain: "my", opset_import: ["": {opset}, "my": 1]>' + text


def test_a_branch_reads_values_and_weights_from_two_levels_up():
    model = parsed("""g (bool c, float[1] x) => (y) <float[1] w = {10}> {
        h = Neg(x)
        y = If(c) <then_branch = a () => (t) {
            t = If(c) <then_branch = b () => (u) { u = Mul(h, w) }, else_branch = d () => (x) {}>
        }, else_branch = e () => (w) {}>
    }""")
    assert run_on_both(model, {"c": np.array(True), "x": f32(2)}) == [-20]
    assert run_on_both(model, {"c": np.array(False), "x": f32(2)}) == [10]


DOUBLING = """g (int64 n, bool c, float[1] x) => (y, all) <float[1] top = {20}> {
    y, all = Loop(n, c, x) <body = b (i, go, v) => (more, next, float[1] seen) {
        next = Add(v, v)
        more = Less(next, top)
        seen = Identity(v)
    }>
}"""


@pytest.mark.parametrize(
    ("trips", "going", "seen"), [(2, True, [3, 6]), (2**62, True, [3, 6, 12]), (5, False, [])]
)
def test_a_loop_ends_by_count_or_condition(trips, going, seen):
    feeds = {"n": np.array(trips), "c": np.array(going), "x": f32(3)}
    y, every = run_on_both(parsed(DOUBLING), feeds)
    assert y == 3 * 2 ** len(seen)
    assert_identical(every, f32(*seen)[:, None])


def test_scan_with_axes_and_directions():
    model = parsed("""g (float[2] s, float[2, 3] x) => (last, y) {
        last, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (t, v) => (u, o) { u = Add(t, v) o = Identity(u) }>
    }""")
    _, y = run_on_both(model, {"s": f32(0, 0), "x": f32([1, 2, 3], [4, 5, 6])})
    assert y.tolist() == [[6, 5, 3], [15, 11, 6]]


def test_functions_nest_and_take_attributes_defaults_and_absent_inputs():
    model = parsed(
        """g (float[2] x) => (y, z) {
            t = my.Leak<slope = 0.5>(x)
            y, z = my.Twice(t)
        }"""
        + function(
            """Leak <slope: float = 0.25> (x, top) => (y) {
            t = LeakyRelu<alpha: float = @slope>(x)
            y = Clip(t, , top)
        }"""
        )
        + function("Twice (a) => (b, a) { t = my.Leak(a) b = my.Leak(t) }")
    )
    y, z = run_on_both(model, {"x": f32(-32, 3)})
    assert (y.tolist(), z.tolist()) == ([-1, 3], [-16, 3])
    assert Interpreter(model).run(["y/t"], {"x": f32(-32, 3)})[0].tolist() == [-4, 3]


def test_a_function_s_subgraph_does_not_capture_the_caller_s_names():
    model = parsed(
        "g (bool c, float[1] t) => (y) { y = my.F(c, t) }"
        + function("""F (c, x) => (y) { y = If(c) <
            then_branch = a () => (u) { t = Add(x, x) u = Sub(t, x) },
            else_branch = b () => (v) { v = Neg(x) }> }""")
    )
    assert run_on_both(model, {"c": np.array(True), "t": f32(5)}) == [5]


def test_a_function_with_other_rules_than_its_model_is_refused():
    body = function("F (x) => (y) { y = Softmax(x) }", opset=11)
    with pytest.raises(RefnxError, match="differs between its opset 11 and the model's 21"):
        Interpreter(parsed("g (float[1] x) => (y) { y = my.F(x) }" + body))


def test_a_sequence_is_not_a_tensor(tmp_path):
    model = parsed("g (float[1] x) => (y) { s = SequenceConstruct(x) y = Neg(s) }")
    with pytest.raises(RefnxError, match=r"\(Neg\): input 0 \(x\) cannot be a sequence"):
        Interpreter(model).run(None, {"x": f32(1)})
    model = parsed("g (float[1] x) => (seq(float[1]) s) { s = SequenceConstruct(x) }")
    with pytest.raises(RefnxError, match="'s' is not a tensor"):
        write_golden(model, tmp_path)


NOISE = "g () => (y, z) { y = RandomNormal<shape = [4]>() z = RandomNormal<shape = [4]>() }"


def test_draws_follow_the_seed_and_the_name():
    y, z = run_on_both(parsed(NOISE), {}, seed=1)
    assert_identical(y, run_on_both(parsed(NOISE), {}, seed=1)[0])
    assert len({*y, *z, *run_on_both(parsed(NOISE), {}, seed=2)[0]}) == 12


def test_a_draw_is_as_documented():
    mask, key = 2**64 - 1, int.from_bytes(hashlib.sha256(b"7:y").digest()[:8], "little")
    z = key + 0x9E3779B97F4A7C15 & mask
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
    z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
    u, v = (((z ^ z >> 31) >> shift & 0xFFFFFF) / 2**24 for shift in (40, 16))
    uniform = parsed("g () => (y) { y = RandomUniform<shape = [1]>() }")
    assert run_on_both(uniform, {}, seed=7) == [u]
    normal = np.sqrt(-2 * np.log(u + 2**-24)) * np.cos(2 * np.pi * v)
    assert run_on_both(parsed(NOISE), {}, seed=7)[0][0] == pytest.approx(normal, abs=2e-6)


def test_a_draw_may_be_supplied():
    interpreter = Interpreter(parsed(NOISE))
    assert interpreter.run(["y"], {"y": f32(1, 2, 3, 4)})[0].tolist() == [1, 2, 3, 4]
    with pytest.raises(RefnxError, match=r"gives float32 \[4\], but float32 \[1\] was supplied"):
        interpreter.run(None, {"y": f32(1)})


def test_each_iteration_of_each_loop_draws_anew():
    model = parsed("""g () => (y, z) <int64 n = {3}> {
        z = Loop(n, ) <body = a (i, c) => (c, u) { u = RandomUniform<shape = [2]>() }>
        y = Loop(n, ) <body = b (i, c) => (c, u) { u = RandomUniform<shape = [2]>() }>
    }""")
    assert np.unique(run_on_both(model, {})).size == 12


def test_distributions():
    like = np.zeros(10_000, np.float32)
    normal = run_node("RandomNormalLike", like, mean=3.0, scale=2.0)
    assert [normal.mean(), normal.std(), (normal < 1).mean()] == pytest.approx([3, 2, 0.159], 0.06)
    uniform = run_node("RandomUniformLike", like, low=-1.0, high=3.0)
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.06)
    assert run_node("Bernoulli", like + 0.2).mean() == pytest.approx(0.2, abs=0.02)
    assert (run_node("Dropout", like + 1, f32(0.2), True) == 0).mean() == pytest.approx(0.2, 0.1)
    classes = run_node("Multinomial", f32([0, -np.inf, np.log(3)]), sample_size=like.size)
    assert np.bincount(classes[0]) / like.size == pytest.approx([0.25, 0, 0.75], 0.06)
