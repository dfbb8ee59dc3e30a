"""Cutting a graph into regions, each of which is one tuned kernel or one node of the reference."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...graph.ir import Node
from ..shape_inference import Survey
from . import patterns
from .attention import Attention, find_attention, is_row_softmax
from .patterns import Activation, Affine, Chain, Norm, after


@dataclass(frozen=True)
class Region(Chain):
    """kind(input step(x)), then * scale + offset, + residual, and the activation."""

    kind: str
    x: str = ""
    # The node that the kernel computes, and the axis of its channels.
    anchor: Node | None = None
    axis: int = 1
    before: Affine | None = None
    silu_before: bool = False
    scaling: Affine | None = None
    residual: str = ""
    activation: Activation | None = None


def find_regions(survey: Survey, opset: int) -> list[Region | Attention]:
    """In an order that can run."""
    order = {step.node: index for index, step in enumerate(survey.steps)}
    finder = _Finder(survey, opset)
    # Attention goes first, since it takes in scalings that come before its products.
    for node in order:
        finder.claim(find_attention(survey, node, opset))
    for node in order:
        if node not in finder.claimed and not finder.claim(finder.starting_at(node)):
            finder.claim(Region((node,), "reference", anchor=node))
    return sorted(finder.regions, key=lambda region: order[region.nodes[-1]])


class _Finder:
    def __init__(self, survey: Survey, opset: int) -> None:
        self.survey, self.opset = survey, opset
        self.regions: list[Region | Attention] = []
        self.claimed: set[Node] = set()

    def claim(self, region: Region | Attention | None) -> bool:
        if region is None or self.claimed.intersection(region.nodes):
            return False
        self.regions.append(region)
        self.claimed.update(region.nodes)
        return True

    def starting_at(self, node: Node) -> Region | None:
        survey = self.survey
        x = next((name for name in node.inputs if name and name not in survey.constants), "")
        if not survey.is_plain(x) or not survey.is_a(node, node.op):
            return None
        last = len(survey.shape(x)) - 1
        if self._is_conv(node, x):
            return self._ending(Region((node,), "conv", x, node, 1))
        if survey.is_a(node, "MatMul", "Gemm"):
            return self._product(node, x)
        if self._is_pool(node, x):
            return Region((node,), "pool", x, node)
        if is_row_softmax(survey, node, self.opset):
            return Region((node,), "softmax", x, node)
        if norm := self._free(patterns.layer_norm(survey, node, x, last)):
            return Region(norm.nodes, "layer_norm", x, before=norm)
        # The likelier axis of channels goes first: an image's is 1, and a sequence's the last.
        axes = [1, last] if last > 2 else [2, 1] if last == 2 else [last]
        for axis in axes:
            if region := self._pointwise(node, x, axis):
                return region
        return None

    def _free(self, chain: patterns.Found | None) -> patterns.Found | None:
        return None if chain is None or self.claimed.intersection(chain.nodes) else chain

    def _is_conv(self, node: Node, x: str) -> bool:
        fixed = all(name in self.survey.constants for name in node.inputs[1:] if name)
        return self.survey.is_a(node, "Conv") and fixed and len(self.survey.shape(x)) in (3, 4)

    def _is_pool(self, node: Node, x: str) -> bool:
        shape, result = self.survey.shape(x), self.survey.shape(node.outputs[0])
        if node.op == "ReduceMean":
            axes = self.survey.constants.get(node.inputs[-1], node.attributes.get("axes", ()))
            return (
                len(shape) == 4
                and sorted(a % 4 for a in axes) == [2, 3]
                and result[:2] == shape[:2]
            )
        pools = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
        return node.op in pools and len(shape) in (3, 4)

    def _product(self, node: Node, x: str) -> Region | None:
        survey = self.survey
        a, b, *c = filter(None, node.inputs)
        last = len(survey.shape(node.outputs[0])) - 1
        if (
            not (survey.is_plain(a) and survey.is_plain(b))
            or min(len(survey.shape(n)) for n in (a, b)) < 2
        ):
            return None
        if a != x or b not in survey.constants or len(survey.shape(b)) != 2:
            return Region((node,), "matmul", x, node) if node.op == "MatMul" else None
        if node.attributes.get("transA"):
            return None
        if c and patterns.along(survey, c[0], node.outputs[0], last) is None:
            return None
        return self._ending(Region((node,), "linear", x, node, last))

    def _pointwise(self, node: Node, x: str, axis: int) -> Region | None:
        survey = self.survey
        if activation := self._free(patterns.activation(survey, node, x, axis)):
            before, nodes = None, activation.nodes
        else:
            norm = patterns.group_norm(survey, node, x, axis)
            before = self._free(norm or patterns.affine(survey, node, x, axis))
            if before is None:
                if not (residual := self._residual(node, x)):
                    return None
                return self._activated(
                    Region((node,), "pointwise", x, None, axis, residual=residual)
                )
            axis = 1 if isinstance(before, Norm) else axis
            activation = self._free(after(survey, before.output, axis, patterns.activation))
            nodes = before.nodes + (activation.nodes if activation else ())
        result, silu = nodes[-1].outputs[0], activation is not None and activation.name == "silu"
        conv = survey.sole_reader(result, "Conv")
        if conv and axis == 1 and (silu or not activation) and self._is_conv(conv, result):
            return self._ending(Region((*nodes, conv), "conv", x, conv, 1, before, silu))
        return Region(nodes, "pointwise", x, None, axis, before, activation=activation)

    def _residual(self, node: Node | None, y: str) -> str:
        if node is None or node in self.claimed or not self.survey.is_a(node, "Add"):
            return ""
        other = patterns.other_input(node, y)
        return other if other != y and self.survey.kinds[other] == self.survey.kinds[y] else ""

    def _ending(self, region: Region) -> Region:
        """With the output step that follows it."""
        # A GELU's first node is a scaling too, but then its input has a second reader.
        if scaling := self._free(after(self.survey, region.output, region.axis, patterns.affine)):
            region = replace(region, nodes=region.nodes + scaling.nodes, scaling=scaling)
        add = self.survey.sole_reader(region.output, "Add")
        if (residual := self._residual(add, region.output)) and add:
            region = replace(region, nodes=(*region.nodes, add), residual=residual)
        return self._activated(region)

    def _activated(self, region: Region) -> Region:
        activation = self._free(after(self.survey, region.output, region.axis, patterns.activation))
        if activation is None:
            return region
        return replace(region, nodes=region.nodes + activation.nodes, activation=activation)
