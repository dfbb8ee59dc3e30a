"""Single layers as graphs, for the gates and the fast path. Each has its kernel's signature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.ir import Model, Port
from .graph_builder import Builder

# One size, or one for rows and one for columns.
Pair = int | Sequence[int]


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


def _workload(builder: Builder, given: dict[str, Any]) -> Workload:
    """Its inputs are those of `given` that are not None, and its output is y."""
    feeds = {name: _array(name, x) for name, x in given.items() if x is not None}
    if (first := next(iter(given))) not in feeds:
        raise RefnxError(f"{first} must be an array, not None")
    builder.nodes = [
        replace(node, inputs=tuple("" if given.get(n, n) is None else n for n in node.inputs))
        for node in builder.nodes
    ]
    ports = [Port(name, array.dtype, array.shape) for name, array in feeds.items()]
    return Workload(builder.model(ports, [Port("y", ports[0].dtype)], opset=24), feeds)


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


def attention(q: Array, k: Array, v: Array, *, mask: Array | None = None) -> Workload:
    return _one_node("Attention", {"q": q, "k": k, "v": v, "mask": mask})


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
