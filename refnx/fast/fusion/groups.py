"""Partitioning a graph into groups of nodes, each of which one kernel computes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...graph.ir import Node
from ..shape_inference import TypedGraph
from . import patterns
from .attention import find_attention, is_row_softmax
from .patterns import Activation, Affine, Chain, Found, Norm, is_a, sole_reader


@dataclass(frozen=True)
class FusionGroup(Chain):
    """activation(kernel(silu(before(x))) * scale + offset + residual). Each part is optional."""

    kernel: str
    x: str = ""
    # The convolution or matrix product, and the axis of the channels.
    anchor: Node | None = None
    axis: int = 1
    before: Affine | None = None
    input_silu: bool = False
    scaling: Affine | None = None
    residual: str = ""
    activation: Activation | None = None


@dataclass(frozen=True)
class Selection(Chain):
    """One index of an axis, which needs no copy."""

    axis: int
    index: int


def find_groups(graph: TypedGraph, opset: int) -> list[Chain]:
    """In topological order. A bare Chain is one node that has no tuned kernel."""
    order = {node: index for index, node in enumerate(graph.steps)}
    finder = _Finder(graph, opset)
    # Attention goes first, since it absorbs the scalings before its products.
    for node in order:
        finder.claim(find_attention(graph, node, opset))
    for node in order:
        if node not in finder.claimed and not finder.claim(finder.starting_at(node)):
            finder.claim(Chain((node,)))
    return sorted(finder.groups, key=lambda group: order[group.nodes[-1]])


class _Finder:
    def __init__(self, graph: TypedGraph, opset: int) -> None:
        self.graph, self.opset = graph, opset
        self.groups: list[Chain] = []
        self.claimed: set[Node] = set()

    def claim(self, group: Chain | None) -> bool:
        if group is None or self.claimed.intersection(group.nodes):
            return False
        self.groups.append(group)
        self.claimed.update(group.nodes)
        return True

    def starting_at(self, node: Node) -> Chain | None:
        graph = self.graph
        x = next((name for name in node.inputs if name and name not in graph.constants), "")
        if not graph.kernels_accept(x) or not is_a(graph, node):
            return None
        last = len(graph.shape(x)) - 1
        if node.op == "Gather" and node.inputs[1] in graph.constants:
            axis, index = node.attributes.get("axis", 0), graph.constants[node.inputs[1]]
            return None if index.ndim else Selection((node,), axis, int(index))
        if self._is_conv(node, x):
            return self._with_output_step(FusionGroup((node,), "conv", x, node, 1))
        if is_a(graph, node, "MatMul", "Gemm"):
            return self._product(node, x)
        if self._is_pool(node, x):
            return FusionGroup((node,), "pool", x)
        if is_row_softmax(graph, node, self.opset):
            return FusionGroup((node,), "softmax", x)
        if norm := self._unclaimed(patterns.layer_norm(graph, node, x, last)):
            return FusionGroup(norm.nodes, "layer_norm", x, before=norm)
        # The likelier axis of channels goes first: an image's is 1, and a sequence's the last.
        axes = [1, last] if last > 2 else [2, 1] if last == 2 else [last]
        for axis in axes:
            if group := self._pointwise(node, x, axis):
                return group
        return None

    def _unclaimed(self, chain: Found | None) -> Found | None:
        return None if chain is None or self.claimed.intersection(chain.nodes) else chain

    def _after(self, chain: Chain, axis: int, match: Callable[..., Found | None]) -> Found | None:
        return self._unclaimed(patterns.following(self.graph, chain.output, axis, match))

    def _is_conv(self, node: Node, x: str) -> bool:
        fixed = all(name in self.graph.constants for name in node.inputs[1:] if name)
        return is_a(self.graph, node, "Conv") and fixed and len(self.graph.shape(x)) in (3, 4)

    def _is_pool(self, node: Node, x: str) -> bool:
        shape, result = self.graph.shape(x), self.graph.shape(node.outputs[0])
        if node.op == "ReduceMean":
            axes = self.graph.constants.get(node.inputs[-1], node.attributes.get("axes", ()))
            spatial = len(shape) == 4 and sorted(a % 4 for a in np.ravel(axes)) == [2, 3]
            return spatial and result[:2] == shape[:2]
        pools = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
        return node.op in pools and len(shape) in (3, 4)

    def _product(self, node: Node, x: str) -> FusionGroup | None:
        graph = self.graph
        a, b, *c = filter(None, node.inputs)
        last = len(graph.shape(node.outputs[0])) - 1
        if not all(graph.kernels_accept(name) and len(graph.shape(name)) > 1 for name in (a, b)):
            return None
        if a != x or b not in graph.constants or len(graph.shape(b)) != 2:
            return FusionGroup((node,), "matmul", x) if node.op == "MatMul" else None
        if node.attributes.get("transA"):
            return None
        if c and patterns.channel_vector(graph, c[0], node.outputs[0], last) is None:
            return None
        return self._with_output_step(FusionGroup((node,), "linear", x, node, last))

    def _pointwise(self, node: Node, x: str, axis: int) -> FusionGroup | None:
        graph = self.graph
        if activation := self._unclaimed(patterns.activation(graph, node, x, axis)):
            before, nodes = None, activation.nodes
        else:
            norm = patterns.group_norm(graph, node, x)
            before = self._unclaimed(norm or patterns.affine(graph, node, x, axis))
            if before is None:
                added = self._residual(node, x)
                group = FusionGroup((node,), "pointwise", x, axis=axis, residual=added)
                return self._with_activation(group) if added else None
            axis = 1 if isinstance(before, Norm) else axis
            activation = self._after(before, axis, patterns.activation)
            nodes = before.nodes + (activation.nodes if activation else ())
        result, silu = nodes[-1].outputs[0], activation is not None and activation.name == "silu"
        conv = sole_reader(graph, result, "Conv")
        if conv and axis == 1 and (silu or not activation) and self._is_conv(conv, result):
            group = FusionGroup((*nodes, conv), "conv", x, conv, 1, before, silu)
            return self._with_output_step(group)
        return FusionGroup(nodes, "pointwise", x, None, axis, before, activation=activation)

    def _residual(self, node: Node | None, y: str) -> str:
        if node is None or node in self.claimed or not is_a(self.graph, node, "Add"):
            return ""
        other = patterns.other_input(node, y)
        return other if other != y and self.graph.types[other] == self.graph.types[y] else ""

    def _with_output_step(self, group: FusionGroup) -> FusionGroup:
        # A GELU's first node is a scaling too, but then its input has a second reader.
        if scaling := self._after(group, group.axis, patterns.affine):
            group = replace(group, nodes=group.nodes + scaling.nodes, scaling=scaling)
        add = sole_reader(self.graph, group.output, "Add")
        if (residual := self._residual(add, group.output)) and add:
            group = replace(group, nodes=(*group.nodes, add), residual=residual)
        return self._with_activation(group)

    def _with_activation(self, group: FusionGroup) -> FusionGroup:
        activation = self._after(group, group.axis, patterns.activation)
        if activation is None:
            return group
        return replace(group, nodes=group.nodes + activation.nodes, activation=activation)
