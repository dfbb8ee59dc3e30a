"""Choosing the nodes to keep in floats, so that a converted model meets its budget at least cost.

The squares of independent errors add up. So the nodes are split into parts, each part's error is
measured with that part alone converted, and the parts with the most error for their cost are kept.
Only real runs on every sample decide that the budget is met.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

# A repair aims at this share of the budget, to leave room for inputs that it has not seen.
AIM = 0.7

N = TypeVar("N")


@dataclass(frozen=True)
class Choice(Generic[N]):
    # The parts to begin with. Each is halved in its own order.
    groups: Sequence[Sequence[N]]
    costs: Mapping[N, float]
    # Any budget is met by keeping everything, so one of these always stays converted.
    computing: Collection[N]
    # The output error with only these converted, and with only these kept.
    error_alone: Callable[[Sequence[N]], float]
    error_with: Callable[[frozenset[N]], float]


@dataclass(frozen=True, eq=False)
class Part(Generic[N]):
    nodes: Sequence[N]
    error: float
    cost: float


@dataclass(frozen=True)
class Selection(Generic[N]):
    kept: frozenset[N]
    error: float
    # All that were measured and not split further.
    parts: Sequence[Part[N]]
    # Those of the kept ones that only go along with others.
    added: frozenset[N] = frozenset()


def cheapest(choice: Choice[N], budget: float, splits: int) -> Selection[N]:
    """The cheapest set that meets the budget, or else the best. Each split takes two runs."""
    aim, free, error_with = AIM * budget, frozenset(choice.costs), cache(choice.error_with)

    def measured(nodes: Sequence[N]) -> Part[N]:
        return Part(nodes, choice.error_alone(nodes), sum(choice.costs[node] for node in nodes))

    def halves(part: Part[N]) -> list[Part[N]]:
        middle = len(part.nodes) // 2
        return _by_error_per_cost([measured(part.nodes[:middle]), measured(part.nodes[middle:])])

    parts = [measured(nodes) for nodes in choice.groups if nodes]
    for _ in range(splits):
        if large := [part for part in parts if len(part.nodes) > 1 and part.error > aim / 4]:
            parts.remove(part := max(large, key=lambda part: part.error))
            parts += halves(part)
    parts = _by_error_per_cost(parts)

    computing = set(choice.computing)
    last = next(part for part in reversed(parts) if computing.intersection(part.nodes))
    while (best := error_with(free - set(last.nodes))) > aim and len(last.nodes) > 1:
        parts.remove(last)
        parts += (pair := halves(last))
        last = next(part for part in reversed(pair) if computing.intersection(part.nodes))
    if best == math.inf:
        # A model that gives NaN is of no use, however narrow.
        return Selection(free, error_with(free), parts)
    goal = aim if best <= aim else max(best, budget)
    kept = _fewest([part for part in parts if part is not last], error_with, goal)
    return Selection(kept, error_with(kept), parts)


def _by_error_per_cost(parts: Sequence[Part[N]]) -> list[Part[N]]:
    return sorted(parts, key=lambda part: -part.error * part.error / part.cost)


def _fewest(
    parts: Sequence[Part[N]], error_with: Callable[[frozenset[N]], float], goal: float
) -> frozenset[N]:
    """The nodes of the first parts that reach the goal. All of the parts together do."""

    def nodes_of(some: Sequence[Part[N]]) -> frozenset[N]:
        return frozenset(node for part in some for node in part.nodes)

    def meets_goal(count: int) -> bool:
        return error_with(nodes_of(parts[:count])) <= goal

    chosen = parts[: bisect_left(range(len(parts)), True, key=meets_goal)]
    nodes = nodes_of(chosen)
    # The part that reached the goal may have left room for others.
    for part in reversed(_by_error_per_cost(chosen)):
        rest = nodes - set(part.nodes)
        if math.hypot(part.error, error_with(nodes)) <= goal and error_with(rest) <= goal:
            nodes = rest
    return nodes
