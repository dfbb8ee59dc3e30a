"""The quantised graph, with the baseline's nodes in place of some pieces."""

from collections.abc import Collection
from dataclasses import replace

from ...graph.ir import Graph, Node, topologically_sorted
from ...operators.quantised import dequantise_node, quantise_node
from ...operators.shapes import identity_node
from ...operators.traits import Trait
from .pieces import Piece, Pieces
from .tensors import SUFFIX, Versions


def spliced(pieces: Pieces, kept: Collection[Piece]) -> Graph:
    """What ONNX Runtime's quantiser writes with the same grids, if it excludes those pieces.

    So in QDQ form a tensor stays rounded, for all its readers, while any quantised piece has it.
    """
    return _Splice(pieces, set(kept)).graph()


class _Splice:
    def __init__(self, pieces: Pieces, kept: set[Piece]) -> None:
        self._pieces, self._graph = pieces, pieces.model.graph
        self._weights = dict(self._graph.weights)
        self._producers = {name: step.node for name, step in pieces.model.plan.producers.items()}
        self._taken = self._graph.defined()
        # The graph's name for each weight and inner tensor of the baseline that it now has.
        self._names: dict[str, str] = {}
        quantised = [piece for piece in pieces.quantised if piece not in kept]
        self._still_read = {name for p in quantised for step in p.steps for name in step.inputs}
        on_grids = pieces.on_grids(quantised)
        restored = kept | {p for p in pieces.followers if set(p.inputs_on_grids) - on_grids}
        in_order = [piece for piece in pieces.all if piece in restored]
        # The tensors that are computed in floats, by the name that they then have.
        self._floats = {x: x.source for x in pieces.versions.values() if x.source not in x.integers}
        self._aliases = {
            name: each.source
            for each in self._floats.keys() - on_grids
            for name in each.dequantised
        }
        for each in (x for piece in in_order for x in piece.makes):
            if each not in self._floats or each not in on_grids:
                self._make_in_floats(each)
        for piece in in_order:
            for node in piece.originals:
                self._restore(piece, node)

    def graph(self) -> Graph:
        """Without the nodes and weights that nothing reads any more."""
        nodes, wanted = list[Node](), [port.name for port in self._graph.outputs]
        needed, seen = set(wanted), set[Node]()
        for name in wanted:
            # An output, and what a subgraph reads, must keep its name.
            node = self._producers.get(name)
            if name in self._aliases:
                node = identity_node(self._aliases[name], name, "")
            if node is None or node in seen:
                continue
            seen.add(node)
            if not self._aliases.keys().isdisjoint(node.inputs):
                node = replace(node, inputs=tuple(self._aliases.get(n, n) for n in node.inputs))
            nodes.append(node)
            wanted += (new := [n for n in dict.fromkeys(node.reads()) if n not in needed])
            needed.update(new)
        needed.update(port.name for port in self._graph.inputs)
        weights = {name: array for name, array in self._weights.items() if name in needed}
        ordered = topologically_sorted(nodes[::-1], set(weights))
        return replace(self._graph, nodes=ordered, weights=weights)

    def _make_in_floats(self, each: Versions) -> None:
        """Under the baseline's name. Others may still read the integers that a piece computed."""
        name = each.original if each.original in each.names else self._fresh(each.original)
        self._floats[each] = name
        self._aliases |= dict.fromkeys(each.dequantised, name)
        if each.grid and each.source in each.integers:
            self._producers[each.source] = quantise_node(name, *each.grid, each.source)
        else:
            self._aliases[each.source] = name
        self._aliases.pop(name, None)

    def _restore(self, piece: Piece, node: Node) -> None:
        made = {each.original: self._floats[each] for each in piece.makes}
        inputs = tuple(name and self._read(piece, name) for name in node.inputs)
        outputs = tuple(name and (made.get(name) or self._own(name)) for name in node.outputs)
        restored = replace(node, inputs=inputs, outputs=outputs)
        self._producers |= dict.fromkeys(filter(None, outputs), restored)

    def _read(self, piece: Piece, name: str) -> str:
        """The graph's name for the floats that stand for a tensor of the baseline."""
        if (each := self._pieces.by_original.get(name)) is None:
            return self._shared_weight(piece, name) or self._own(name)
        if dequantised := [version for version in each.dequantised if version in piece.reads]:
            return dequantised[0]
        if each in self._floats or each.dequantised:
            return self._floats.get(each) or each.dequantised[0]
        assert each.grid
        own = self._own(name)
        self._producers[own] = dequantise_node(each.source, *each.grid, own)
        return own

    def _shared_weight(self, piece: Piece, name: str) -> str | None:
        """A weight stays dequantised while a quantised piece reads it so."""
        steps = (step for step in piece.steps if Trait.QUANTISATION in step.traits)
        made = (step.node.outputs[0] for step in steps if step.inputs[0] == name + SUFFIX)
        return next((version for version in made if version in self._still_read), None)

    def _own(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = self._fresh(name)
            if name in (weights := self._pieces.baseline.graph.weights):
                self._weights[self._names[name]] = weights[name]
        return self._names[name]

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
