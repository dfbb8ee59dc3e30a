"""A model's separate problems in the narrow type, and the nodes that must stay f32 for them."""

from collections.abc import Collection
from dataclasses import dataclass

from ..graph.ir import Node
from ..operators.traits import Trait
from .integer_flips import find_flips, float_ancestors
from .mixed_precision import MixedGraph
from .profile import Profile
from .range_hazards import MARGIN, Hazard, find_range_hazards, significant


@dataclass(frozen=True)
class Diagnosis:
    # Each with the output error that it causes alone.
    problems: dict[Hazard, float]
    # Those past the limit on experiments. Some of them are problems, and all are repaired.
    untried: list[Hazard]
    # The tensors that nearly overflow, where an overflow would affect the outputs.
    close: list[Hazard]
    # Overflows and flips that do not affect the outputs.
    insignificant: list[Hazard]
    # The nodes that must stay in f32.
    kept: set[Node]
    # The error of each tensor, once the problems of range are repaired.
    errors: dict[str, float]


def diagnose(profile: Profile, limit: float) -> Diagnosis:
    """A problem is a hazard that alone causes an output error over `limit`."""
    hazards = find_range_hazards(profile)
    # The output error that each causes by itself.
    alone = significant(profile, hazards, limit)
    kept, inherited = _repair_range(profile, alone)
    # An overflow would turn everything after it to NaN, and so hide the flips.
    errors, flips = find_flips(profile, MixedGraph(profile, kept))
    for flip, error in significant(profile, flips, limit).items():
        alone[flip] = error
        ancestors = float_ancestors(profile, flip.node)
        # A decision that rests on products is left to the search, which weighs their cost.
        if not any(profile.multiply_adds[node] for node in ancestors):
            kept.update(ancestors)
    order = {node: index for index, node in enumerate(profile.graph.nodes)}
    found = sorted(alone.keys() - inherited, key=lambda s: (order[s.node], s.cause, s.tensor))
    return Diagnosis(
        {s: each for s in found if s.cause != "close" and (each := alone[s]) is not None},
        [hazard for hazard in found if hazard.cause != "close" and alone[hazard] is None],
        [hazard for hazard in found if hazard.cause == "close"],
        [s for s in (*hazards, *flips) if s not in alone and s.cause not in ("close", "underflow")],
        kept,
        errors,
    )


def _repair_range(profile: Profile, alone: Collection[Hazard]) -> tuple[set[Node], set[Hazard]]:
    """The nodes that read or make a value out of range, and the overflows that others cause."""
    largest, kept, inherited = profile.limits.largest, set[Node](), set[Hazard]()
    large = {hazard.tensor for hazard in alone if hazard.cause != "underflow"}
    small = {hazard.tensor for hazard in alone if hazard.cause == "underflow"}
    overflows = {hazard.tensor: hazard for hazard in alone if hazard.cause == "overflow"}
    for node in profile.graph.nodes:
        read, made = profile.in_f32(node.inputs), profile.in_f32(node.outputs)
        if Trait.READS_SHAPE in profile.traits[node]:
            continue
        if arriving := profile.peak(large.intersection(read)):
            large.update(name for name in made if profile.peak([name]) > largest / MARGIN)
            if arriving > largest and profile.peak(made) <= 2 * arriving:
                inherited.update(overflows[name] for name in made if name in overflows)
        if node in profile.data_movers and small.intersection(read):
            small.update(made)
        if any(name in large or name in small for name in (*read, *made)):
            kept.add(node)
    # A large mask is repaired from its constant on, through the nodes that only move it.
    for node in reversed(profile.graph.nodes):
        for name in profile.in_f32(node.inputs) if node in kept else ():
            if name in profile.producers and profile.peak([name]) > largest:
                kept.add(profile.producers[name])
    return kept, inherited
