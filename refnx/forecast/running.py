"""Running a graph with a hand on its tensors, and measuring how far its outputs move."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from softfloat.protocol import Array, Engine

from ..audit.deviation import Deviation, norm
from ..execution.executor import Step
from ..execution.plan import Plan
from ..graph.containers import TENSORS
from ..graph.values import FORMAT_OF, to_array, to_value

# From a tensor, and the inputs of the node that made it, to what takes its place.
Change: TypeAlias = Callable[[Array, Sequence[Any]], Array]
Changes: TypeAlias = Mapping[str, Sequence[Change]]


def walk(
    plan: Plan, engine: Engine, feeds: Mapping[str, Array], changes: Changes
) -> Iterator[tuple[Step, list[Any], dict[str, Array]]]:
    """Yield each step with its inputs, and the tensors among its outputs."""

    def changed(name: str, value: Any, inputs: Sequence[Any]) -> Any:
        for change in changes.get(name, ()):
            value = to_value(engine, np.asarray(change(to_array(value), inputs)))
        return value

    given = {**plan.graph.weights, **feeds}
    live = {name: changed(name, to_value(engine, x), ()) for name, x in given.items()}
    for step in plan.steps:
        inputs = [live[name] if name else None for name in step.inputs]
        made = {name: changed(name, x, inputs) for name, x in step.run(engine, inputs).items()}
        live.update(made)
        for name in step.last_uses:
            live.pop(name, None)
        yield step, inputs, {n: to_array(x) for n, x in made.items() if isinstance(x, TENSORS)}


def outputs_of(
    plan: Plan, engine: Engine, feeds: Mapping[str, Array], changes: Changes
) -> dict[str, Array]:
    names = {port.name for port in plan.graph.outputs}
    found = {**plan.graph.weights, **feeds}
    for _, _, made in walk(plan, engine, feeds, changes):
        found.update((name, x) for name, x in made.items() if name in names)
    return {port.name: found[port.name] for port in plan.graph.outputs}


def distance(expected: Array, actual: Array, limit: float = math.inf) -> float:
    """Relative L2 over the expected values below `limit`, or for integers the share that differ.

    It is infinite if the shapes differ, or if an infinity or NaN has come or gone.
    """
    if expected.shape != actual.shape:
        return math.inf
    if expected.dtype not in FORMAT_OF:
        return np.count_nonzero(expected != actual) / max(expected.size, 1)
    if limit < math.inf:
        counted = np.abs(expected) < limit
        expected, actual = expected[counted], actual[counted]
    deviation = Deviation(expected, actual)
    # Against nothing but zeros, only the absolute error means anything.
    return deviation.relative if deviation.values.any() else float(norm(deviation.errors))
