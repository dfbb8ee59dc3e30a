"""The bounds that a KernelModel allows, from running the recipes on the bounds engine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Engine, Tensor

from ...execution.executor import Inputs, Step, Values
from ...execution.plan import Plan
from ...graph.values import to_value
from ...operators.registry import Scope
from ...operators.traits import Trait
from ..kernel_model import KernelModel
from .bounded import Bounded, finite_size
from .engine import BoundsEngine
from .scores import RoundedScoresEngine

# Horner's rule on Keys' cubic rounds partial results of up to 4.5, and multiplies them by up to 4.
# That costs each outer weight 32 units, and each inner one 8.
_HORNER_UNITS = 80
# The most that the four weights' magnitudes add up to.
_CUBIC_GAIN = 1.375


@dataclass(frozen=True)
class GraphBounds:
    # For each output, its bounds, or its value if it is not floating-point.
    outputs: list[Bounded | Array]
    # Whether a correct kernel could take another branch, which the bounds do not cover.
    undecided: bool


def derive(plan: Plan, feeds: Mapping[str, Array], model: KernelModel) -> GraphBounds:
    engine, names = engine_for(model, plan.steps), [port.name for port in plan.graph.outputs]
    given = {**plan.graph.weights, **feeds}
    with np.errstate(all="ignore"):
        found = {name: to_value(engine, given[name]) for name in names if name in given}
        for executed in plan.execute(engine, feeds, compute=bounded_step):
            found.update((name, x) for name, x in executed.outputs.items() if name in names)
    outputs = [
        Bounded.of(x.data) if isinstance(x, Tensor) else x for x in map(found.__getitem__, names)
    ]
    return GraphBounds(outputs, engine.undecided > 0)


def engine_for(model: KernelModel, steps: Iterable[Step]) -> BoundsEngine:
    kind = BoundsEngine if model.scores == F32 else RoundedScoresEngine
    return kind(model, rescaled=any(Trait.SCALES in step.traits for step in steps))


def bounded_step(step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
    """`step.run`, with room for the algorithms that kernels use in place of its recipe."""
    assert isinstance(engine, BoundsEngine)
    if isinstance(engine, RoundedScoresEngine):
        engine.begin(step)
    outputs = step.run(engine, inputs, scope)
    for name, y in outputs.items():
        if isinstance(y, Tensor) and step.traits & (Trait.RUNNING_SUM | Trait.CUBIC_SAMPLING):
            extra = _scan_error if Trait.RUNNING_SUM in step.traits else _horner_error
            bounds = Bounded.of(y.data).plus(extra(step, engine, *inputs))
            outputs[name] = engine.tensor(bounds, y.format)
    return outputs


def _scan_error(step: Step, engine: BoundsEngine, x: Tensor, axis: Array) -> Any:
    """Of a running sum that adds its terms one by one."""

    def running(terms: Array) -> Any:
        (total,) = step.run(engine, [engine.tensor(Bounded(terms), x.format), axis]).values()
        return total.data["value"]

    parts = Bounded.of(x.data)
    sizes, unit = finite_size(parts.value) + parts.worst, engine.sums(x.format).unit
    additions = np.maximum(running((sizes > 0) * 1.0) - 1, 0)
    return np.expm1(additions * np.log1p(unit)) * running(sizes)


def _horner_error(step: Step, engine: BoundsEngine, x: Tensor, grid: Tensor) -> Any:
    """Of cubic weights by Horner's rule, which cancels in the small ones."""
    parts, space = Bounded.of(x.data), tuple(range(2, x.ndim))
    largest = (finite_size(parts.value) + parts.worst).max(space, keepdims=True, initial=0)
    units = len(space) * _HORNER_UNITS * _CUBIC_GAIN ** (len(space) - 1)
    return units * engine.steps(x.format).unit * largest
