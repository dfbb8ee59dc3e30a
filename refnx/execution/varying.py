"""What follows from the values of a graph's inputs, and what from weights and shapes alone."""

from collections.abc import Iterable

from ..graph.ir import Graph
from ..operators.traits import Trait
from .executor import Step


def varying_tensors(graph: Graph, steps: Iterable[Step]) -> set[str]:
    """The inputs that have no weight, and all that their values or random numbers can change."""
    varying = {port.name for port in graph.required_inputs()}
    for step in steps:
        reads = Trait.READS_SHAPE not in step.traits and not varying.isdisjoint(step.inputs)
        if reads or Trait.RANDOM in step.traits:
            varying.update(filter(None, step.node.outputs))
    return varying
