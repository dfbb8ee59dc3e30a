"""Choosing what else to keep in f32, when plain rounding exceeds the budget."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..graph.ir import Node
from .cheapest import AIM, Choice, cheapest
from .mixed_precision import MixedGraph
from .profile import Profile

_SPLITS = 40
# What it costs to keep all the nodes that are not products, where all products cost 1.
_NON_PRODUCT_COST = 0.1


@dataclass(frozen=True)
class SearchResult:
    kept: frozenset[Node]
    # The output error with these in f32, and with only those that the search began with.
    error: float
    before: float


def search(profile: Profile, kept: Collection[Node], budget: float) -> SearchResult:
    """The cheapest set that meets the budget, or else the best that leaves one product narrow."""
    errors = _errors_of(profile, kept)
    before = max(errors)
    free = [n for n in profile.convertible if n not in kept and profile.in_f32(n.outputs)]
    if before <= (AIM * budget if kept else budget) or not free:
        return SearchResult(frozenset(kept), before, before)
    worst, work = errors.index(before), profile.multiply_adds
    total, each = max(work.total(), 1), _NON_PRODUCT_COST / len(free)

    def error_alone(nodes: Sequence[Node]) -> float:
        return _errors_of(profile, profile.convertible.keys() - set(nodes), [worst])[0]

    products = [node for node in free if work[node]]
    choice = Choice(
        groups=[products, [node for node in free if not work[node]]],
        costs={node: work[node] / total + each for node in free},
        computing=products or [node for node in free if node not in profile.data_movers] or free,
        error_alone=error_alone,
        error_with=lambda more: max(_errors_of(profile, {*kept, *more})),
    )
    found = cheapest(choice, budget, _SPLITS)
    return SearchResult(found.kept | set(kept), found.error, before)


def _errors_of(
    profile: Profile, kept: Collection[Node], samples: Collection[int] | None = None
) -> list[float]:
    """For each sample, with a wide accumulator."""
    plan = MixedGraph(profile, kept).plan()
    chosen = range(len(profile.samples)) if samples is None else samples
    return [profile.error(i, profile.outputs(i, profile.run(plan, i))) for i in chosen]
