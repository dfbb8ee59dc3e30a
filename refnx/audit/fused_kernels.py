"""Runs whose kernels do not read the tensors that their dump shows.

Asked for every tensor, a runtime may compute some on the side and still run its fused kernel. One
that works in a narrow type may show wider values than it passes on.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from softfloat.formats import Format

from ..execution.executor import Step
from ..judging.element_errors import ElementErrors
from ..judging.error_checks import by_bounds
from ..judging.kernel_model import SHORT_NAMES, KernelModel
from ..judging.region import Region
from ..judging.verdicts import Finding
from ..operators.traits import Trait

# Enough for a normalisation that is spelled out.
_MOST_FUSED = 10
_MOST_UNITS = 256


def fusions(last: Step, producer: Callable[[str], Step | None]) -> Iterator[set[str]]:
    """The tensors that a kernel may have skipped: none, then those after each earlier tensor."""
    yield set()
    steps, tried = [last], [set[str]()]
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


def reconsidered(regions: Iterable[Region], held_in: Sequence[Format]) -> Finding | None:
    """`regions` are a fault's own, then wider ones. Other nodes compute in the types `held_in`."""
    narrowed = None
    for fused, region in enumerate(regions):
        if not region.format:
            return None
        deviation, own = ElementErrors(region.expected, region.actual), region.coarsest
        # A fused kernel in its own types is tried first. The fault's own region has failed that.
        storages = [own if region.narrow else None] if fused else []
        for storage in storages if narrowed else [*storages, *held_in]:
            # Bounds through many nodes can be too wide to say anything.
            if deviation.relative > _MOST_UNITS * 2.0 ** -(storage or own).precision:
                continue
            if (
                not (check := by_bounds(region, deviation, KernelModel(storage=storage)))
                or not check.passed
            ):
                continue
            if storage not in held_in:
                detail = f"It is within bounds as one kernel, fused from {region.steps[0].node} on."
                return Finding("ok", detail, limit=check.limit)
            assert storage
            detail = (
                f"It is within the bounds of {SHORT_NAMES[storage]}, which other nodes compute in."
            )
            narrowed = Finding(
                "precision", detail, (f"{SHORT_NAMES[storage]}-operands",), "bounded"
            )
    return narrowed
