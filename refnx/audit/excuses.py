"""Runs whose kernels do not read the tensors that their dump shows.

Asked for every tensor, a runtime may compute some on the side and still run its fused kernel. One
that works in a narrow type may show wider values than it passes on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from softfloat.formats import Format

from ..execution.executor import Step
from .allowance import by_bounds
from .deviation import Deviation
from .hypotheses import NAMES
from .regions import PRODUCTS, Region
from .verdicts import Finding

# Enough for a normalisation that is spelled out.
_MOST_FUSED = 10
_MOST_UNITS = 256


def fusions(last: Step, maker: Callable[[str], Step | None]) -> Iterator[set[str]]:
    """The tensors that a kernel may have skipped: none, then those after each earlier tensor."""
    yield set()
    steps, tried = [last], [set[str]()]
    for step in steps:
        for earlier in filter(None, map(maker, step.inputs)):
            fusable = earlier.inputs and not any(part in earlier.node.op for part in PRODUCTS)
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


def excused(regions: Iterable[Region], held_in: Sequence[Format]) -> Finding | None:
    """`regions` are a fault's own, then wider ones. Other nodes compute in the types `held_in`."""
    narrowed = None
    for fused, region in enumerate(regions):
        if not region.format:
            return None
        deviation, own = Deviation(region.expected, region.actual), region.coarsest
        # A fused kernel in its own types is tried first. The fault's own region has failed that.
        blurs = [own if region.narrow else None] if fused else []
        for blur in blurs if narrowed else [*blurs, *held_in]:
            # Bounds through many nodes can be too wide to say anything.
            if deviation.relative > _MOST_UNITS * 2.0 ** -(blur or own).precision:
                continue
            if not (check := by_bounds(region, deviation, blur=blur)) or not check.passed:
                continue
            if blur not in held_in:
                detail = f"It is within bounds as one kernel, fused from {region.steps[0].node} on."
                return Finding("ok", detail, limit=check.limit)
            assert blur
            detail = f"It is within the bounds of {NAMES[blur]}, which other nodes compute in."
            narrowed = Finding("precision", detail, (f"{NAMES[blur]}-operands",), "bounded")
    return narrowed
