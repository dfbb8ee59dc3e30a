"""Running a graph with some of its tensors changed, and measuring how far its outputs move."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from softfloat.protocol import Array, Engine

from ..execution.executor import Executed, Inputs
from ..execution.plan import Plan
from ..graph.values import FORMAT_OF, to_array, to_value
from ..judging.element_errors import ElementErrors
from ..judging.metrics import norm

# From a tensor, and the inputs of the node that made it, to what takes its place.
Change: TypeAlias = Callable[[Array, Inputs], Array]
Changes: TypeAlias = Mapping[str, Sequence[Change]]


def perturbed(
    plan: Plan, engine: Engine, feeds: Mapping[str, Array], changes: Changes
) -> Iterator[Executed]:
    def replace(name: str, value: Any, inputs: Inputs) -> Any:
        for change in changes.get(name, ()):
            value = to_value(engine, np.asarray(change(to_array(value), inputs)))
        return value

    return plan.execute(engine, feeds, replace=replace)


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
    errors = ElementErrors(expected, actual)
    # Against nothing but zeros, only the absolute error means anything.
    return errors.relative if errors.values.any() else float(norm(errors.errors))
