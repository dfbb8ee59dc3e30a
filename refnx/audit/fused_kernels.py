"""The groups of nodes that a runtime may have fused, though its dump shows what lies between."""

from collections.abc import Callable, Iterator

from ..execution.executor import Step
from ..judging.quantisation import dequantises, quantises
from ..operators.traits import Trait

# Enough for a normalisation that is spelled out.
_MOST_FUSED = 10


def fusions(last: Step, producer: Callable[[str], Step | None]) -> Iterator[set[str]]:
    """The tensors that a kernel may have skipped: those of a quantised group, and those after each
    earlier tensor."""
    steps, tried = [last], [set[str]()]
    for group in _quantised_groups(last, producer):
        if group not in tried:
            tried.append(group)
            yield group
    for step in steps:
        for earlier in filter(None, map(producer, step.inputs)):
            fusable = earlier.inputs and Trait.PRODUCT not in earlier.traits
            if fusable and len(steps) < _MOST_FUSED and all(earlier is not s for s in steps):
                steps.append(earlier)
    for start in dict.fromkeys(name for step in steps[1:] for name in step.inputs if name):
        reached = [start]
        for name in reached:
            made = (n for step in steps[1:] if name in step.inputs for n in step.node.outputs)
            reached += [n for n in made if n and n not in reached]
        if set(reached[1:]) not in tried:
            tried.append(set(reached[1:]))
            yield tried[-1]


def _quantised_groups(last: Step, producer: Callable[[str], Step | None]) -> Iterator[set[str]]:
    """The floats between dequantised integers and `last`, which an integer kernel never holds.

    Each group reaches one node further back than the one before.
    """
    hidden, edge, size = set[str](), [last], 1
    while edge:
        made = {n: step for each in edge for n in each.inputs if (step := producer(n))}
        new = {n: step for n, step in made.items() if step.inputs and n not in hidden}
        edge = [step for step in new.values() if not dequantises(step) and not quantises(step)]
        if (size := size + len(edge)) > _MOST_FUSED:
            return
        hidden = hidden | {name for name, step in new.items() if not quantises(step)}
        if any(map(dequantises, new.values())):
            yield hidden
