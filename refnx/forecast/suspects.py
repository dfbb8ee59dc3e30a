"""Tensors that the target's range may harm, and the experiment that shows whether it does.

A suspect's effect alone is put into the f32 run, and the outputs tell what it costs. So one problem
cannot hide another, and an infinity that a Softmax or a Tanh absorbs raises no alarm.
"""

from __future__ import annotations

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
from .running import Change
from .subject import Subject
from .targets import WIDE

# A tensor comes close if other inputs, this many times as large, would overflow it.
MARGIN = 4


@dataclass(frozen=True, eq=False)
class Suspect:
    # The node that makes the tensor, or the first to read a constant or an input.
    node: Node
    tensor: str
    # A cause of the report, or "close".
    cause: str
    # Its effect, for each sample that should show it.
    changes: Mapping[int, Change]


def range_suspects(subject: Subject) -> list[Suspect]:
    target, found, seen = subject.target, list[Suspect](), set[str]()
    every = range(len(subject.samples))
    limit = target.largest / MARGIN

    def vanished(x: Array, _: Any) -> Array:
        rounded = target.rounded(subject.engine, x).astype(WIDE)
        return np.where(np.abs(x) < target.smallest_normal, rounded, x)

    def saturated(x: Array, _: Any) -> Array:
        return target.saturated(x)

    def beyond(size: float, x: Array, _: Any) -> Array:
        return np.where(np.abs(x) > size, np.copysign(WIDE.type(np.inf), x), x)

    def consider(step: Step, name: str, overflow: Change, own: bool) -> Iterator[Suspect]:
        peaks = subject.peaks[name]
        worst = max(peaks, key=peaks.__getitem__)
        if peaks[worst] > target.largest:
            samples = every if name in subject.graph.weights else [worst]
            yield Suspect(step.node, name, "overflow", dict.fromkeys(samples, overflow))
        elif peaks[worst] > limit and own:
            yield Suspect(step.node, name, "close", {worst: partial(beyond, limit)})
        if name in subject.tiny:
            yield Suspect(step.node, name, "underflow", dict.fromkeys(every, vanished))

    for step in subject.plan.steps:
        node = step.node
        if node not in subject.narrowable:
            continue
        for name in (node.inputs[index] for index in subject.narrowable[node]):
            # The others arrive through a Cast, or as constants that the converter saturates.
            if name not in seen and subject.makers.get(name) not in subject.narrowable:
                seen.add(name)
                constant = name in subject.graph.weights
                overflow = saturated if constant else partial(beyond, target.largest)
                found += consider(step, name, overflow, own=not constant)
        for name in subject.wide(node.outputs) if node not in subject.movers else ():
            if node.op == "ConstantOfShape":
                found += consider(step, name, saturated, own=False)
            elif node.op == "Cast":
                found += consider(step, name, partial(beyond, target.largest), own=True)
            else:
                own = subject.peak(node.inputs) <= limit
                found += consider(step, name, partial(_overflowed, subject, step, name), own)
    return found


def _overflowed(subject: Subject, step: Step, name: str, x: Array, inputs: Sequence[Any]) -> Array:
    """x, with the infinities that the narrow node gives even if its inputs are in range."""
    target, engine, narrow = subject.target, subject.engine, list(inputs)
    for index in subject.narrowable[step.node]:
        value: Tensor = inputs[index]
        narrow[index] = to_value(engine, target.rounded(engine, target.saturated(to_array(value))))
    result = to_array(step.run(engine, narrow)[name]).astype(WIDE)
    return np.where(~np.isfinite(result) & (np.abs(x) > target.largest), result, x)


def cost_of(subject: Subject, group: Sequence[Suspect], enough: float = np.inf) -> float:
    """The output error that they cause together, in the worst sample or the first over `enough`."""
    worst = 0.0
    for sample in sorted({sample for suspect in group for sample in suspect.changes}):
        changes = defaultdict(list)
        for suspect in group:
            if sample in suspect.changes:
                changes[suspect.tensor].append(suspect.changes[sample])
        outputs = subject.outputs(subject.plan, sample, changes=changes)
        worst = max(worst, subject.error(sample, outputs))
        if worst > enough or worst == np.inf:
            break
    return worst


def harmful(subject: Subject, suspects: Sequence[Suspect], limit: float) -> dict[Suspect, float]:
    """Those that cost more than `limit` alone. Most cost nothing, so they are cleared in groups."""

    def among(group: Sequence[Suspect]) -> dict[Suspect, float]:
        cost = cost_of(subject, group, limit if len(group) > 1 else np.inf)
        if cost <= limit:
            return {}
        half = len(group) // 2
        return among(group[:half]) | among(group[half:]) if half else {group[0]: cost}

    kinds = defaultdict(list)
    for suspect in suspects:
        kinds[suspect.cause].append(suspect)
    # Like nodes tend to share their fate, so they stand together.
    found = [among(sorted(group, key=lambda s: s.node.op)) for group in kinds.values()]
    return {suspect: cost for part in found for suspect, cost in part.items()}
