"""Following a narrow run beside the f32 one: the error of each node, and decisions that flip."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from softfloat.protocol import Array

from ..errors import RefnxError
from ..graph.ir import Node
from ..graph.values import FORMAT_OF
from .mixed import Mixed
from .roles import INDIFFERENT
from .running import Change, Changes, distance, walk
from .subject import Subject
from .suspects import Suspect
from .targets import WIDE

_CONSTANTS_TRIED = 8


def follow(subject: Subject, mixed: Mixed) -> tuple[dict[str, float], list[Suspect]]:
    """The error of each tensor in its worst sample, and the decisions that differ in any.

    Roundings can cancel, and a runtime that fuses nodes skips some of them. So decisions are also
    tried with nothing rounded but the scalar constants.
    """
    errors, flipped = _compared(subject, mixed, {})
    scalars = _inexact_scalars(subject, subject.graph.nodes)
    deciding = (_decides(subject, node, name) for name, node in subject.makers.items())
    if scalars and any(deciding):
        changes = dict.fromkeys(scalars, (partial(_rounded, subject),))
        shares, others = _compared(subject, Mixed(subject, subject.narrowable), changes)
        for name in others:
            if shares[name] > errors.get(name, 0):
                errors[name], flipped[name] = shares[name], others[name]
    makers = subject.makers
    return errors, [Suspect(makers[name], name, "integer-flip", x) for name, x in flipped.items()]


def _compared(
    subject: Subject, mixed: Mixed, changes: Changes
) -> tuple[dict[str, float], dict[str, dict[int, Change]]]:
    errors: dict[str, float] = {}
    flipped: dict[str, dict[int, Change]] = defaultdict(dict)
    for sample in range(len(subject.samples)):
        for node, name, expected, actual in _side_by_side(subject, mixed, sample, changes):
            # What lies beyond the range is a mask, or is reported as an overflow.
            error = distance(expected, actual, subject.target.largest)
            errors[name] = max(errors.get(name, 0.0), error)
            sound = all(errors.get(read, 0) < math.inf for read in node.inputs)
            if error and sound and _decides(subject, node, name):
                flipped[name][sample] = partial(_instead, actual)
    return errors, flipped


def _rounded(subject: Subject, x: Array, _: Any = None) -> Array:
    return subject.target.rounded(subject.engine, subject.target.saturated(x)).astype(WIDE)


def _inexact_scalars(subject: Subject, nodes: Iterable[Node]) -> list[str]:
    weights, narrowable = subject.graph.weights, subject.narrowable
    read = dict.fromkeys(node.inputs[i] for node in nodes for i in narrowable.get(node, ()))
    scalars = (name for name in read if name in weights and weights[name].size == 1)
    return [name for name in scalars if _rounded(subject, weights[name]) != weights[name]]


def _instead(actual: Array, *_: Any) -> Array:
    return actual


def _decides(subject: Subject, node: Node, name: str) -> bool:
    by_value = node.op == "Cast" or node.op not in INDIFFERENT
    whole = name in subject.dtypes and subject.dtypes[name] not in FORMAT_OF
    return by_value and whole and bool(subject.wide(node.inputs))


def _side_by_side(
    subject: Subject, mixed: Mixed, sample: int, changes: Changes
) -> Iterator[tuple[Node, str, Array, Array]]:
    subject.tick()
    feeds = subject.samples[sample]
    narrow = walk(mixed.plan(), subject.engine, feeds, changes)
    # The narrow run may stop after a flip, and the flip is then what there is to report.
    with suppress(RefnxError):
        for step, _, made in walk(subject.plan, subject.engine, feeds, {}):
            image = mixed.images[step.node]
            theirs = next(tensors for other, _, tensors in narrow if other.node is image)
            for name, version in zip(step.node.outputs, image.outputs, strict=True):
                if name in made:
                    yield step.node, name, made[name], theirs[version]


def float_ancestors(subject: Subject, node: Node) -> list[Node]:
    """The node, and those whose f32 results reach it, the nearest first."""
    found, seen = [node], {node}
    for current in found:
        for name in subject.wide(current.inputs):
            if (maker := subject.makers.get(name)) and maker not in seen:
                seen.add(maker)
                found.append(maker)
    return found


def guilty_constant(subject: Subject, flip: Suspect) -> str | None:
    """A nearby scalar whose rounding alone flips the decision."""
    feeds = subject.samples[next(iter(flip.changes))]

    def decision(*changed: str) -> Array:
        changes = dict.fromkeys(changed, (partial(_rounded, subject),))
        steps = walk(subject.plan, subject.engine, feeds, changes)
        return next(made[flip.tensor] for step, _, made in steps if step.node is flip.node)

    expected = decision()
    for name in _inexact_scalars(subject, float_ancestors(subject, flip.node))[:_CONSTANTS_TRIED]:
        with suppress(RefnxError):
            if distance(expected, decision(name)):
                return name
    return None
