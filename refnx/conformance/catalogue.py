"""The cases of every float operator. Sizes are odd or just past a tile, so that tails are run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .cases import NARROW, OWN_TYPE, Case, Floats, Integers, Operand

MICROSOFT = "com.microsoft."
Options = dict[str, Any]


def normal(*shape: int, **options: Any) -> Floats:
    return Floats(shape, **options)


def weight(*shape: int, **options: Any) -> Floats:
    return Floats(shape, weight=True, **options)


def constant(value: float, **options: Any) -> Floats:
    return weight(within=(value, value), **options)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def each(
    operators: str, *operands: Operand, form: str = "", values: str = "", **options: Any
) -> Iterator[Case]:
    """`outputs`, `opset` and `types` are the case's. Other options are the node's attributes."""
    own = {key: options.pop(key) for key in ("outputs", "opset", "types") if key in options}
    for name in operators.split():
        yield Case(name.replace("ms.", MICROSOFT), operands, options, form, values.split(), **own)


SHAPE = (33, 68)
X, ROW, ODD = normal(*SHAPE, scale=2), weight(68), normal(3, 11, 67, scale=2)
POSITIVE, NEAR_ONE = normal(*SHAPE, within=(0.1, 8)), normal(*SHAPE, within=(0.8, 1.25))
IMAGE, SMALL_IMAGE = normal(2, 32, 13, 15), normal(2, 4, 12, 10)
TOKENS, GAMMA, BETA = normal(2, 9, 384), weight(384, within=(0.5, 1.5)), weight(384)
CHANNELS = weight(32, within=(0.5, 1.5)), weight(32)


def functions() -> Iterator[Case]:
    yield from each(
        "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Identity IsInf IsNaN Neg Reciprocal Round Sign "
        "Sin Sinh Tan Tanh", X, values="wide",
    )  # fmt: skip
    yield from each("Log Sqrt", POSITIVE, values="wide")
    yield from each("Acos Asin Atanh", normal(*SHAPE, within=(-0.99, 0.99)), values="wide")
    yield from each("Acosh", normal(*SHAPE, within=(1, 8)), values="wide")
    yield from each("Expm1 Log1p", POSITIVE, values="wide", opset=29)


def activations() -> Iterator[Case]:
    yield from each(
        "Celu Elu HardSigmoid HardSwish LeakyRelu Relu Selu Shrink Sigmoid Softplus Softsign "
        "ThresholdedRelu ms.Gelu ms.QuickGelu", X, values="wide",
    )  # fmt: skip
    yield from each("Mish", X, values="wide", opset=18)
    yield from each("Gelu", X, form="erf", values="wide", opset=20)
    yield from each("Gelu", X, form="tanh", values="wide", opset=20, approximate="tanh")
    yield from each("Swish", X, values="wide", opset=24)
    yield from each("SwiGLU", X, X, values="wide", opset=28)
    yield from each("GeGLU", X, X, values="wide", opset=29)
    yield from each("Clip", X, constant(-1), constant(2.5), values="wide")
    yield from each("PRelu ms.BiasGelu ms.FastGelu", X, ROW, values="wide")
    yield from each("ms.BiasSplitGelu", normal(1, 3, 2560), weight(2560))
    yield from each("ms.BiasAdd", normal(2, 5, 320), weight(320), normal(2, 5, 320))


def arithmetic() -> Iterator[Case]:
    yield from each("Add Sub", X, X, values="wide subnormal")
    yield from each("Max Min Mul", X, X, values="wide")
    yield from each("Div", X, POSITIVE, values="wide")
    yield from each("Add Div Mul Sub", ODD, normal(11, 1, within=(0.5, 2)), form="broadcast")
    yield from each("Mod", X, POSITIVE, fmod=1)
    yield from each("Pow", POSITIVE, normal(*SHAPE, within=(-3, 3)))
    yield from each("Pow", X, constant(2), form="square", values="wide")
    yield from each("Mean Sum", X, X, X)
    ties = normal(*SHAPE, within=(1, 1.02))
    yield from each("Equal Greater GreaterOrEqual Less LessOrEqual", ties, ties, values="wide")
    yield from each("Where", Integers(SHAPE, 0, 2, "bool"), X, X, values="wide")


def conversions() -> Iterator[Case]:
    wide = normal(*SHAPE, type="f32")
    narrowing: Options = {"values": "wide subnormal", "types": NARROW}
    yield from each("Cast", wide, form="from f32", to=OWN_TYPE, **narrowing)
    yield from each("Cast", X, form="to f32", to=1, **narrowing)
    yield from each("Cast", X, form="to int32", values="wide", to=6)
    yield from each(
        "Cast", Integers(SHAPE, -30_000, 30_000, "int32"), form="from int32", to=OWN_TYPE
    )
    yield from each("CastLike", wide, normal(1), types=NARROW)
    yield from each("CastLike", normal(*SHAPE, type="f16"), normal(1), types=["f32"])
    yield from each("BitCast", X, to=6, opset=26, types=["f32"])
    yield from each("BitCast", X, to=5, opset=26, types=NARROW)
    scale, zero = constant(0.03), np.array(3, np.int8)
    yield from each("QuantizeLinear ms.QuantizeLinear", X, scale, zero, opset=19)
    codes = Integers(SHAPE, -128, 128, "int8")
    yield from each("DequantizeLinear ms.DequantizeLinear", codes, scale, zero, opset=19)
    yield from each("DynamicQuantizeLinear", X, outputs=3)


def products() -> Iterator[Case]:
    a, b = normal(37, 520), weight(520, 36, scale=0.05)
    yield from each("MatMul", a, b, form="stored weights", values="offset subnormal")
    yield from each("MatMul", normal(2, 3, 17, 65), normal(2, 3, 65, 19), form="batched")
    yield from each("MatMul", normal(1, 2048), weight(2048, 72, scale=0.02), form="one row")
    yield from each("Gemm", a, weight(36, 520, scale=0.05), weight(36), transB=1)
    yield from each("Gemm", normal(67, 33), normal(67, 35), normal(33, 35), form="scaled",
                    transA=1, alpha=0.75, beta=1.5)  # fmt: skip
    yield from each("Einsum", normal(2, 17, 65), normal(2, 19, 65), equation="bik,bjk->bij")
    yield from each("ms.FusedMatMul ms.TransposeMatMul", a, normal(36, 520), transB=1, alpha=0.125)
    yield from each("ms.FusedGemm", a, b, weight(36), activation="Relu")
    yield from each("GroupedMatMul", a, weight(3, 520, 20), Integers((37, 2), 0, 3), opset=29)
    # Seven bits, or x86 without VNNI would saturate, which is no matter of floats.
    codes = Integers((520, 36), -64, 64, "int8", weight=True)
    yield from each("ms.DynamicQuantizeMatMul", a, codes, constant(0.002))
    activations = Integers((37, 520), 0, 256, "uint8")
    yield from each("ms.MatMulIntegerToFloat", activations, codes, constant(0.02), constant(0.002))


def convolutions() -> Iterator[Case]:
    filters, bias, same = weight(24, 32, 3, 3, scale=0.06), weight(24), [1] * 4
    yield from each("Conv", IMAGE, filters, bias, form="3×3", values="offset", pads=same)
    yield from each("Conv", IMAGE, weight(20, 32, 1, 1, scale=0.2), form="1×1")
    yield from each("Conv", IMAGE, weight(32, 1, 3, 3), weight(32), form="depthwise",
                    group=32, pads=same, strides=[2, 2])  # fmt: skip
    yield from each("Conv", normal(1, 3, 34, 50), weight(24, 3, 16, 16, scale=0.04), bias,
                    form="patches", strides=[16, 16], pads=[2] * 4)  # fmt: skip
    yield from each("Conv", normal(2, 32, 45), weight(24, 16, 5, scale=0.1), form="1-D, dilated",
                    group=2, dilations=[2], pads=[4, 4])  # fmt: skip
    yield from each("ConvTranspose", normal(1, 32, 7, 9), weight(32, 24, 4, 4, scale=0.1), bias,
                    strides=[2, 2], pads=same)  # fmt: skip
    yield from each("ms.FusedConv", IMAGE, filters, bias, pads=same, activation="Relu")
    yield from each("ms.NhwcConv", normal(2, 13, 15, 32), weight(24, 3, 3, 32, scale=0.06), bias)
    yield from each("DeformConv", SMALL_IMAGE, weight(6, 4, 3, 3, scale=0.2), normal(2, 18, 10, 8),
                    opset=19)  # fmt: skip
    yield from each("CausalConvWithState", normal(2, 32, 45), weight(32, 1, 4), weight(32),
                    outputs=2, opset=27)  # fmt: skip


def reductions() -> Iterator[Case]:
    rows = normal(40, 1030)
    last: Options = {"axes": [-1]}
    yield from each("ReduceSum", rows, ints(-1), form="rows", values="offset")
    yield from each("ReduceSum", normal(515, 36), ints(0), form="columns", values="offset")
    yield from each("ReduceMean", rows, values="offset large", **last)
    yield from each("ReduceL2 ReduceLogSumExp", rows, values="large", **last)
    yield from each("ReduceL1 ReduceMax ReduceMin ReduceSumSquare", rows, **last)
    yield from each("ReduceLogSum", POSITIVE, **last)
    yield from each("ReduceProd", NEAR_ONE, **last)
    yield from each("ArgMax ArgMin Hardmax", X, axis=-1)
    yield from each("TopK", X, ints(5), outputs=2)
    yield from each("LogSoftmax Softmax", normal(9, 1030, scale=2), form="rows", values="large")
    yield from each("LogSoftmax Softmax", ODD, form="inner axis", axis=1)
    yield from each("CumSum", normal(9, 300), np.array(1), values="offset")
    yield from each("CumProd", NEAR_ONE, np.array(1), opset=26)
    yield from each("LogCumSumExp", X, axis=1, opset=29)
    labels = Integers(SHAPE[:1], 0, SHAPE[1])
    yield from each(
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", X, labels, reduction="none"
    )


def normalisations() -> Iterator[Case]:
    hard: Options = {"values": "offset large"}
    yield from each("LayerNormalization", TOKENS, GAMMA, BETA, **hard)
    yield from each("RMSNormalization", TOKENS, GAMMA, opset=23, **hard)
    yield from each("SimplifiedLayerNormalization", TOKENS, GAMMA, axis=-1, epsilon=1e-5, **hard)
    yield from each("ms.SkipLayerNormalization", TOKENS, TOKENS, GAMMA, BETA, epsilon=1e-5, **hard)
    yield from each("ms.SkipSimplifiedLayerNormalization", TOKENS, TOKENS, GAMMA, epsilon=1e-5,
                    **hard)  # fmt: skip
    yield from each("ms.EmbedLayerNormalization", Integers((2, 9), 0, 20, "int32"), None,
                    weight(20, 384), weight(9, 384), None, GAMMA, BETA, outputs=2,
                    epsilon=1e-5)  # fmt: skip
    yield from each("BatchNormalization", IMAGE, *CHANNELS, weight(32), weight(32, within=(0.2, 2)))
    yield from each("InstanceNormalization", IMAGE, *CHANNELS, **hard)
    yield from each("GroupNormalization", IMAGE, *CHANNELS, num_groups=4, opset=21, **hard)
    pixels = normal(2, 7, 9, 128)
    groups: Options = {"groups": 32, "activation": 1}
    affine = weight(128, within=(0.5, 1.5), type="f32"), weight(128, type="f32")
    yield from each("ms.GroupNorm", pixels, *affine, **groups, **hard)
    yield from each("ms.SkipGroupNorm", pixels, *affine, pixels, **groups, **hard)
    yield from each("MeanVarianceNormalization", SMALL_IMAGE, **hard)
    yield from each("LpNormalization", TOKENS, values="large")
    yield from each("LRN", IMAGE, size=5, alpha=0.1)


def pools() -> Iterator[Case]:
    window: Options = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    yield from each("AveragePool LpPool MaxPool", IMAGE, **window)
    yield from each("GlobalAveragePool", normal(2, 20, 23, 25), values="offset")
    yield from each("GlobalLpPool GlobalMaxPool", IMAGE)
    places = np.arange(96).reshape(2, 4, 3, 4) * 4 + 1
    yield from each("MaxUnpool", normal(2, 4, 3, 4), places, kernel_shape=[2, 2], strides=[2, 2])
    yield from each("Col2Im", normal(2, 36, 80), ints(12, 10), ints(3, 3), opset=18)


def attention() -> Iterator[Case]:
    q, kv = normal(2, 4, 19, 64), normal(2, 4, 70, 64)
    yield from each("Attention", q, kv, kv, opset=23)
    yield from each("Attention", q, normal(2, 2, 19, 64), normal(2, 2, 19, 64),
                    form="causal, grouped", is_causal=1, opset=23)  # fmt: skip
    q, kv = normal(2, 19, 256), normal(2, 70, 256)
    yield from each("ms.MultiHeadAttention", q, kv, kv, num_heads=4)
    yield from each("ms.Attention", normal(2, 19, 128), weight(128, 384, scale=0.1), BETA,
                    num_heads=2)  # fmt: skip
    q = normal(1, 9, 32, scale=0.5)
    yield from each("LinearAttention", q, q, q, q_num_heads=2, kv_num_heads=2,
                    update_rule="linear", outputs=2, opset=27)  # fmt: skip
    table = weight(30, 32, within=(-1, 1))
    yield from each("RotaryEmbedding", normal(2, 4, 19, 64), table, table, Integers((2, 19), 0, 30),
                    opset=23)  # fmt: skip
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        shapes = (1, 16 * gates, 24), (1, 16 * gates, 16), (1, 32 * gates)
        weights = (weight(*shape, scale=0.2) for shape in shapes)
        yield from each(name, normal(4, 3, 24), *weights, hidden_size=16)


def sampling() -> Iterator[Case]:
    for mode in ("nearest", "linear", "cubic"):
        doubled = np.array([1, 1, 2, 2], np.float32)
        yield from each("Resize", SMALL_IMAGE, None, doubled, form=f"{mode}, doubled", mode=mode)
    yield from each("Resize", SMALL_IMAGE, None, None, ints(2, 4, 17, 7), form="linear, to a size",
                    mode="linear")  # fmt: skip
    yield from each("Upsample", SMALL_IMAGE, doubled, mode="nearest", opset=9, types=["f32", "f16"])
    yield from each("GridSample", SMALL_IMAGE, normal(2, 9, 11, 2, within=(-1.1, 1.1)))
    yield from each("AffineGrid", normal(2, 2, 3), ints(2, 4, 12, 10), opset=20)
    # A box's second corner lies beyond its first.
    yield from each("RoiAlign", SMALL_IMAGE, Floats((5, 4), within=([0, 0, 5, 5], [4, 4, 9, 9])),
                    ints(0, 1, 0, 1, 1), output_height=3, output_width=4,
                    sampling_ratio=2)  # fmt: skip
    boxes = Floats((1, 40, 4), within=([0, 0, 5, 5], [4, 4, 9, 9]))
    yield from each("NonMaxSuppression", boxes, normal(1, 2, 40), ints(10), np.array([0.5], "f4"))
    yield from each("DFT", normal(3, 64, 1), form="64 points")
    yield from each("DFT", normal(3, 60, 2), form="60 points, complex")
    yield from each("STFT", normal(2, 160, 1), np.array(16), weight(64, within=(0, 1)))
    size = Integers((), 200, 201)
    yield from each("BlackmanWindow HammingWindow HannWindow", size, output_datatype=OWN_TYPE)


def movements() -> Iterator[Case]:
    x, rows = normal(3, 5, 7), np.array([[2], [0]])
    yield from each("Dropout Flatten NonZero Transpose Trilu", x)
    yield from each("Concat", x, normal(3, 2, 7), axis=1)
    yield from each("Split", x, ints(2, 3), axis=1, outputs=2)
    yield from each("Reshape", x, ints(7, -1))
    yield from each("Squeeze Unsqueeze", normal(3, 1, 7), ints(1))
    yield from each("Expand", normal(3, 1, 7), ints(2, 3, 5, 7))
    yield from each("Tile", x, ints(2, 1, 3))
    yield from each("Slice", x, ints(1, -1), ints(4, 0), ints(1, 2), ints(1, -2))
    yield from each("Pad", x, ints(0, 1, 2, 0, 2, 1), constant(1.5), form="constant")
    yield from each("Pad", x, ints(0, 1, 2, 0, 2, 1), form="reflect", mode="reflect")
    yield from each("CenterCropPad", x, ints(3, 8, 4), opset=18)
    yield from each("DepthToSpace SpaceToDepth", SMALL_IMAGE, blocksize=2)
    yield from each("Gather GatherElements", x, Integers((3, 4, 7), -5, 5), axis=1)
    yield from each("GatherND", x, Integers((4, 2), 0, 3))
    yield from each("Compress", x, np.array([True, False, True]), axis=0)
    yield from each("ReverseSequence", x, ints(3, 1, 2, 3, 2))
    yield from each("Unique", normal(40))
    updates, places = normal(2, 5, 7), np.broadcast_to(rows[..., None], (2, 5, 7)).copy()
    yield from each("Scatter", x, places, updates, opset=10, types=["f32", "f16"])
    yield from each("ScatterElements", x, places, updates)
    yield from each("ScatterElements", x, places * 0, updates, form="add", reduction="add")
    yield from each("ScatterND", x, rows, updates)
    yield from each("ScatterND", x, rows * 0, updates, form="add", reduction="add")
    yield from each("TensorScatter", x, normal(3, 2, 7), ints(0, 3, 1), opset=24)
    yield from each("OneHot", Integers((3, 5), 0, 7), np.array(7), weight(2))
    yield from each("EyeLike", normal(5, 7), k=1)
    yield from each("Range", normal(within=(-3, -2)), constant(9), constant(0.25))


CASES = sorted(
    (
        case
        for cases in (
            functions, activations, arithmetic, conversions, products, convolutions, reductions,
            normalisations, pools, attention, sampling, movements,
        )
        for case in cases()
    ),
    key=lambda case: ("." in case.operator, case.operator),
)  # fmt: skip
