"""The short chains of nodes that kernels fuse, as exporters write them.

Each function starts from a tensor and one node that reads it, and returns None if they begin no
such chain. Every tensor inside a chain has no reader outside it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from softfloat.protocol import Array

from ...graph.ir import Node
from ..shape_inference import Survey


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


@dataclass(frozen=True)
class Norm(Affine):
    """Normalisation, then the scale and offset. No groups means along the last axis."""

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


def after(survey: Survey, x: str, axis: int, match: Callable[..., Found | None]) -> Found | None:
    """The chain that takes over every use of x, if there is one."""
    readers = survey.readers(x)
    found = match(survey, readers[0], x, axis) if readers else None
    return found if found and all(reader in found.nodes for reader in readers) else None


def other_input(node: Node, x: str) -> str:
    return node.inputs[1] if node.inputs[0] == x else node.inputs[0]


def along(survey: Survey, name: str, x: str, axis: int) -> Array | None:
    """A finite constant that varies only along that axis of x, with a value for each index."""
    value, shape = survey.constants.get(name), survey.shape(x)
    if value is None or not shape or value.ndim > len(shape) or value.dtype != np.float32:
        return None
    sizes = (1,) * (len(shape) - value.ndim) + value.shape
    if (
        value.size != sizes[axis]
        or value.size not in (1, shape[axis])
        or not np.isfinite(value).all()
    ):
        return None
    return np.broadcast_to(value.reshape(-1), shape[axis]).astype(np.float64)


def _vectors(survey: Survey, names: tuple[str, ...]) -> list[Array] | None:
    values = [survey.constants.get(name) for name in names]
    return None if any(v is None for v in values) else [np.array(v, np.float64) for v in values]


def affine(survey: Survey, node: Node, x: str, axis: int) -> Affine | None:
    """BatchNormalization, and arithmetic with constants."""
    if not survey.is_a(node, "Add", "Sub", "Mul", "Div", "BatchNormalization"):
        return None
    with np.errstate(all="ignore"):
        if node.op == "BatchNormalization":
            values = _vectors(survey, node.inputs[1:])
            if (
                not values
                or axis != 1
                or node.attributes.get("training_mode")
                or values[0].ndim != 1
            ):
                return None
            gamma, beta, mean, variance = values
            scale = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
            offset = beta - mean * scale
        else:
            c = along(survey, other_input(node, x), x, axis)
            if c is None or (node.op in ("Sub", "Div") and node.inputs[0] != x):
                return None
            one, zero = np.ones_like(c), np.zeros_like(c)
            scale, offset = {
                "Add": (one, c),
                "Sub": (one, -c),
                "Mul": (c, zero),
                "Div": (1 / c, zero),
            }[node.op]
    found = Affine((node,), scale, offset)
    return continued(survey, found, axis) if _is_moderate(found) else None


Scaled = TypeVar("Scaled", bound=Affine)


def continued(survey: Survey, first: Scaled, axis: int) -> Scaled:
    """With the scales and offsets that follow it folded in."""
    then = after(survey, first.output, axis, affine)
    if then is None:
        return first
    scale, offset = first.scale * then.scale, first.offset * then.scale + then.offset
    joined = replace(first, nodes=first.nodes + then.nodes, scale=scale, offset=offset)
    return joined if _is_moderate(joined) else first


def _is_moderate(chain: Affine) -> bool:
    """Whether folding it into weights is safe from overflow and underflow."""
    size = np.abs(chain.scale)
    return bool(
        ((size == 0) | (size > 1e-12) & (size < 1e12)).all() and (np.abs(chain.offset) < 1e30).all()
    )


def group_norm(survey: Survey, node: Node, x: str, axis: int) -> Norm | None:
    shape, nodes = survey.shape(x), [node]
    if node.inputs[:1] != (x,) or len(shape) < 3:
        return None
    if survey.is_a(node, "Reshape"):
        # PyTorch: Reshape to [N, groups, rest], InstanceNormalization, and Reshape back.
        norm = survey.sole_reader(node.outputs[0], "InstanceNormalization")
        back = norm and survey.sole_reader(norm.outputs[0], "Reshape")
        if not norm or not back or survey.shape(back.outputs[0]) != shape:
            return None
        if survey.shape(node.outputs[0])[0] != shape[0]:
            return None
        node, nodes = norm, [node, norm, back]
    is_norm = survey.is_a(node, "GroupNormalization", "InstanceNormalization")
    values = _vectors(survey, node.inputs[1:]) if is_norm else None
    if not values:
        return None
    groups = node.attributes.get("num_groups", len(values[0]))
    if shape[1] % groups:
        return None
    gamma, beta = (value.repeat(shape[1] // len(value)) for value in values)
    return continued(
        survey, Norm(tuple(nodes), gamma, beta, groups, node.attributes.get("epsilon", 1e-5)), 1
    )


def layer_norm(survey: Survey, node: Node, x: str, axis: int) -> Norm | None:
    shape = survey.shape(x)
    if node.inputs[:1] != (x,) or not shape:
        return None
    one, zero = np.ones(shape[-1]), np.zeros(shape[-1])
    if survey.is_a(node, "LayerNormalization") and node.attributes.get("axis", -1) in (-1, axis):
        gamma = along(survey, node.inputs[1], x, axis)
        beta = along(survey, node.inputs[2], x, axis) if any(node.inputs[2:]) else zero
        if gamma is None or beta is None:
            return None
        return Norm((node,), gamma, beta, eps=node.attributes.get("epsilon", 1e-5))

    # Before opset 17: d = x - mean(x); d / sqrt(mean(d ** 2) + eps).
    def is_mean(mean: Node) -> bool:
        return survey.is_a(mean, "ReduceMean") and survey.shape(mean.outputs[0]) == (*shape[:-1], 1)

    centre = is_mean(node) and survey.sole_reader(node.outputs[0], "Sub")
    if not centre or centre.inputs[0] != x or len(survey.readers(centre.outputs[0])) != 2:
        return None
    square, divide = survey.readers(centre.outputs[0])
    rest = survey.is_a(square, "Pow") and _line(survey, square, "ReduceMean", "Add", "Sqrt", "Div")
    if (
        not rest
        or survey.scalar(square.inputs[1]) != 2
        or not is_mean(rest[0])
        or rest[-1] is not divide
    ):
        return None
    eps = survey.scalar(other_input(rest[1], rest[0].outputs[0]))
    if (
        eps is None
        or divide.inputs[0] != centre.outputs[0]
        or survey.shape(divide.outputs[0]) != shape
    ):
        return None
    return continued(survey, Norm((node, centre, square, *rest), one, zero, eps=eps), axis)


def _line(survey: Survey, node: Node, *ops: str) -> list[Node] | None:
    """The nodes of these kinds that follow `node`, each the only reader of the last."""
    nodes = [node]
    for op in ops:
        reader = survey.sole_reader(nodes[-1].outputs[0], op)
        if reader is None:
            return None
        nodes.append(reader)
    return nodes[1:]


def activation(survey: Survey, node: Node, x: str, axis: int) -> Activation | None:
    get, only = node.attributes.get, (node,)
    if not survey.is_a(node, node.op) or survey.shape(node.outputs[0]) != survey.shape(x):
        return None
    match node.op:
        case "Mul" | "Div":
            return _spelled_gelu(survey, x)
        case _ if node.inputs[0] != x:
            return None
        case "Relu":
            return Activation(only, "clip", low=0)
        case "Clip":
            names = (*node.inputs[1:], "", "")
            low = survey.scalar(names[0]) if names[0] else get("min", -math.inf)
            high = survey.scalar(names[1]) if names[1] else get("max", math.inf)
            if low is None or high is None or not low <= high:
                return None
            return Activation(only, "clip", low, high)
        case "PRelu":
            slope = along(survey, node.inputs[1], x, axis)
            return None if slope is None else Activation(only, "prelu", slope=slope)
        case "LeakyRelu" if survey.shape(x):
            return Activation(
                only, "prelu", slope=np.full(survey.shape(x)[axis], get("alpha", 0.01))
            )
        case "Gelu":
            return Activation(only, "gelu_tanh" if get("approximate") == "tanh" else "gelu")
        case "Swish" if get("alpha", 1) == 1:
            return Activation(only, "silu")
        case "Sigmoid":
            gate = survey.sole_reader(node.outputs[0], "Mul")
            return Activation((node, gate), "silu") if gate and x in gate.inputs else None
    return None


def factor(survey: Survey, node: Node, x: str) -> float | None:
    """What a Mul or Div by one constant multiplies x by."""
    if not survey.is_a(node, "Mul", "Div") or survey.shape(node.outputs[0]) != survey.shape(x):
        return None
    c = survey.scalar(other_input(node, x))
    if not c or not math.isfinite(c):
        return None
    return c if node.op == "Mul" else 1 / c if node.inputs[0] == x else None


def _spelled_gelu(survey: Survey, x: str) -> Activation | None:
    """The product of x, 1/2 and 1 + erf(x / sqrt 2), in any order."""
    for first in survey.readers(x):
        root_half = math.isclose(factor(survey, first, x) or 0, math.sqrt(0.5), rel_tol=2**-23)
        line = root_half and _line(survey, first, "Erf", "Add", "Mul")
        if not line or survey.scalar(other_input(line[1], line[0].outputs[0])) != 1:
            continue
        gate, product = line[1].outputs[0], line[2]
        other, last = other_input(product, gate), survey.sole_reader(product.outputs[0], "Mul")
        halved = survey.makers.get(other)
        if (
            halved
            and x in halved.inputs
            and factor(survey, halved, x) == 0.5
            and survey.readers(other) == [product]
        ):
            nodes = (halved, first, *line)
        elif (last and other == x and factor(survey, last, product.outputs[0]) == 0.5) or (
            last and x in last.inputs and factor(survey, product, gate) == 0.5
        ):
            nodes = (first, *line, last)
        else:
            continue
        if survey.shape(nodes[-1].outputs[0]) == survey.shape(x):
            return Activation(nodes, "gelu")
    return None
