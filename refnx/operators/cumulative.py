"""Running sums and products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..graph.values import Value, move
from .arithmetic import add, mul
from .checks import checked_axis, scalar
from .elements import Same, choose, filled, joined, moved_axis
from .registry import operator
from .traits import Trait


def prefix_scan(rows: Same, combine: Callable[[Any, Any], Any]) -> Same:
    """Every prefix index the last axis, combined as a tree. None depends on what follows it."""
    if rows.shape[-1] < 2:
        return rows
    odd = prefix_scan(combine(rows[..., :-1:2], rows[..., 1::2]), combine)
    later = rows[..., 2::2]
    even = combine(odd[..., : later.shape[-1]], later)

    def interleave(data: Array, odd: Array, even: Array) -> Array:
        whole = np.array(data, order="K")
        whole[..., 1::2], whole[..., 2::2] = odd, even
        return whole

    return move(interleave, rows, odd, even)  # type: ignore[return-value]


def _cumulative(
    x: Value, axis: Array, combine: Callable[..., Value], start: int, exclusive: int, reverse: int
) -> Value:
    index, step = checked_axis(scalar(axis), x.ndim), -1 if reverse else 1
    rows = moved_axis(x, index, -1)[..., ::step]
    # An engine that replays other kernels may add the terms in an order of its own.
    own = combine is add and getattr(getattr(x, "engine", None), "running_sum", None)
    sums = own(rows) if own else None
    rows = prefix_scan(rows, combine) if sums is None else sums
    if exclusive and rows.size:
        rows = joined([filled(x, start, (*rows.shape[:-1], 1)), rows[..., :-1]], -1)
    return moved_axis(rows[..., ::step], -1, index)


@operator("CumSum", Trait.REDUCTION | Trait.RUNNING_SUM, since=11)
def cum_sum(x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """A tree of adds. y[1], y[3], ... are the CumSum of x[0] + x[1], x[2] + x[3], ..., and each
    other y[i] is y[i - 1] + x[i]."""
    return _cumulative(x, axis, add, 0, exclusive, reverse)


@operator("CumProd", Trait.REDUCTION, since=26)
def cum_prod(x: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """CumSum's tree, with mul."""
    return _cumulative(x, axis, mul, 1, exclusive, reverse)


@operator("LogCumSumExp", Trait.REDUCTION, since=29)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """CumSum's tree, joining a and b as maximum(a, b) + softplus(-abs(a - b)), or as their maximum
    if that is infinite."""

    def log_add(a: Tensor, b: Tensor) -> Tensor:
        top = a.apply("maximum", b)
        infinite = abs(top).compare("equal", math.inf)
        return choose(infinite, top, top + (-abs(a - b)).apply("softplus"))

    axis = checked_axis(axis, x.ndim)
    return moved_axis(prefix_scan(moved_axis(x, axis, -1), log_add), -1, axis)
