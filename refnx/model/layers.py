"""Single layers as graphs, for the gates and the fast path. Each has its kernel's signature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from softfloat.protocol import Array

from .builder import Builder
from .graph import Model, Port


@dataclass(frozen=True)
class Problem:
    model: Model
    feeds: dict[str, Array]


class _Graph(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.feeds: dict[str, Array] = {}

    def given(self, **arrays: Array | None) -> list[str]:
        self.feeds.update((name, array) for name, array in arrays.items() if array is not None)
        return [name if name in self.feeds else "" for name in arrays]

    def ending(self, op: str, *inputs: str, **attributes: Any) -> Problem:
        ports = [Port(name, array.dtype, array.shape) for name, array in self.feeds.items()]
        output = Port(self.node(op, "y", *inputs, **attributes), ports[0].dtype)
        return Problem(self.model(ports, [output], opset=24), self.feeds)


def _one_node(op: str, arrays: dict[str, Array | None], **attributes: Any) -> Problem:
    graph = _Graph()
    return graph.ending(op, *graph.given(**arrays), **attributes)


def _window(stride: int, padding: int) -> dict[str, list[int]]:
    return {"strides": [int(stride)] * 2, "pads": [int(padding)] * 4}


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int = 1,
    padding: int = 0,
    *,
    dilation: int = 1,
    groups: int = 1,
) -> Problem:
    arrays = {"x": x, "weight": weight, "bias": bias}
    return _one_node(
        "Conv", arrays, **_window(stride, padding), dilations=[dilation] * 2, group=groups
    )


def group_norm(x: Array, groups: int, gamma: Array, beta: Array, eps: float = 1e-5) -> Problem:
    arrays: dict[str, Array | None] = {"x": x, "gamma": gamma, "beta": beta}
    return _one_node("GroupNormalization", arrays, num_groups=int(groups), epsilon=float(eps))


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


def max_pool2d(x: Array, kernel_size: int, stride: int, padding: int = 0) -> Problem:
    return _one_node(
        "MaxPool", {"x": x}, kernel_shape=[int(kernel_size)] * 2, **_window(stride, padding)
    )


def avg_pool2d(
    x: Array, kernel_size: int, stride: int, padding: int = 0, *, count_include_pad: bool = True
) -> Problem:
    window = {"kernel_shape": [int(kernel_size)] * 2, **_window(stride, padding)}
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
    norm = {"num_groups": int(groups), "epsilon": float(eps)}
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
