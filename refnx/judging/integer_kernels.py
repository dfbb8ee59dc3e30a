"""The habit of kernels that read integers, where the model dequantises them first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ..operators.quantised import dequantise_with_offset
from .evidence import Evidence
from .habits import Habit
from .kernel_model import KernelModel
from .quantisation import dequantises
from .region import Region


def integer_kernels(evidence: Evidence, wider: Iterable[Region]) -> Iterator[Habit]:
    """Such a kernel scales the integers and their zero point apart. So a value near zero has the
    absolute error of one at the end of the grid."""
    for region in chain([evidence.region], wider):
        if not any(map(dequantises, region.steps)):
            continue
        steps = [
            replace(step, operator=replace(step.operator, function=dequantise_with_offset))
            if dequantises(step)
            else step
            for step in region.steps
        ]
        how = f"if zero points are scaled apart from the integers, from {steps[0].node} on"
        yield Habit(how, evidence.check(KernelModel(), replace(region, steps=steps)))
