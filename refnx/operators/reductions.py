"""The Reduce operators. Terms are taken in row-major order over the reduced axes."""

import math
from collections.abc import Callable

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.values import Value
from .arithmetic import absolute, mul
from .checks import checked_axes, computable, integers
from .elements import as_rows, choose, filled, joined, with_shape
from .registry import operator
from .traits import Trait

# From [..., terms] to [..., 1].
RowRule = Callable[[Value], Value]


def reduction(
    name: str, traits: Trait = Trait.NONE, axes_input_since: int = 18
) -> Callable[[RowRule], RowRule]:
    """Register both forms of an operator: with the axes as an attribute, and later as an input."""

    def register(rule: RowRule) -> RowRule:
        def by_input(
            x: Value, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Value:
            x = computable(x)
            chosen = [] if axes is None else checked_axes(integers(axes), x.ndim)
            if not chosen and not noop_with_empty_axes:
                chosen = list(range(x.ndim))
            kept = [(axis in chosen, size) for axis, size in enumerate(x.shape)]
            shape = [1 if reduced else size for reduced, size in kept if keepdims or not reduced]
            return with_shape(rule(as_rows(x, chosen)), shape)

        def by_attribute(x: Value, *, axes: list[int] | None = None, keepdims: int = 1) -> Value:
            return by_input(x, np.array(axes) if axes else None, keepdims=keepdims)

        by_input.__doc__ = by_attribute.__doc__ = rule.__doc__
        operator(name, Trait.REDUCTION | traits, since=axes_input_since)(by_input)
        operator(name, Trait.REDUCTION | traits)(by_attribute)
        return rule

    return register


@reduction("ReduceSum", Trait.PROPAGATES_NAN, 13)
def row_sum(rows: Value) -> Value:
    """sum."""
    return rows.sum() if isinstance(rows, Tensor) else rows.sum(-1, rows.dtype, keepdims=True)


@reduction("ReduceMean", Trait.SCALES | Trait.PROPAGATES_NAN)
def row_mean(rows: Value) -> Value:
    """sum(x) / n. For integers, the exact mean cut toward zero."""
    if isinstance(rows, Tensor):
        return rows.sum() / rows.shape[-1]
    totals = rows.astype(object).sum(-1, keepdims=True)
    if totals.size and not rows.size:
        raise RefnxError("the mean of no integers is undefined")
    return np.array(abs(totals) // rows.shape[-1] * np.sign(totals), rows.dtype)


@reduction("ReduceMax")
def row_max(rows: Value) -> Value:
    """max. With no terms, the type's lowest value."""
    if isinstance(rows, Tensor):
        return rows.max()
    lowest = False if rows.dtype.kind == "b" else np.iinfo(rows.dtype).min
    return np.asarray(rows.max(-1, keepdims=True, initial=lowest))


@reduction("ReduceMin")
def row_min(rows: Value) -> Value:
    """max(-x) * -1. With no terms, the type's highest value."""
    # Unlike neg, a product gives the positive NaN.
    return (-rows).max() * -1 if isinstance(rows, Tensor) else ~row_max(~rows)  # type: ignore[operator]


@reduction("ReduceProd")
def row_product(rows: Value) -> Value:
    """A tree of muls: neighbours are multiplied in pairs until one value is left. An odd last
    value waits for the next round."""
    if not rows.shape[-1]:
        return filled(rows, 1, (*rows.shape[:-1], 1))
    while (length := rows.shape[-1]) > 1:
        pairs = mul(rows[..., :-1:2], rows[..., 1::2])
        rows = joined([pairs, rows[..., -1:]], -1) if length % 2 else pairs
    return rows


@reduction("ReduceL1")
def row_l1(rows: Value) -> Value:
    """sum(abs(x))."""
    return row_sum(absolute(rows))


@reduction("ReduceSumSquare")
def row_squares(rows: Value) -> Value:
    """dot(x, x)."""
    return rows.dot(rows) if isinstance(rows, Tensor) else row_sum(rows * rows)


@reduction("ReduceL2")
def row_l2(rows: Value) -> Value:
    """sqrt(dot(x, x)). For integers, the exact root rounded down."""
    if isinstance(rows, Tensor):
        return rows.dot(rows).apply("sqrt")
    squares = (rows.astype(object) ** 2).sum(-1, keepdims=True)
    roots = np.asarray(np.frompyfunc(math.isqrt, 1, 1)(squares))
    # As in all integer arithmetic, a result that the type cannot hold wraps around.
    return np.asarray(roots % 2**64, np.uint64).astype(rows.dtype)


def _floats(rows: Value) -> Tensor:
    if not isinstance(rows, Tensor):
        raise RefnxError(f"a logarithm of {rows.dtype} is not supported")
    return rows


@reduction("ReduceLogSum")
def row_log_sum(rows: Value) -> Value:
    """log(sum(x))."""
    return _floats(rows).sum().apply("log")


@reduction("ReduceLogSumExp")
def row_log_sum_exp(rows: Value) -> Value:
    """log(sum(exp(x - m))) + m, where m is max(x), or 0 if that is infinite."""
    top = _floats(rows).max()
    shift = choose(abs(top).compare("equal", math.inf), 0, top)
    return (_floats(rows) - shift).apply("exp").sum().apply("log") + shift
