"""Kernels of language models, honest and with planted faults, written in NumPy."""

import numpy as np
import pytest

import refnx
from tests.refnx.test_microsoft import node
from tests.support import language_nodes as nodes
from tests.support.language_nodes import LANGUAGE_NODES, ROTARY, cast, grouped, n_bits, r

TYPES = pytest.mark.parametrize("dtype", ["f4", "f2"])


def judged(op, inputs, attributes, *results):
    model, feeds = node(op, inputs, len(results), **attributes)
    outputs = {f"y{index}": y.astype(inputs[0].dtype) for index, y in enumerate(results)}
    (found,) = refnx.run_audit(model, inputs=feeds, outputs=outputs).nodes
    return found


def as_int8(a, block):
    blocks = a.astype(float).reshape(len(a), -1, block)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    return (np.floor(blocks / steps + 0.5) * steps).reshape(a.shape)


def swapped_pairs(x):
    return x.reshape(len(x), -1, 2)[..., ::-1].reshape(x.shape)


# Each changes the codes, the scales and the zero points.
MISREADINGS = [
    ("nibbles-swapped", lambda q, s, z: (swapped_pairs(q), s, z)),
    ("nibbles-swapped", lambda q, s, z: (q, s, swapped_pairs(z))),
    ("zero-point-ignored", lambda q, s, z: (q, s, 0 * z + 8)),
    ("zero-point-ignored", lambda q, s, z: (q, s, 0 * z)),
    ("zero-point-off-by-one", lambda q, s, z: (q, s, z + 1)),
    ("zero-point-off-by-one", lambda q, s, z: (q, s, z - 1)),
    ("wrong-scale", lambda q, s, z: (q, np.append(s.flat[1:], 0.01).reshape(s.shape), z)),
    ("wrong-scale", lambda q, s, z: (q, s[:, [0, *range(7)]], z)),
]


@pytest.mark.parametrize(("dtype", "rows", "int8"), [("f4", 1, False), ("f2", 6, True)])
@pytest.mark.parametrize(("cause", "misread"), MISREADINGS)
def test_misread_weights_are_named(cause, misread, dtype, rows, int8):
    inputs, attributes = n_bits(rows, 256, 160, zeros="packed", accuracy_level=4 * int8)
    inputs = cast(inputs, dtype)
    *parts, blocks = nodes.n_bits_parts(inputs, attributes)
    a = as_int8(inputs[0], 32) if int8 else inputs[0]
    y = nodes.n_bits_product(a, *misread(*parts), blocks)
    found = judged("MatMulNBits", inputs, attributes, y)
    assert (found.verdict, found.cause) == ("fault", cause)


@TYPES
@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize(
    ("level", "block", "gain", "expected"),
    [
        (4, 0, 1, ("ok", None)),
        *((4, block, 1, ("precision", "int8-activations")) for block in (32, 64, 128, 256)),
        (4, 32, 1.02, ("fault", None)),
    ],
)
def test_int8_activations(level, block, gain, expected, rows, dtype):
    inputs, attributes = n_bits(rows, 256, 400, accuracy_level=level)
    inputs = cast(inputs, dtype)
    a = as_int8(inputs[0], block) if block else inputs[0]
    y = gain * nodes.n_bits_product(a, *nodes.n_bits_parts(inputs, attributes))
    found = judged("MatMulNBits", inputs, attributes, y)
    assert (found.verdict, found.cause) == expected
    if found.cause:
        assert 3e-3 < found.figures["error"] < 1e-2


def test_int8_activations_are_no_excuse_unless_the_node_allows_them():
    inputs, attributes = n_bits(12, 256, 400)
    y = nodes.n_bits_product(as_int8(inputs[0], 32), *nodes.n_bits_parts(inputs, attributes))
    assert judged("MatMulNBits", inputs, attributes, y).verdict == "fault"


@TYPES
@pytest.mark.parametrize(
    ("cause", "changes", "bug"),
    [
        (None, {}, {}),
        ("rotary-layout", {"rotary_interleaved": 1}, {}),
        ("position-offset", {}, {"start": 0}),
        ("wrong-kv-head", {}, {"heads": (0, 1, 0, 1)}),
        ("wrong-kv-head", {}, {"heads": (0, 0, 0, 0)}),
        ("window-size", {"local_window_size": 7}, {}),
    ],
)
@pytest.mark.parametrize("tokens", [1, 5])
def test_grouped_attention(tokens, cause, changes, bug, dtype):
    inputs, attributes = grouped(tokens, 9, local_window_size=6, **ROTARY)
    inputs = cast(inputs, dtype)
    results = nodes.grouped_attention(inputs, attributes | changes, **bug)
    found = judged("GroupQueryAttention", inputs, attributes, *results)
    assert (found.verdict, found.cause) == ("fault" if cause else "ok", cause)


@TYPES
@pytest.mark.parametrize(
    ("cause", "start", "interleaved"),
    [(None, 7, False), ("rotary-layout", 7, True), ("position-offset", 0, False)],
)
def test_rotary_embedding(cause, start, interleaved, dtype):
    inputs = cast([r(1, 2, 5, 16), 7 + np.arange(5)[None], *nodes.tables(20, 8)], dtype)
    y = nodes.rotated(inputs[0], *inputs[2:], start + np.arange(5), interleaved)
    found = judged("RotaryEmbedding", inputs, {}, y)
    assert (found.verdict, found.cause) == ("fault" if cause else "ok", cause)


@pytest.mark.parametrize(("row", "verdict"), [(4, "fault"), (5, "ok")])
def test_a_shared_buffer_may_hold_anything_after_its_last_token(row, verdict):
    inputs, attributes = grouped(2, 3, 8)
    short = [*inputs[:3], *(x[:, :, :3] for x in inputs[3:5])]
    y, *cache = nodes.grouped_attention(short, attributes)
    keys, values = (np.concatenate([x, r(1, 2, 3, 16)], 2) for x in cache)
    keys[:, :, row] = np.nan
    assert judged("GroupQueryAttention", inputs, attributes, y, keys, values).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize(("op", "count", "inputs", "attributes"), LANGUAGE_NODES)
def test_onnx_runtime_passes_and_a_gain_does_not(op, count, inputs, attributes):
    model, feeds = node(op, inputs, count, **attributes)
    assert refnx.run_audit(model, inputs=feeds, on="cpu").verdict == "ok"
    y = refnx.Interpreter(model).run(["y0"], feeds)[0] * np.float32(1.001)
    assert refnx.run_audit(model, inputs=feeds, outputs={"y0": y}).verdict == "fault"


@pytest.mark.slow
def test_onnx_runtime_ignores_packed_zero_points_beside_g_idx():
    inputs, attributes = n_bits(3, 64, 50, zeros="packed", groups=True)
    model, feeds = node("MatMulNBits", inputs, **attributes)
    steps, scales, zeros, blocks = nodes.n_bits_parts(inputs, attributes)
    y = (
        pytest.importorskip("onnxruntime")
        .InferenceSession(model.SerializeToString())
        .run(None, feeds)
    )
    ignored = np.allclose(
        y[0], nodes.n_bits_product(inputs[0], steps, scales, 0 * zeros + 8, blocks), atol=1e-5
    )
    (found,) = refnx.run_audit(model, inputs=feeds, on="cpu").nodes
    assert (found.verdict, found.cause) == (
        ("fault", "zero-point-ignored") if ignored else ("ok", None)
    )
