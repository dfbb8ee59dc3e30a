"""Inlining a model's local functions, so that every node is an operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..errors import RefnxError
from ..graph import limits
from ..graph.ir import Graph, Node


@dataclass(frozen=True)
class Reference:
    """Stands for an attribute of the calling node."""

    name: str


@dataclass(frozen=True, eq=False)
class Function:
    body: Graph
    defaults: dict[str, Any]


def inlined(graph: Graph, functions: Mapping[tuple[str, str], Function]) -> Graph:
    """A tensor `t` inside a call whose first output is `y` gets the name `y/t`."""
    graphs = [graph, *(inner for node in graph.all_nodes() for inner in node.subgraphs())]
    inliner = _Inliner(functions, {name for g in graphs for name in (*g.defined(), *g.captured())})
    limits.NODES.require(inliner.count(graph, 0))
    return inliner.graph(graph, {}, "", {}, 0)


class _Inliner:
    def __init__(self, functions: Mapping[tuple[str, str], Function], taken: set[str]) -> None:
        self._functions, self._taken = functions, taken
        self._counts: dict[Graph, int] = {}

    def count(self, graph: Graph, depth: int) -> int:
        """The nodes that inlining would visit, without making them."""
        limits.DEPTH.require(depth)
        if graph not in self._counts:
            called = (self._functions.get((node.domain, node.op)) for node in graph.nodes)
            inner = [f.body for f in called if f] + [g for n in graph.nodes for g in n.subgraphs()]
            self._counts[graph] = len(graph.nodes) + sum(self.count(g, depth + 1) for g in inner)
        return self._counts[graph]

    def graph(
        self, graph: Graph, outer: dict[str, str], prefix: str, given: dict[str, Any], depth: int
    ) -> Graph:
        """`outer` renames what it captures, and `given` has the calling node's attributes."""
        names = {name: outer[name] for name in graph.captured() if name in outer}
        if prefix:
            names |= {name: self._fresh(prefix + name) for name in sorted(graph.defined())}
        inputs, outputs = (
            tuple(replace(port, name=names.get(port.name, port.name)) for port in ports)
            for ports in (graph.inputs, graph.outputs)
        )
        weights = {names.get(name, name): array for name, array in graph.weights.items()}
        nodes = tuple(self._nodes(graph, names, prefix, given, depth))
        return Graph(inputs, outputs, nodes, weights)

    def _nodes(
        self, graph: Graph, names: dict[str, str], prefix: str, given: dict[str, Any], depth: int
    ) -> Iterator[Node]:
        limits.DEPTH.require(depth)
        for node in graph.nodes:
            attributes = {}
            for key, value in node.attributes.items():
                if isinstance(value, Graph):
                    attributes[key] = self.graph(value, names, prefix, given, depth + 1)
                elif not isinstance(value, Reference):
                    attributes[key] = value
                elif value.name in given:
                    attributes[key] = given[value.name]
            inputs, outputs = (
                tuple(names.get(name, name) for name in side)
                for side in (node.inputs, node.outputs)
            )
            name = node.name and prefix + node.name
            renamed = Node(node.op, inputs, outputs, attributes, name, node.domain)
            function = self._functions.get((node.domain, node.op))
            yield from self._call(renamed, function, depth + 1) if function else [renamed]

    def _call(self, node: Node, function: Function, depth: int) -> Iterator[Node]:
        body = function.body
        if len(node.inputs) > len(body.inputs) or len(node.outputs) > len(body.outputs):
            counts = f"{len(body.inputs)} inputs and {len(body.outputs)} outputs"
            raise RefnxError(f"{node}: its function has {counts}")
        prefix = f"{next(filter(None, node.outputs), node.op)}/"
        names = {port.name: "" for port in body.inputs}
        names.update(zip(list(names), node.inputs, strict=False))
        copies = []
        for port, actual in zip(body.outputs, node.outputs, strict=False):
            if actual and names.setdefault(port.name, actual) != actual:
                copies.append(Node("Identity", (names[port.name],), (actual,)))
        for name in sorted(body.defined() - names.keys()):
            names[name] = self._fresh(prefix + name)
        yield from self._nodes(body, names, prefix, function.defaults | node.attributes, depth)
        yield from copies

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        return name
