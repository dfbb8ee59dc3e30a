"""Single layers as graphs, for the gates and the fast path. Each has its kernel's signature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Model, Port
from .graph_builder import Builder

# One size, or one for rows and one for columns.
Pair = int | Sequence[int]


@dataclass(frozen=True)
class Problem:
    model: Model
    feeds: dict[str, Array]


class _Graph(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.feeds: dict[str, Array] = {}

    def given(self, **arrays: Array | None) -> list[str]:
        self.feeds.update((name, np.asarray(x)) for name, x in arrays.items() if x is not None)
        return [name if name in self.feeds else "" for name in arrays]

    def ending(self, op: str, *inputs: str, **attributes: Any) -> Problem:
        ports = [Port(name, array.dtype, array.shape) for name, array in self.feeds.items()]
        output = Port(self.node(op, "y", *inputs, **attributes), ports[0].dtype)
        return Problem(self.model(ports, [output], opset=24), self.feeds)


def _one_node(op: str, arrays: dict[str, Array | None], **attributes: Any) -> Problem:
    graph = _Graph()
    return graph.ending(op, *graph.given(**arrays), **attributes)


def _pair(name: str, value: Pair) -> list[int]:
    sizes = np.asarray(value)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((), (2,)):
        raise ValueError(f"{name} must be one integer or two, not {value!r}")
    return [int(size) for size in np.broadcast_to(sizes, 2)]


def _window(stride: Pair, padding: Pair) -> dict[str, list[int]]:
    return {"strides": _pair("stride", stride), "pads": _pair("padding", padding) * 2}


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
) -> Problem:
    arrays = {"x": x, "weight": weight, "bias": bias}
    window = {"dilations": _pair("dilation", dilation), **_window(stride, padding)}
    return _one_node("Conv", arrays, group=index(groups), **window)


def group_norm(x: Array, groups: int, gamma: Array, beta: Array, eps: float = 1e-5) -> Problem:
    arrays: dict[str, Array | None] = {"x": x, "gamma": gamma, "beta": beta}
    return _one_node("GroupNormalization", arrays, num_groups=index(groups), epsilon=float(eps))


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Problem:
    return _one_node(
        "LayerNormalization", {"x": x, "gamma": gamma, "beta": beta}, epsilon=float(eps)
    )


def silu(x: Array) -> Problem:
    return _one_node("Swish", {"x": x})


def sigmoid(x: Array) -> Problem:
    return _one_node("Sigmoid", {"x": x})


def gelu(x: Array) -> Problem:
    return _one_node("Gelu", {"x": x})


def gelu_tanh(x: Array) -> Problem:
    return _one_node("Gelu", {"x": x}, approximate="tanh")


def softmax(x: Array) -> Problem:
    return _one_node("Softmax", {"x": x})


def matmul(a: Array, b: Array) -> Problem:
    return _one_node("MatMul", {"a": a, "b": b})


def attention(q: Array, k: Array, v: Array, *, mask: Array | None = None) -> Problem:
    return _one_node("Attention", {"q": q, "k": k, "v": v, "mask": mask})


def max_pool2d(x: Array, kernel_size: Pair, stride: Pair, padding: Pair = 0) -> Problem:
    return _one_node(
        "MaxPool",
        {"x": x},
        kernel_shape=_pair("kernel_size", kernel_size),
        **_window(stride, padding),
    )


def avg_pool2d(
    x: Array, kernel_size: Pair, stride: Pair, padding: Pair = 0, *, count_include_pad: bool = True
) -> Problem:
    window = {"kernel_shape": _pair("kernel_size", kernel_size), **_window(stride, padding)}
    return _one_node("AveragePool", {"x": x}, count_include_pad=int(count_include_pad), **window)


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
) -> Problem:
    graph = _Graph()
    (h,) = graph.given(x=x)
    halves = (
        graph.given(gamma1=gamma1, beta1=beta1, weight1=weight1, bias1=bias1),
        graph.given(gamma2=gamma2, beta2=beta2, weight2=weight2, bias2=bias2),
    )
    norm = {"num_groups": index(groups), "epsilon": float(eps)}
    for half, (gamma, beta, weight, bias) in enumerate(halves, 1):
        h = graph.node("GroupNormalization", f"norm{half}", h, gamma, beta, **norm)
        h = graph.node("Swish", f"silu{half}", h)
        h = graph.node("Conv", f"conv{half}", h, weight, bias, **_window(1, 1))
        if half == 1 and time_embedding is not None:
            h = graph.node(
                "Add", "timed", h, *graph.given(time_embedding=time_embedding[..., None, None])
            )
    skip = "x"
    if shortcut_weight is not None:
        terms = graph.given(shortcut_weight=shortcut_weight, shortcut_bias=shortcut_bias)
        skip = graph.node("Conv", "shortcut", skip, *terms)
    elif shortcut_bias is not None or weight2.shape[:1] != x.shape[1:2]:
        raise ValueError("a change of channels, or a shortcut_bias, needs a shortcut_weight")
    return graph.ending("Add", skip, h)
