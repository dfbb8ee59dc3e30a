"""Tensors that the target's range may harm, and the experiment that shows whether it does.

A hazard's effect alone is put into the f32 run, and the outputs tell what it costs. So one problem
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
from .perturbed_runs import Change
from .profile import Profile
from .type_rules import WIDE

# A tensor comes close if other inputs, this many times as large, would overflow it.
MARGIN = 4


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
        rounded = profile.narrowed(x).astype(WIDE)
        return np.where(np.abs(x) < profile.limits.smallest_normal, rounded, x)

    def saturated(x: Array, _: Any) -> Array:
        return profile.saturated(x)

    def beyond(size: float, x: Array, _: Any) -> Array:
        return np.where(np.abs(x) > size, np.copysign(WIDE.type(np.inf), x), x)

    def consider(step: Step, name: str, overflow: Change, own: bool) -> Iterator[Hazard]:
        peaks = profile.peaks[name]
        worst = max(peaks, key=peaks.__getitem__)
        if peaks[worst] > profile.limits.largest:
            samples = every if name in profile.graph.weights else [worst]
            yield Hazard(step.node, name, "overflow", dict.fromkeys(samples, overflow))
        elif peaks[worst] > limit and own:
            yield Hazard(step.node, name, "close", {worst: partial(beyond, limit)})
        if name in profile.tiny:
            yield Hazard(step.node, name, "underflow", dict.fromkeys(every, underflowed))

    for step in profile.plan.steps:
        node = step.node
        if node not in profile.narrowable:
            continue
        for name in (node.inputs[index] for index in profile.narrowable[node]):
            # The others arrive through a Cast, or as constants that the converter saturates.
            if name not in seen and profile.producers.get(name) not in profile.narrowable:
                seen.add(name)
                constant = name in profile.graph.weights
                overflow = saturated if constant else partial(beyond, profile.limits.largest)
                found += consider(step, name, overflow, own=not constant)
        for name in profile.wide(node.outputs) if node not in profile.movers else ():
            if Trait.FILL in step.traits:
                found += consider(step, name, saturated, own=False)
            elif Trait.CAST in step.traits:
                found += consider(step, name, partial(beyond, profile.limits.largest), own=True)
            else:
                own = profile.peak(node.inputs) <= limit
                found += consider(step, name, partial(_overflowed, profile, step, name), own)
    return found


def _overflowed(profile: Profile, step: Step, name: str, x: Array, inputs: Sequence[Any]) -> Array:
    """x, with the infinities that the narrow node gives even if its inputs are in range."""
    engine, narrow = profile.engine, list(inputs)
    for index in profile.narrowable[step.node]:
        value: Tensor = inputs[index]
        narrow[index] = to_value(engine, profile.narrowed(profile.saturated(to_array(value))))
    result = to_array(step.run(engine, narrow)[name]).astype(WIDE)
    return np.where(~np.isfinite(result) & (np.abs(x) > profile.limits.largest), result, x)


def cost_of(profile: Profile, group: Sequence[Hazard], enough: float = np.inf) -> float:
    """The output error that they cause together, in the worst sample or the first over `enough`."""
    worst = 0.0
    for sample in sorted({sample for hazard in group for sample in hazard.changes}):
        changes = defaultdict(list)
        for hazard in group:
            if sample in hazard.changes:
                changes[hazard.tensor].append(hazard.changes[sample])
        outputs = profile.outputs(profile.plan, sample, changes=changes)
        worst = max(worst, profile.error(sample, outputs))
        if worst > enough or worst == np.inf:
            break
    return worst


def harmful(profile: Profile, hazards: Sequence[Hazard], limit: float) -> dict[Hazard, float]:
    """Those that cost more than `limit` alone. Most cost nothing, so they are cleared in groups."""

    def among(group: Sequence[Hazard]) -> dict[Hazard, float]:
        cost = cost_of(profile, group, limit if len(group) > 1 else np.inf)
        if cost <= limit:
            return {}
        half = len(group) // 2
        return among(group[:half]) | among(group[half:]) if half else {group[0]: cost}

    kinds = defaultdict(list)
    for hazard in hazards:
        kinds[hazard.cause].append(hazard)
    # Like nodes tend to share their fate, so they stand together.
    found = [among(sorted(group, key=lambda s: s.node.op)) for group in kinds.values()]
    return {hazard: cost for part in found for hazard, cost in part.items()}
