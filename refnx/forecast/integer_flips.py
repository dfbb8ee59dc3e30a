"""Following a narrow run beside the f32 one: the error of each node, and decisions that flip."""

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
from ..operators.traits import Trait
from .mixed_precision import MixedGraph
from .profile import Profile
from .range_hazards import Hazard
from .recording import Change, Changes, distance

_CONSTANTS_TRIED = 8


def find_flips(profile: Profile, mixed: MixedGraph) -> tuple[dict[str, float], list[Hazard]]:
    """The error of each tensor in its worst sample, and the decisions that differ in any.

    Roundings can cancel, and a runtime that fuses nodes skips some of them. So decisions are also
    tried with nothing rounded but the scalar constants.
    """
    errors, flipped = _errors_and_flips(profile, mixed, {})
    scalars = _inexact_scalars(profile, profile.graph.nodes)
    deciding = (_is_decision(profile, node, name) for name, node in profile.producers.items())
    if scalars and any(deciding):
        changes = dict.fromkeys(scalars, (profile.rounded,))
        all_f32 = MixedGraph(profile, profile.convertible)
        shares, others = _errors_and_flips(profile, all_f32, changes)
        for name in others:
            if shares[name] > errors.get(name, 0):
                errors[name], flipped[name] = shares[name], others[name]
    producers = profile.producers
    return errors, [Hazard(producers[name], name, "integer-flip", x) for name, x in flipped.items()]


def _errors_and_flips(
    profile: Profile, mixed: MixedGraph, changes: Changes
) -> tuple[dict[str, float], dict[str, dict[int, Change]]]:
    errors: dict[str, float] = {}
    flipped: dict[str, dict[int, Change]] = defaultdict(dict)
    for sample in range(len(profile.samples)):
        for node, name, expected, actual in _side_by_side(profile, mixed, sample, changes):
            # What lies beyond the range is a mask, or is reported as an overflow.
            error = distance(expected, actual, profile.limits.largest)
            errors[name] = max(errors.get(name, 0.0), error)
            finite_inputs = all(errors.get(read, 0) < math.inf for read in node.inputs)
            if error and finite_inputs and _is_decision(profile, node, name):
                flipped[name][sample] = partial(_replaced_by, actual)
    return errors, flipped


def _inexact_scalars(profile: Profile, nodes: Iterable[Node]) -> list[str]:
    weights, convertible = profile.graph.weights, profile.convertible
    read = dict.fromkeys(node.inputs[i] for node in nodes for i in convertible.get(node, ()))
    scalars = (name for name in read if name in weights and weights[name].size == 1)
    return [name for name in scalars if profile.rounded(weights[name]) != weights[name]]


def _replaced_by(actual: Array, *_: Any) -> Array:
    return actual


def _is_decision(profile: Profile, node: Node, name: str) -> bool:
    """Whether it is an integer or boolean result that depends on f32 values."""
    by_value = Trait.READS_SHAPE not in profile.traits[node]
    discrete = name in profile.dtypes and profile.dtypes[name] not in FORMAT_OF
    return by_value and discrete and bool(profile.in_f32(node.inputs))


def _side_by_side(
    profile: Profile, mixed: MixedGraph, sample: int, changes: Changes
) -> Iterator[tuple[Node, str, Array, Array]]:
    narrow = profile.run(mixed.plan(), sample, changes)
    # The narrow run may stop after a flip, and the flip is then what there is to report.
    with suppress(RefnxError):
        for executed in profile.plan.execute(profile.engine, profile.samples[sample]):
            node, made = executed.step.node, executed.arrays()
            converted = mixed.converted[node]
            theirs = next(other.arrays() for other in narrow if other.step.node is converted)
            for name, version in zip(node.outputs, converted.outputs, strict=True):
                if name in made:
                    yield node, name, made[name], theirs[version]


def float_ancestors(profile: Profile, node: Node) -> list[Node]:
    """The node, and those whose f32 results reach it, the nearest first."""
    found, seen = [node], {node}
    for current in found:
        for name in profile.in_f32(current.inputs):
            if (producer := profile.producers.get(name)) and producer not in seen:
                seen.add(producer)
                found.append(producer)
    return found


def flipping_constant(profile: Profile, flip: Hazard) -> str | None:
    """A nearby scalar whose rounding alone flips the decision."""

    def decision(*changed: str) -> Array:
        changes = dict.fromkeys(changed, (profile.rounded,))
        run = profile.run(profile.plan, next(iter(flip.changes)), changes)
        return next(each.arrays()[flip.tensor] for each in run if each.step.node is flip.node)

    expected = decision()
    for name in _inexact_scalars(profile, float_ancestors(profile, flip.node))[:_CONSTANTS_TRIED]:
        with suppress(RefnxError):
            if distance(expected, decision(name)):
                return name
    return None
