"""Giving a baseline the names that a quantiser has changed."""

from dataclasses import replace

from ..graph.ir import Model
from ..operators.registry import traits_of
from ..operators.traits import Trait


def with_names_of(baseline: Model, model: Model) -> Model:
    """A lookup in quantised weights may have its own name. Its readers tell what it stands for."""
    ours, theirs = model.graph, baseline.graph
    taken, defined = theirs.defined(), ours.defined()
    looked_up = {
        name
        for node in ours.nodes
        if Trait.BLOCK_WEIGHTS in traits_of(node, model.opsets)
        for name in node.outputs
        if name not in taken
    }
    # What a subgraph reads must keep its name.
    defined.update(
        n for node in theirs.nodes for graph in node.subgraphs() for n in graph.captured()
    )
    twins = {(node.operator, node.outputs): node for node in theirs.nodes}
    names = {
        old: new
        for node in ours.nodes
        if (twin := twins.get((node.operator, node.outputs)))
        for old, new in zip(twin.inputs, node.inputs, strict=False)
        if new in looked_up and old not in defined and old not in theirs.weights
    }
    if not names or len(set(names.values())) < len(names):
        return baseline

    def renamed(each: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in each)

    nodes = (replace(n, inputs=renamed(n.inputs), outputs=renamed(n.outputs)) for n in theirs.nodes)
    return replace(baseline, graph=replace(theirs, nodes=tuple(nodes)))
