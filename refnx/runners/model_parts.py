"""A stretch of a model's nodes as a model of its own."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from softfloat.protocol import Array

from ..errors import RefnxError, listed
from ..graph.ir import Graph, Model, Node, Port
from ..operators.registry import traits_of
from ..operators.traits import Trait


class ModelParts:
    """Nodes that only make constants are repeated in each part that needs them, since runtimes
    choose other kernels for constant operands."""

    def __init__(self, model: Model, fed: Collection[str]) -> None:
        self._model, graph = model, model.graph
        self._ports = {port.name: port for port in graph.inputs}
        self._producers = {x: i for i, node in enumerate(graph.nodes) for x in node.outputs if x}
        self._last_read = {x: i for i, node in enumerate(graph.nodes) for x in node.reads()}
        self._outputs = {port.name for port in graph.outputs}
        self.constants = set(graph.weights).difference(fed)
        for node in graph.nodes:
            if self.constants.issuperset(node.reads()) and not self._is_random(node):
                self.constants.update(node.outputs)

    def part(self, start: int, stop: int, known: Mapping[str, Array]) -> Model:
        """Nodes `start` to `stop`. `known` has the feeds, and what earlier parts handed on."""
        graph = self._model.graph
        indices, outside = self._with_constants(range(start, stop), known)
        held = {**graph.weights, **known}
        if lacking := [name for name in outside if name not in held]:
            raise RefnxError(f"it cannot be cut at {listed(lacking)}: only tensors can cross a cut")
        weights = {name: held[name] for name in outside if name in self.constants}
        inputs = tuple(
            self._ports.get(name) or Port(name, held[name].dtype, held[name].shape)
            for name in outside
            if name not in weights
        )
        # The last node's too, or a runtime could drop that node unseen.
        outputs = tuple(
            Port(name)
            for index in range(start, stop)
            for name in graph.nodes[index].outputs
            if name and (index == stop - 1 or self.is_handed_on(name, stop))
        )
        nodes = tuple(graph.nodes[index] for index in sorted(indices))
        # Without its files, so that no runner takes the whole model's for it.
        name = str(self._model)
        return replace(
            self._model, graph=Graph(inputs, outputs, nodes, weights), source=name, files=()
        )

    def is_handed_on(self, name: str, stop: int) -> bool:
        later = self._last_read.get(name, -1) >= stop and name not in self.constants
        return later or name in self._outputs

    def _with_constants(self, own: range, known: Collection[str]) -> tuple[set[int], list[str]]:
        """(the nodes to run, the tensors that they read and do not make)."""
        indices, pending, outside = set(own), list(reversed(own)), dict[str, None]()
        while pending:
            for name in self._model.graph.nodes[pending.pop()].reads():
                if (index := self._producers.get(name)) in indices:
                    continue
                if index is not None and name in self.constants and name not in known:
                    indices.add(index)
                    pending.append(index)
                else:
                    outside[name] = None
        return indices, [name for name in outside if self._producers.get(name) not in indices]

    def _is_random(self, node: Node) -> bool:
        within = (inner for graph in node.subgraphs() for inner in graph.all_nodes())
        return any(Trait.RANDOM in traits_of(x, self._model.opsets) for x in (node, *within))
