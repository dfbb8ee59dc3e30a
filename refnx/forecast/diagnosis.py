"""A model's separate problems in the target's type, and the nodes that cure them by staying f32."""

from __future__ import annotations

from dataclasses import dataclass

from ..graph.ir import Node
from .flips import float_ancestors, follow
from .mixed import Mixed
from .subject import Subject
from .suspects import MARGIN, Suspect, harmful, range_suspects


@dataclass(frozen=True)
class Diagnosis:
    # Each with the output error that it causes alone.
    problems: dict[Suspect, float]
    # What would do harm if it overflowed, and nearly does.
    close: list[Suspect]
    # Overflows and flips that the outputs do not feel.
    harmless: list[Suspect]
    kept: set[Node]
    # Of each tensor, once the problems of range are cured.
    errors: dict[str, float]


def diagnose(subject: Subject, limit: float) -> Diagnosis:
    """A problem is what costs more than `limit` by itself."""
    suspects = range_suspects(subject)
    guilty = harmful(subject, suspects, limit)
    kept, inherited = _cure_range(subject, guilty)
    # An overflow would turn everything after it to NaN, and so hide the flips.
    errors, flips = follow(subject, Mixed(subject, kept))
    for flip, cost in harmful(subject, flips, limit).items():
        guilty[flip] = cost
        ancestors = float_ancestors(subject, flip.node)
        # A decision that rests on products is left to the search, which weighs their cost.
        if not any(subject.work[node] for node in ancestors):
            kept.update(ancestors)
    order = {node: index for index, node in enumerate(subject.graph.nodes)}
    found = sorted(guilty.keys() - inherited, key=lambda s: (order[s.node], s.cause, s.tensor))
    return Diagnosis(
        {suspect: guilty[suspect] for suspect in found if suspect.cause != "close"},
        [suspect for suspect in found if suspect.cause == "close"],
        [
            s
            for s in (*suspects, *flips)
            if s not in guilty and s.cause not in ("close", "underflow")
        ],
        kept,
        errors,
    )


def _cure_range(subject: Subject, guilty: dict[Suspect, float]) -> tuple[set[Node], set[Suspect]]:
    """The nodes that touch a harmed value, and the overflows that only pass an earlier one on."""
    largest, kept, inherited = subject.target.largest, set[Node](), set[Suspect]()
    large = {suspect.tensor for suspect in guilty if suspect.cause != "underflow"}
    small = {suspect.tensor for suspect in guilty if suspect.cause == "underflow"}
    overflows = {suspect.tensor: suspect for suspect in guilty if suspect.cause == "overflow"}
    for node in subject.graph.nodes:
        read, made = subject.wide(node.inputs), subject.wide(node.outputs)
        if node.op in ("Shape", "Size"):
            continue
        if arriving := subject.peak(large.intersection(read)):
            large.update(name for name in made if subject.peak([name]) > largest / MARGIN)
            if arriving > largest and subject.peak(made) <= 2 * arriving:
                inherited.update(overflows[name] for name in made if name in overflows)
        if node in subject.movers and small.intersection(read):
            small.update(made)
        if any(name in large or name in small for name in (*read, *made)):
            kept.add(node)
    # A large mask is cured from its constant on, through the nodes that only move it.
    for node in reversed(subject.graph.nodes):
        for name in subject.wide(node.inputs) if node in kept else ():
            if name in subject.makers and subject.peak([name]) > largest:
                kept.add(subject.makers[name])
    return kept, inherited
