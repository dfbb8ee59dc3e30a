"""Tensors that leave the narrow type's range, and the experiment that shows whether that matters.

A hazard's effect alone is put into the f32 run, and the outputs show the error. So one problem
cannot hide another, and an infinity that a Softmax or a Tanh absorbs raises no alarm.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..execution.executor import Step
from ..graph.ir import Node
from ..graph.values import to_array, to_value
from ..operators.traits import Trait
from .profile import Profile
from .recording import Change
from .type_rules import FLOAT32

# A tensor comes close if other inputs, this many times as large, would overflow it.
MARGIN = 4
# Each problem costs about two runs of the model to confirm, so only this many of one cause are.
MOST_CONFIRMED = 64


@dataclass(frozen=True, eq=False)
class Hazard:
    # The node that makes the tensor, or the first to read a constant or an input.
    node: Node
    tensor: str
    # A cause of the report, or "close".
    cause: str
    # Its effect, for each sample that should show it.
    changes: Mapping[int, Change]


def find_range_hazards(profile: Profile) -> list[Hazard]:
    found, seen = list[Hazard](), set[str]()
    every = range(len(profile.samples))
    limit = profile.limits.largest / MARGIN

    def underflowed(x: Array, _: Any) -> Array:
        return np.where(np.abs(x) < profile.limits.smallest_normal, profile.rounded(x), x)

    def saturated(x: Array, _: Any) -> Array:
        return profile.saturated(x)

    def infinite_above(size: float, x: Array, _: Any) -> Array:
        return np.where(np.abs(x) > size, np.copysign(FLOAT32.type(np.inf), x), x)

    infinite = partial(infinite_above, profile.limits.largest)

    def hazards(step: Step, name: str, overflow: Change, report_close: bool) -> Iterator[Hazard]:
        peaks = profile.peaks[name]
        worst = max(peaks, key=peaks.__getitem__)
        if peaks[worst] > profile.limits.largest:
            samples = every if name in profile.graph.weights else [worst]
            yield Hazard(step.node, name, "overflow", dict.fromkeys(samples, overflow))
        elif peaks[worst] > limit and report_close:
            yield Hazard(step.node, name, "close", {worst: partial(infinite_above, limit)})
        if name in profile.underflowing:
            yield Hazard(step.node, name, "underflow", dict.fromkeys(every, underflowed))

    for step in profile.plan.steps:
        node = step.node
        if node not in profile.convertible:
            continue
        for name in (node.inputs[index] for index in profile.convertible[node]):
            # The others arrive through a Cast, or as constants that the converter saturates.
            if name not in seen and profile.producers.get(name) not in profile.convertible:
                seen.add(name)
                constant = name in profile.graph.weights
                overflow = saturated if constant else infinite
                found += hazards(step, name, overflow, report_close=not constant)
        for name in profile.in_f32(node.outputs) if node not in profile.data_movers else ():
            if Trait.FILL in step.traits:
                found += hazards(step, name, saturated, report_close=False)
            elif Trait.CAST in step.traits:
                found += hazards(step, name, infinite, report_close=True)
            else:
                # Only the node where the values first grow large is close to overflow.
                first = profile.peak(node.inputs) <= limit
                found += hazards(step, name, partial(_overflowed, profile, step, name), first)
    return found


def _overflowed(profile: Profile, step: Step, name: str, x: Array, inputs: Sequence[Any]) -> Array:
    """x, with the infinities that the narrow node gives even if its inputs are in range."""
    engine, narrow = profile.engine, list(inputs)
    for index in profile.convertible[step.node]:
        value: Tensor = inputs[index]
        narrow[index] = to_value(engine, profile.narrowed(profile.saturated(to_array(value))))
    result = to_array(step.run(engine, narrow)[name]).astype(FLOAT32)
    return np.where(~np.isfinite(result) & (np.abs(x) > profile.limits.largest), result, x)


def output_error(profile: Profile, group: Sequence[Hazard], enough: float = np.inf) -> float:
    """The output error that they cause together, in the worst sample or the first over `enough`."""
    worst = 0.0
    for sample in sorted({sample for hazard in group for sample in hazard.changes}):
        changes = defaultdict(list)
        for hazard in group:
            if sample in hazard.changes:
                changes[hazard.tensor].append(hazard.changes[sample])
        outputs = profile.outputs(sample, profile.run(profile.plan, sample, changes))
        worst = max(worst, profile.error(sample, outputs))
        if worst > enough or worst == np.inf:
            break
    return worst


def significant(
    profile: Profile, hazards: Sequence[Hazard], limit: float
) -> dict[Hazard, float | None]:
    """Those that alone cause an error over `limit`. Most cause none, so they are bisected.

    The error is None for one that was tried only in a group, which caused such an error.
    """

    def bisect(group: Sequence[Hazard], room: int) -> dict[Hazard, float | None]:
        error = output_error(profile, group, limit if len(group) > 1 else np.inf)
        if error <= limit:
            return {}
        if not (half := len(group) // 2):
            return {group[0]: error}
        if room <= 0:
            return dict.fromkeys(group)
        first = bisect(group[:half], room)
        return first | bisect(group[half:], room - len(first))

    kinds = defaultdict(list)
    for hazard in hazards:
        kinds[hazard.cause].append(hazard)
    # Nodes of one operator tend to have the same outcome, so bisection keeps them together.
    groups = (sorted(group, key=lambda s: s.node.op) for group in kinds.values())
    found = [bisect(group, MOST_CONFIRMED) for group in groups]
    return {hazard: error for part in found for hazard, error in part.items()}
