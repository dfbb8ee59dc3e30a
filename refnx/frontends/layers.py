"""Single layers as graphs, for the gates and the fast path. Each has its kernel's signature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about, one_of
from ..graph.ir import Model, Port
from .graph_builder import Builder

# One size, or one for rows and one for columns.
Pair = int | Sequence[int]
# The corner of an attention's scores through which the diagonal of a causal mask or a window runs.
ALIGNMENTS = ("top-left", "bottom-right")
REDUCTIONS = ("none", "sum", "mean")


class Workload(NamedTuple):
    model: Model
    feeds: dict[str, Array]

    def with_constant_weights(self, fed: int = 1) -> "Workload":
        """All inputs but the first `fed` become constants, which lets kernels fuse them."""
        graph = self.model.graph
        feeds = {port.name: self.feeds[port.name] for port in graph.inputs[:fed]}
        fixed = {name: array for name, array in self.feeds.items() if name not in feeds}
        graph = replace(graph, inputs=graph.inputs[:fed], weights=graph.weights | fixed)
        return Workload(replace(self.model, graph=graph), feeds)


def _array(name: str, value: Any) -> Array:
    with about(name, ValueError, TypeError):
        return np.asarray(value)


def _integer(name: str, value: int) -> int:
    if (array := _array(name, value)).shape or array.dtype.kind not in "biu":
        raise RefnxError(f"{name} must be an integer, not {value!r}")
    return int(value)


def _switch(name: str, value: bool) -> int:
    one_of(name, value, False, True)
    return int(value)


def _shape(name: str, value: Array, *axes: str) -> tuple[int, ...]:
    shape: tuple[int, ...] = _array(name, value).shape
    if len(shape) != len(axes):
        raise RefnxError(f"{name} must have shape [{', '.join(axes)}], not {list(shape)}")
    return shape


def _epsilon(eps: float) -> float:
    with about("eps", ValueError, TypeError, OverflowError):
        return float(eps)


def _pair(name: str, value: Pair) -> list[int]:
    sizes = _array(name, value)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((), (2,)):
        raise RefnxError(f"{name} must be one integer or two, not {value!r}")
    return [int(size) for size in np.broadcast_to(sizes, 2)]


def _window(stride: Pair, padding: Pair) -> dict[str, list[int]]:
    return {"strides": _pair("stride", stride), "pads": _pair("padding", padding) * 2}


def _workload(builder: Builder, given: dict[str, Any], opset: int = 24) -> Workload:
    """Its inputs are those of `given` that are not None, and its output is y."""
    feeds = {name: _array(name, x) for name, x in given.items() if x is not None}
    if (first := next(iter(given))) not in feeds:
        raise RefnxError(f"{first} must be an array, not None")
    builder.nodes = [
        replace(node, inputs=tuple("" if given.get(n, n) is None else n for n in node.inputs))
        for node in builder.nodes
    ]
    ports = [Port(name, array.dtype, array.shape) for name, array in feeds.items()]
    return Workload(builder.model(ports, [Port("y", ports[0].dtype)], opset=opset), feeds)


def _one_node(op: str, given: dict[str, Any], **attributes: Any) -> Workload:
    builder = Builder()
    builder.node(op, "y", *given, **attributes)
    return _workload(builder, given)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
) -> Workload:
    arrays = {"x": x, "weight": weight, "bias": bias}
    window = {"dilations": _pair("dilation", dilation), **_window(stride, padding)}
    return _one_node("Conv", arrays, group=_integer("groups", groups), **window)


def group_norm(x: Array, groups: int, gamma: Array, beta: Array, eps: float = 1e-5) -> Workload:
    norm = {"num_groups": _integer("groups", groups), "epsilon": _epsilon(eps)}
    return _one_node("GroupNormalization", {"x": x, "gamma": gamma, "beta": beta}, **norm)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Workload:
    arrays = {"x": x, "gamma": gamma, "beta": beta}
    return _one_node("LayerNormalization", arrays, epsilon=_epsilon(eps))


def rms_norm(x: Array, gamma: Array, eps: float = 1e-5) -> Workload:
    """Two nodes, so that a kernel may round to its own type before it multiplies by gamma."""
    builder, rows = Builder(), _array("x", x)
    if (shape := _shape("gamma", gamma, "length")) != rows.shape[-1:]:
        raise RefnxError(f"gamma of shape {list(shape)} does not fit x of shape {list(rows.shape)}")
    ones = builder.weight("ones", np.ones(shape, rows.dtype))
    normalised = builder.node("RMSNormalization", "normalised", "x", ones, epsilon=_epsilon(eps))
    builder.node("Mul", "y", normalised, "gamma")
    return _workload(builder, {"x": x, "gamma": gamma})


def swiglu(gate: Array, up: Array) -> Workload:
    """Two nodes, so that a kernel may round the SiLU to its own type, as silu(gate) * up does."""
    if (shape := _array("gate", gate).shape) != (other := _array("up", up).shape):
        raise RefnxError(f"up must have the shape of gate, {list(shape)}, not {list(other)}")
    builder = Builder()
    builder.node("Mul", "y", builder.node("Swish", "silu", "gate"), "up")
    return _workload(builder, {"gate": gate, "up": up})


def silu(x: Array) -> Workload:
    return _one_node("Swish", {"x": x})


def sigmoid(x: Array) -> Workload:
    return _one_node("Sigmoid", {"x": x})


def gelu(x: Array) -> Workload:
    return _one_node("Gelu", {"x": x})


def gelu_tanh(x: Array) -> Workload:
    return _one_node("Gelu", {"x": x}, approximate="tanh")


def softmax(x: Array) -> Workload:
    return _one_node("Softmax", {"x": x})


def row_sum(x: Array) -> Workload:
    builder = Builder()
    builder.node(
        "ReduceSum", "y", "x", builder.weight("axes", np.array([-1], np.int64)), keepdims=0
    )
    return _workload(builder, {"x": x})


def matmul(a: Array, b: Array) -> Workload:
    return _one_node("MatMul", {"a": a, "b": b})


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    window: int | None = None,
    align: str = "top-left",
    kv_heads: int | None = None,
) -> Workload:
    """Query i is at position i, or at i + keys - queries if it is aligned to the bottom right.

    It sees the keys that are fewer than `window` positions away, and no later one if `causal`.
    """
    one_of("align", align, *ALIGNMENTS)
    builder, given = Builder(), {"q": q, "k": k, "v": v, "mask": mask}
    inputs, attributes = list(given), {"is_causal": 1} if _switch("causal", causal) else {}
    if window is not None:
        if (reach := _integer("window", window) - 1) < 0:
            raise RefnxError(f"window counts the query's own position, so it cannot be {window}")
        attributes |= {"left_window_size": reach, "right_window_size": 0 if causal else reach}
    axes = ("batch", "kv_heads", "keys", "head_size")
    if kv_heads is not None:
        heads = _shape("k", k, *axes)[1]
        if _integer("kv_heads", kv_heads) != heads:
            raise RefnxError(f"kv_heads is {kv_heads}, but k has {heads}")
    if align == "bottom-right" and attributes:
        # Given the length of a cache, ONNX puts the last query at its end.
        batch, _, keys, _ = _shape("k", k, *axes)
        inputs += ["", "", builder.weight("lengths", np.full(batch, keys, np.int64))]
    builder.node("Attention", "y", *inputs, **attributes)
    return _workload(builder, given, 24 if window is None else 25)


def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Workload:
    batch, _, length, _ = _shape("x", x, "batch", "heads", "length", "head_size")
    builder, given = Builder(), {"x": x, "cos": cos, "sin": sin}
    for name in ("cos", "sin"):
        if (rows := _shape(name, given[name], "length", "head_size / 2")[0]) != length:
            raise RefnxError(f"{name} must have a row for each of {length} positions, not {rows}")
    positions = builder.weight("positions", np.tile(np.arange(length, dtype=np.int64), (batch, 1)))
    pairs = _switch("interleaved", interleaved)
    builder.node("RotaryEmbedding", "y", *given, positions, interleaved=pairs)
    return _workload(builder, given)


def cross_entropy(
    logits: Array, labels: Array, *, ignore_index: int | None = None, reduction: str = "none"
) -> Workload:
    one_of("reduction", reduction, *REDUCTIONS)
    attributes: dict[str, Any] = {"reduction": reduction}
    if ignore_index is not None:
        attributes["ignore_index"] = _integer("ignore_index", ignore_index)
    _shape("logits", logits, "rows", "classes")
    _shape("labels", labels, "rows")
    return _one_node("SoftmaxCrossEntropyLoss", {"logits": logits, "labels": labels}, **attributes)


def max_pool2d(x: Array, kernel_size: Pair, stride: Pair, padding: Pair = 0) -> Workload:
    window = {"kernel_shape": _pair("kernel_size", kernel_size), **_window(stride, padding)}
    return _one_node("MaxPool", {"x": x}, **window)


def avg_pool2d(
    x: Array, kernel_size: Pair, stride: Pair, padding: Pair = 0, *, count_include_pad: bool = True
) -> Workload:
    window = {"kernel_shape": _pair("kernel_size", kernel_size), **_window(stride, padding)}
    padded = _integer("count_include_pad", count_include_pad)
    return _one_node("AveragePool", {"x": x}, count_include_pad=padded, **window)


def resblock(
    x: Array,
    gamma1: Array,
    beta1: Array,
    weight1: Array,
    bias1: Array | None,
    gamma2: Array,
    beta2: Array,
    weight2: Array,
    bias2: Array | None,
    *,
    groups: int = 32,
    eps: float = 1e-5,
    time_embedding: Array | None = None,
    shortcut_weight: Array | None = None,
    shortcut_bias: Array | None = None,
) -> Workload:
    given = {name: value for name, value in locals().items() if name not in ("groups", "eps")}
    norm = {"num_groups": _integer("groups", groups), "epsilon": _epsilon(eps)}
    builder, h, skip = Builder(), "x", "x"
    for n in (1, 2):
        h = builder.node("GroupNormalization", f"norm{n}", h, f"gamma{n}", f"beta{n}", **norm)
        h = builder.node("Swish", f"silu{n}", h)
        h = builder.node("Conv", f"conv{n}", h, f"weight{n}", f"bias{n}", **_window(1, 1))
        if n == 1 and time_embedding is not None:
            given["time_embedding"] = _array("time_embedding", time_embedding)[..., None, None]
            h = builder.node("Add", "timed", h, "time_embedding")
    same_channels = _array("weight2", weight2).shape[:1] == _array("x", x).shape[1:2]
    if shortcut_weight is not None:
        skip = builder.node("Conv", "shortcut", skip, "shortcut_weight", "shortcut_bias")
    elif shortcut_bias is not None or not same_channels:
        raise RefnxError("a change of channels, or a shortcut_bias, needs a shortcut_weight")
    builder.node("Add", "y", skip, h)
    return _workload(builder, given)
