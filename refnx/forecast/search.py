"""Choosing what else to keep in f32, when plain rounding exceeds the budget.

The squares of independent errors add up. So the nodes are split into parts, each part's error is
measured with that part alone narrowed, and the parts with the most error for their cost are kept.
Only real runs on every sample decide that the budget is met.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache

from ..graph.ir import Node
from .mixed_precision import MixedGraph
from .profile import Profile

# A repair aims at this share of the budget, to leave room for inputs that it has not seen.
_AIM = 0.7
# Each split takes two runs.
_SPLITS = 40
# What it costs to keep all the nodes that are not products, where all products cost 1.
_NON_PRODUCT_COST = 0.1


@dataclass(frozen=True)
class SearchResult:
    kept: frozenset[Node]
    # The output error with these in f32, and with only those that the search began with.
    error: float
    before: float


@dataclass(frozen=True)
class _Part:
    nodes: Sequence[Node]
    error: float
    cost: float


def search(profile: Profile, kept: Collection[Node], budget: float) -> SearchResult:
    """The cheapest set that meets the budget, or else the best that leaves one product narrow."""
    errors = _errors_of(profile, kept)
    before, aim = max(errors), _AIM * budget
    free = [n for n in profile.convertible if n not in kept and profile.in_f32(n.outputs)]
    if before <= (aim if kept else budget) or not free:
        return SearchResult(frozenset(kept), before, before)
    worst, total = errors.index(before), max(profile.multiply_adds.total(), 1)

    def measured(nodes: Sequence[Node]) -> _Part:
        (error,) = _errors_of(profile, profile.convertible.keys() - set(nodes), [worst])
        each = _NON_PRODUCT_COST / len(free)
        cost = sum(profile.multiply_adds[node] / total + each for node in nodes)
        return _Part(nodes, error, cost)

    def halves(part: _Part) -> list[_Part]:
        middle = len(part.nodes) // 2
        return _by_error_per_cost([measured(part.nodes[:middle]), measured(part.nodes[middle:])])

    @cache
    def error_with(more: frozenset[Node]) -> float:
        return max(_errors_of(profile, {*kept, *more}))

    products = [node for node in free if profile.multiply_adds[node]]
    others = [node for node in free if not profile.multiply_adds[node]]
    parts = [measured(nodes) for nodes in (products, others) if nodes]
    for _ in range(_SPLITS):
        if large := [part for part in parts if len(part.nodes) > 1 and part.error > aim / 4]:
            parts.remove(part := max(large, key=lambda part: part.error))
            parts += halves(part)
    parts = _by_error_per_cost(parts)

    # Any budget is met by keeping everything, so one part that computes always stays narrow.
    computing = set(products or [node for node in free if node not in profile.data_movers] or free)
    last = next(part for part in reversed(parts) if computing.intersection(part.nodes))
    while (best := error_with(frozenset(free) - set(last.nodes))) > aim and len(last.nodes) > 1:
        parts.remove(last)
        parts += (pair := halves(last))
        last = next(part for part in reversed(pair) if computing.intersection(part.nodes))
    if best == math.inf:
        # A model that gives NaN is of no use, however narrow.
        return SearchResult(frozenset({*kept, *free}), error_with(frozenset(free)), before)
    parts.remove(last)
    goal = aim if best <= aim else max(best, budget)
    more = _fewest(parts, error_with, goal)
    return SearchResult(more | set(kept), error_with(more), before)


def _by_error_per_cost(parts: Sequence[_Part]) -> list[_Part]:
    return sorted(parts, key=lambda part: -part.error * part.error / part.cost)


def _fewest(
    parts: Sequence[_Part], error_with: Callable[[frozenset[Node]], float], goal: float
) -> frozenset[Node]:
    """The nodes of the first parts that reach the goal. All of the parts together do."""

    def nodes_of(some: Sequence[_Part]) -> frozenset[Node]:
        return frozenset(node for part in some for node in part.nodes)

    def meets_goal(count: int) -> bool:
        return error_with(nodes_of(parts[:count])) <= goal

    chosen = parts[: bisect_left(range(len(parts)), True, key=meets_goal)]
    nodes = nodes_of(chosen)
    # A costly part that came late may have made earlier ones needless.
    for part in sorted(chosen, key=lambda part: -part.cost):
        rest = nodes - set(part.nodes)
        if math.hypot(part.error, error_with(nodes)) <= goal and error_with(rest) <= goal:
            nodes = rest
    return nodes


def _errors_of(
    profile: Profile, kept: Collection[Node], samples: Collection[int] | None = None
) -> list[float]:
    """For each sample, with a wide accumulator."""
    plan = MixedGraph(profile, kept).plan()
    chosen = range(len(profile.samples)) if samples is None else samples
    return [profile.error(i, profile.outputs(i, profile.run(plan, i))) for i in chosen]
