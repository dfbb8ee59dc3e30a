"""The quantised com.microsoft operators, against binary64 formulas and ONNX Runtime's kernels."""

import numpy as np
import pytest

from refnx import Interpreter, RefnxError
from tests.refnx.test_microsoft import i32, node, run
from tests.support.models import assert_identical

RANDOM = np.random.default_rng(0)


def steps(*shape, dtype="u1", most=255):
    low = np.iinfo(dtype).min * most // 255
    return RANDOM.integers(low, low + most + 1, shape).astype(dtype)


def weights(*shape):
    """Of 7 bits, whose pairs of products cannot saturate on a CPU without VNNI."""
    return steps(*shape, dtype="i1", most=127)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.005, 0.01, shape), np.float32)


def grid(scale, zero, dtype="u1"):
    return [np.array(scale, np.float32), np.array(zero, dtype)]


X, Y, IMAGE = steps(2, 9, 16), steps(9, 1), steps(2, 3, 7, 6)
SIGNED, SIGNED_IN = steps(2, 9, 16, dtype="i1"), grid(0.0313, -5, "i1")
IN, OTHER, OUT = grid(0.0313, 120), grid(0.0171, 7), grid(0.0407, 99)
SHARE, NO_ZERO = grid(1 / 256, 0), np.array(0, "i1")
GEMM = [X[0], *IN, weights(5, 16), scales(5), np.zeros(5, "i1"), 99 * steps(5).astype("i4")]
TABLES = [steps(5, 8), steps(4, 8), steps(2, 8), steps(8), steps(8)]
IDS = [i32([4, 0, 2], [1, 1, 4]), i32([0, 0, 1], [0, 1, 1])]
PADDING, POOL = i32([1, 1, 0], [1, 0, 0]), {"kernel_shape": [3, 2], "strides": [2, 2]}


def lstm_inputs(directions, *per_gate):
    w, r = weights(directions, 6, 16), weights(directions, 4, 16)
    state = [floats(directions, 32), None, floats(directions, 1, 4), floats(directions, 1, 4), None]
    shape = (directions, *per_gate)
    grids = [x for _ in "wr" for x in (scales(*shape), np.zeros(shape, "i1"))]
    return [floats(5, 1, 6), w, r, *state, *grids]


# fmt: off
QUANTISED = [
    ("QuantizeLinear", [floats(4, 9), *grid(1e-4, 30000, "u2")], 1, {}),
    ("DequantizeLinear", [X[0], scales(9), steps(9)], 1, {"axis": 0}),
    ("QLinearAdd", [X, *IN, Y, *OTHER, *OUT], 1, {}),
    ("QLinearAdd", [X, *IN, Y, *OTHER, OUT[0]], 1, {}),
    ("QLinearAdd", [SIGNED, *SIGNED_IN, SIGNED[1], *SIGNED_IN, *grid(0.0471, 9, "i1")], 1, {}),
    ("QLinearMul", [X, *IN, Y, *OTHER, *OUT], 1, {}),
    ("QLinearSigmoid", [X, *IN, *SHARE], 1, {}),
    ("QLinearLeakyRelu", [X, *IN, *OUT], 1, {"alpha": 0.3}),
    ("QLinearSoftmax", [X, *IN, *SHARE], 1, {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [X, *IN, *SHARE], 1, {"opset": 11, "axis": 1}),
    ("QLinearSoftmax", [X, *IN, *SHARE], 1, {"opset": 11}),
    ("QLinearWhere", [X > 99, X, *IN, Y, *OTHER, *OUT], 1, {}),
    ("QLinearConcat", [*OUT, X[0], *IN, Y, *OTHER], 1, {"axis": -1}),
    ("QLinearGlobalAveragePool", [IMAGE, *IN, *OTHER], 1, {}),
    ("QLinearGlobalAveragePool", [IMAGE, *IN, *OTHER], 1, {"channels_last": 1}),
    ("QLinearAveragePool", [IMAGE, *IN, *OUT], 1, POOL | {"pads": [1, 1, 1, 0]}),
    ("QLinearAveragePool", [IMAGE, *IN, *OUT], 1, POOL | {"pads": [1] * 4, "count_include_pad": 1}),
    ("QLinearAveragePool", [IMAGE, *IN, *OUT], 1, POOL | {"channels_last": 1, "ceil_mode": 1}),
    ("NhwcMaxPool", [IMAGE], 1, POOL),
    ("QGemm", [*GEMM, *OUT], 1, {"transB": 1, "alpha": 0.7}),
    ("QGemm", [X[0].T, *GEMM[1:]], 1, {"transA": 1, "transB": 1}),
    ("MatMulIntegerToFloat", [X, weights(16, 5), IN[0], scales(5), IN[1], None, floats(5)], 1, {}),
    ("DynamicQuantizeMatMul", [floats(2, 9, 16), weights(16, 5), scales(), NO_ZERO], 1, {}),
    ("QLinearConv", [IMAGE, *IN, weights(4, 6, 2, 2), scales(), NO_ZERO, *OUT], 1,
     {"channels_last": 1}),
    ("QAttention", [steps(2, 3, 8), weights(8, 24), floats(24), IN[0], scales(24), PADDING, IN[1]],
     1, {"num_heads": 2}),
    ("QEmbedLayerNormalization", [*IDS, *TABLES, PADDING, *(scales() for _ in TABLES),
                                  *(steps() for _ in TABLES)], 2, {}),
    ("DynamicQuantizeLSTM", lstm_inputs(1), 3, {"hidden_size": 4}),
    ("DynamicQuantizeLSTM", lstm_inputs(2, 16), 3,
     {"hidden_size": 4, "direction": "bidirectional"}),
]
# fmt: on
NAMES = [f"{case[0]}-{index}" for index, case in enumerate(QUANTISED)]


@pytest.mark.slow
@pytest.mark.parametrize(("op", "inputs", "count", "attributes"), QUANTISED, ids=NAMES)
def test_against_onnx_runtime(op, inputs, count, attributes):
    import onnxruntime

    model, feeds = node(op, inputs, count, **attributes)
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for actual, expected in zip(run(op, *inputs, count=count, **attributes), theirs, strict=True):
        assert len(np.unique(expected)) > 1
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, strict=True)
        else:
            assert_identical(actual, expected)


def real(x, scale, zero):
    return (x.astype(float) - zero) * scale


def on_grid(y, scale, zero):
    return np.clip(np.rint(y / scale) + zero, 0, 255).astype("u1")


def test_against_formulas():
    x, y, image = real(X, *IN), real(Y, *OTHER), real(IMAGE, *IN)
    product = (x[0] @ GEMM[3].T + GEMM[6] * IN[0]) * GEMM[4]
    for op, inputs, attributes, expected in [
        ("QLinearAdd", [X, *IN, Y, *OTHER], {}, x + y),
        ("QLinearMul", [X, *IN, Y, *OTHER], {}, x * y),
        ("QLinearSigmoid", [X, *IN], {}, 1 / (1 + np.exp(-x))),
        ("QLinearLeakyRelu", [X, *IN], {"alpha": 0.3}, np.maximum(x, 0.3 * x)),
        ("QLinearSoftmax", [X, *IN], {"opset": 13}, np.exp(x) / np.exp(x).sum(2, keepdims=True)),
        ("QLinearWhere", [X > 99, X, *IN, Y, *OTHER], {}, np.where(X > 99, x, y)),
        ("QLinearGlobalAveragePool", [IMAGE, *IN], {}, image.mean((2, 3), keepdims=True)),
        ("QGemm", GEMM, {"transB": 1, "alpha": 0.5}, product / 2),
    ]:
        assert_identical(run(op, *inputs, *OUT, **attributes)[0], on_grid(expected, *OUT))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("QLinearAdd", [X, *IN, SIGNED, IN[0], None, *OUT], {}, "types differ: uint8 and int8"),
        ("QLinearAdd", [X, scales(16), IN[1], X, *IN, *OUT], {}, "expected one scale"),
        ("QLinearConcat", [*OUT, X, *IN, X], {"axis": 0}, "needs a scale and a zero point"),
        ("QGemm", [*GEMM, OUT[0]], {"transB": 1}, "y_scale and y_zero_point go together"),
    ],
)
def test_refusals(op, inputs, attributes, cause):
    model, feeds = node(op, inputs, **attributes)
    with pytest.raises(RefnxError, match=cause):
        Interpreter(model).run(None, feeds)
