"""The short chains of nodes that kernels fuse, as exporters write them.

Each function starts from a tensor and one node that reads it, and returns None if they begin no
such chain. Every tensor inside a chain has no reader outside it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from softfloat.protocol import Array

from ...graph.ir import Node
from ..shape_inference import TypedGraph

# Scales and offsets are folded by recursion, which Python limits.
_LONGEST_CHAIN = 100


@dataclass(frozen=True)
class Chain:
    nodes: tuple[Node, ...]

    @property
    def output(self) -> str:
        return self.nodes[-1].outputs[0]


@dataclass(frozen=True)
class Affine(Chain):
    """x * scale + offset along one axis, in binary64."""

    scale: Array
    offset: Array
    # What its first node takes from x, for kernels that can do that before they scale.
    centre: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)


@dataclass(frozen=True)
class Norm(Affine):
    """Normalisation, then the scale and offset. With no groups, it is along the last axis."""

    groups: int = 0
    eps: float = 1e-5


@dataclass(frozen=True)
class Activation(Chain):
    # As refnx.h names it.
    name: str
    low: float = -math.inf
    high: float = math.inf
    slope: Array = field(default_factory=lambda: np.zeros(0))


Found = TypeVar("Found", bound=Chain)
Scaled = TypeVar("Scaled", bound=Affine)


def following(
    graph: TypedGraph, x: str, axis: int, match: Callable[..., Found | None]
) -> Found | None:
    """The chain that includes every reader of x, if there is one."""
    readers = graph.readers(x)
    found = match(graph, readers[0], x, axis) if readers else None
    return found if found and all(reader in found.nodes for reader in readers) else None


def is_a(graph: TypedGraph, node: Node, *ops: str) -> bool:
    """Whether it is a standard operator, of `ops` if any, whose one result the kernels accept."""
    if node.domain or (ops and node.op not in ops) or any(node.outputs[1:]):
        return False
    return graph.kernels_accept("".join(node.outputs))


def sole_reader(graph: TypedGraph, name: str, *ops: str) -> Node | None:
    readers = graph.readers(name)
    return readers[0] if len(readers) == 1 and is_a(graph, readers[0], *ops) else None


def scalar(graph: TypedGraph, name: str) -> float | None:
    value = graph.constants.get(name)
    return None if value is None or value.size != 1 else float(value.flat[0])


def other_input(node: Node, x: str) -> str:
    return node.inputs[1] if node.inputs[0] == x else node.inputs[0]


def channel_vector(graph: TypedGraph, name: str, x: str, axis: int) -> Array | None:
    """A finite constant that varies only along that axis of x, with a value for each index."""
    value, shape = graph.constants.get(name), graph.shape(x)
    if value is None or not shape or value.ndim > len(shape) or value.dtype != np.float32:
        return None
    sizes = (1,) * (len(shape) - value.ndim) + value.shape
    if value.size == sizes[axis] in (1, shape[axis]) and np.isfinite(value).all():
        return np.broadcast_to(value.reshape(-1), shape[axis]).astype(np.float64)
    return None


def _vectors(graph: TypedGraph, names: tuple[str, ...]) -> list[Array] | None:
    values = [graph.constants.get(name) for name in names]
    return None if any(v is None for v in values) else [np.array(v, np.float64) for v in values]


def _epsilon(node: Node) -> float:
    return float(node.attributes.get("epsilon", 1e-5))


def affine(graph: TypedGraph, node: Node, x: str, axis: int, depth: int = 0) -> Affine | None:
    """BatchNormalization, and arithmetic with constants."""
    ops = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
    if depth > _LONGEST_CHAIN or not is_a(graph, node, *ops):
        return None
    with np.errstate(all="ignore"):
        if node.op == "BatchNormalization":
            values = _vectors(graph, node.inputs[1:]) if axis == 1 else None
            if not values or values[0].ndim != 1 or node.attributes.get("training_mode"):
                return None
            gamma, beta, centre, variance = values
            scale = gamma / np.sqrt(variance + _epsilon(node))
            offset = beta - centre * scale
        else:
            c = channel_vector(graph, other_input(node, x), x, axis)
            if c is None or (node.op in ("Sub", "Div") and node.inputs[0] != x):
                return None
            scale = {"Mul": c, "Div": 1 / c}.get(node.op, np.ones_like(c))
            offset = {"Add": c, "Sub": -c}.get(node.op, np.zeros_like(c))
            centre = -offset
    found = Affine((node,), scale, offset, centre=centre)
    return _fold_following(graph, found, axis, depth) if _is_safe_to_fold(found) else None


def _fold_following(graph: TypedGraph, first: Scaled, axis: int, depth: int = 0) -> Scaled:
    then = following(graph, first.output, axis, partial(affine, depth=depth + 1))
    if then is None:
        return first
    scale, offset = first.scale * then.scale, first.offset * then.scale + then.offset
    joined = replace(first, nodes=first.nodes + then.nodes, scale=scale, offset=offset)
    return joined if _is_safe_to_fold(joined) else first


def _is_safe_to_fold(chain: Affine) -> bool:
    """Whether folding it into weights is safe from overflow and underflow."""
    scale, offset = np.abs(chain.scale[chain.scale != 0]), np.abs(chain.offset)
    return bool((scale > 1e-12).all() and (scale < 1e12).all() and (offset < 1e30).all())


def group_norm(graph: TypedGraph, node: Node, x: str) -> Norm | None:
    shape, nodes = graph.shape(x), [node]
    if node.inputs[:1] != (x,) or len(shape) < 3:
        return None
    if is_a(graph, node, "Reshape"):
        # PyTorch: Reshape to [N, groups, rest], InstanceNormalization, and Reshape back.
        nodes += _successors(graph, node, "InstanceNormalization", "Reshape")
        grouped, result = graph.shape(node.outputs[0]), graph.shape(nodes[-1].outputs[0])
        if len(nodes) == 1 or result != shape or grouped[0] != shape[0]:
            return None
        node = nodes[1]
    is_norm = is_a(graph, node, "GroupNormalization", "InstanceNormalization")
    values = _vectors(graph, node.inputs[1:]) if is_norm else None
    if not values:
        return None
    groups = node.attributes.get("num_groups", len(values[0]))
    if shape[1] % groups:
        return None
    gamma, beta = (value.repeat(shape[1] // len(value)) for value in values)
    return _fold_following(graph, Norm(tuple(nodes), gamma, beta, groups, _epsilon(node)), 1)


def layer_norm(graph: TypedGraph, node: Node, x: str, axis: int) -> Norm | None:
    shape = graph.shape(x)
    if node.inputs[:1] != (x,) or not shape:
        return None
    one, zero = np.ones(shape[-1]), np.zeros(shape[-1])
    if is_a(graph, node, "LayerNormalization") and node.attributes.get("axis", -1) in (-1, axis):
        gamma = channel_vector(graph, node.inputs[1], x, axis)
        beta = channel_vector(graph, node.inputs[2], x, axis) if any(node.inputs[2:]) else zero
        if gamma is None or beta is None:
            return None
        return Norm((node,), gamma, beta, eps=_epsilon(node))

    # Before opset 17: d = x - mean(x); d / sqrt(mean(d ** 2) + eps).
    def is_mean(mean: Node) -> bool:
        return is_a(graph, mean, "ReduceMean") and graph.shape(mean.outputs[0]) == (*shape[:-1], 1)

    centre = is_mean(node) and sole_reader(graph, node.outputs[0], "Sub")
    if not centre or centre.inputs[0] != x or len(graph.readers(centre.outputs[0])) != 2:
        return None
    square, divide = graph.readers(centre.outputs[0])
    if not is_a(graph, square, "Pow") or scalar(graph, square.inputs[1]) != 2:
        return None
    rest = _successors(graph, square, "ReduceMean", "Add", "Sqrt", "Div")
    if rest[-1:] != [divide] or not is_mean(rest[0]) or divide.inputs[0] != centre.outputs[0]:
        return None
    eps = scalar(graph, other_input(rest[1], rest[0].outputs[0]))
    if eps is None or graph.shape(divide.outputs[0]) != shape:
        return None
    norm = Norm((node, centre, square, *rest), one, zero, eps=eps)
    return _fold_following(graph, norm, axis)


def _successors(graph: TypedGraph, node: Node, *ops: str) -> list[Node]:
    """The nodes of `ops` that follow `node`, each the only reader of the last, or else none."""
    nodes = [node]
    for op in ops:
        reader = sole_reader(graph, nodes[-1].outputs[0], op)
        if reader is None:
            return []
        nodes.append(reader)
    return nodes[1:]


def activation(graph: TypedGraph, node: Node, x: str, axis: int) -> Activation | None:
    get, only = node.attributes.get, (node,)
    if not is_a(graph, node) or graph.shape(node.outputs[0]) != graph.shape(x):
        return None
    match node.op:
        case "Mul" | "Div":
            return _decomposed_gelu(graph, x)
        case _ if node.inputs[0] != x:
            return None
        case "Relu":
            return Activation(only, "clip", low=0)
        case "Clip":
            names = (*node.inputs[1:], "", "")
            low = scalar(graph, names[0]) if names[0] else get("min", -math.inf)
            high = scalar(graph, names[1]) if names[1] else get("max", math.inf)
            if low is None or high is None or not low <= high:
                return None
            return Activation(only, "clip", low, high)
        case "PRelu":
            slope = channel_vector(graph, node.inputs[1], x, axis)
            return None if slope is None else Activation(only, "prelu", slope=slope)
        case "LeakyRelu" if graph.shape(x):
            slope = np.full(graph.shape(x)[axis], get("alpha", 0.01))
            return Activation(only, "prelu", slope=slope)
        case "Gelu":
            return Activation(only, "gelu_tanh" if get("approximate") == "tanh" else "gelu")
        case "Swish" if get("alpha", 1) == 1:
            return Activation(only, "silu")
        case "Sigmoid":
            gate = sole_reader(graph, node.outputs[0], "Mul")
            return Activation((node, gate), "silu") if gate and x in gate.inputs else None
    return None


def scale_factor(graph: TypedGraph, node: Node, x: str) -> float | None:
    """What a Mul or Div by one constant multiplies x by."""
    if not is_a(graph, node, "Mul", "Div") or graph.shape(node.outputs[0]) != graph.shape(x):
        return None
    c = scalar(graph, other_input(node, x))
    if not c or not math.isfinite(c):
        return None
    return c if node.op == "Mul" else 1 / c if node.inputs[0] == x else None


def _decomposed_gelu(graph: TypedGraph, x: str) -> Activation | None:
    """The product of x, 1/2 and 1 + erf(x / sqrt 2), in any order."""

    def halves(node: Node, name: str) -> bool:
        return name in node.inputs and scale_factor(graph, node, name) == 0.5

    for first in graph.readers(x):
        root_half = math.isclose(scale_factor(graph, first, x) or 0, math.sqrt(0.5), rel_tol=2**-23)
        line = _successors(graph, first, "Erf", "Add", "Mul") if root_half else []
        if not line or scalar(graph, other_input(line[1], line[0].outputs[0])) != 1:
            continue
        gate, product = line[1].outputs[0], line[2]
        other, last = other_input(product, gate), sole_reader(graph, product.outputs[0], "Mul")
        half = graph.producers.get(other)
        if half and halves(half, x) and graph.readers(other) == [product]:
            nodes = (half, first, *line)
        elif last and (
            (other == x and halves(last, product.outputs[0]))
            or (x in last.inputs and halves(product, gate))
        ):
            nodes = (first, *line, last)
        else:
            continue
        if graph.shape(nodes[-1].outputs[0]) == graph.shape(x):
            return Activation(nodes, "gelu")
    return None
