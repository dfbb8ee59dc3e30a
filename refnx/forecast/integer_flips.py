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
from .perturbed_runs import Change, Changes, distance, perturbed
from .profile import Profile
from .range_hazards import Hazard
from .type_rules import WIDE

_CONSTANTS_TRIED = 8


def find_flips(profile: Profile, mixed: MixedGraph) -> tuple[dict[str, float], list[Hazard]]:
    """The error of each tensor in its worst sample, and the decisions that differ in any.

    Roundings can cancel, and a runtime that fuses nodes skips some of them. So decisions are also
    tried with nothing rounded but the scalar constants.
    """
    errors, flipped = _compared(profile, mixed, {})
    scalars = _inexact_scalars(profile, profile.graph.nodes)
    deciding = (_decides(profile, node, name) for name, node in profile.producers.items())
    if scalars and any(deciding):
        changes = dict.fromkeys(scalars, (partial(_rounded, profile),))
        shares, others = _compared(profile, MixedGraph(profile, profile.narrowable), changes)
        for name in others:
            if shares[name] > errors.get(name, 0):
                errors[name], flipped[name] = shares[name], others[name]
    producers = profile.producers
    return errors, [Hazard(producers[name], name, "integer-flip", x) for name, x in flipped.items()]


def _compared(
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
            if error and finite_inputs and _decides(profile, node, name):
                flipped[name][sample] = partial(_instead, actual)
    return errors, flipped


def _rounded(profile: Profile, x: Array, _: Any = None) -> Array:
    return profile.narrowed(profile.saturated(x)).astype(WIDE)


def _inexact_scalars(profile: Profile, nodes: Iterable[Node]) -> list[str]:
    weights, narrowable = profile.graph.weights, profile.narrowable
    read = dict.fromkeys(node.inputs[i] for node in nodes for i in narrowable.get(node, ()))
    scalars = (name for name in read if name in weights and weights[name].size == 1)
    return [name for name in scalars if _rounded(profile, weights[name]) != weights[name]]


def _instead(actual: Array, *_: Any) -> Array:
    return actual


def _decides(profile: Profile, node: Node, name: str) -> bool:
    by_value = Trait.READS_SHAPE not in profile.traits[node]
    whole = name in profile.dtypes and profile.dtypes[name] not in FORMAT_OF
    return by_value and whole and bool(profile.wide(node.inputs))


def _side_by_side(
    profile: Profile, mixed: MixedGraph, sample: int, changes: Changes
) -> Iterator[tuple[Node, str, Array, Array]]:
    profile.on_run()
    feeds = profile.samples[sample]
    narrow = perturbed(mixed.plan(), profile.engine, feeds, changes)
    # The narrow run may stop after a flip, and the flip is then what there is to report.
    with suppress(RefnxError):
        for executed in profile.plan.execute(profile.engine, feeds):
            step, made, converted = (
                executed.step,
                executed.arrays(),
                mixed.converted[executed.step.node],
            )
            theirs = next(other.arrays() for other in narrow if other.step.node is converted)
            for name, version in zip(step.node.outputs, converted.outputs, strict=True):
                if name in made:
                    yield step.node, name, made[name], theirs[version]


def float_ancestors(profile: Profile, node: Node) -> list[Node]:
    """The node, and those whose f32 results reach it, the nearest first."""
    found, seen = [node], {node}
    for current in found:
        for name in profile.wide(current.inputs):
            if (producer := profile.producers.get(name)) and producer not in seen:
                seen.add(producer)
                found.append(producer)
    return found


def flipping_constant(profile: Profile, flip: Hazard) -> str | None:
    """A nearby scalar whose rounding alone flips the decision."""
    feeds = profile.samples[next(iter(flip.changes))]

    def decision(*changed: str) -> Array:
        changes = dict.fromkeys(changed, (partial(_rounded, profile),))
        run = perturbed(profile.plan, profile.engine, feeds, changes)
        return next(each.arrays()[flip.tensor] for each in run if each.step.node is flip.node)

    expected = decision()
    for name in _inexact_scalars(profile, float_ancestors(profile, flip.node))[:_CONSTANTS_TRIED]:
        with suppress(RefnxError):
            if distance(expected, decision(name)):
                return name
    return None
