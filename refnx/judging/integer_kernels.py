"""What kernels do that read integers, where the model dequantises them first."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from ..execution.executor import Step
from ..operators.microsoft.quantised_products import WITH_FLOAT_SUMS
from ..operators.quantised import dequantise_with_offset, softmax_scale
from .causes import Hypothesis, cause
from .evidence import Evidence
from .habits import Habit
from .kernel_model import KernelModel
from .quantisation import dequantises
from .region import Region


def integer_kernels(evidence: Evidence, wider: Iterable[Region]) -> Iterator[Habit]:
    """Such a kernel scales the integers and their zero point apart. So a value near zero has the
    absolute error of one at the end of the grid. Another kind dequantises, and sums in floats."""
    region = evidence.region
    if (steps := _with_float_sums(region.steps)) != list(region.steps):
        how = "if the integers are dequantised first, and summed as floats"
        model = KernelModel(operands=region.coarsest)
        yield Habit(how, evidence.check(model, replace(region, steps=steps)))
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


def _with_float_sums(steps: Iterable[Step]) -> list[Step]:
    return [
        replace(
            step, operator=replace(step.operator, function=WITH_FLOAT_SUMS[step.operator.function])
        )
        if step.operator.function in WITH_FLOAT_SUMS
        else step
        for step in steps
    ]


@cause
def whole_softmax_scale(region: Region) -> Iterator[Hypothesis]:
    """ONNX Runtime's kernel multiplies by floor(1 / scale), which costs up to a step."""
    name = softmax_scale([step.node for step in region.steps])
    if name and name in region.inputs and region.inputs[name].size == 1:
        scale = np.asarray(1 / np.floor(1 / region.inputs[name]))
        variant = replace(region, inputs={**region.inputs, name: scale})
        how = "1 / scale rounded down to a whole number"
        yield Hypothesis("softmax-scale", how, KernelModel(), variant=variant)
