"""The Reduce operators. Terms are taken in row-major order over the reduced axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from softfloat.protocol import Array, Tensor

from ..values import Value, move
from .arithmetic import div
from .axes import as_rows, checked_axes, integers
from .registry import operator

# From [..., terms] to [..., 1].
RowRule = Callable[[Value], Value]


def reduction(name: str, axes_input_since: int = 18) -> Callable[[RowRule], RowRule]:
    """Register both forms of an operator: with the axes as an attribute, and later as an input."""

    def register(rule: RowRule) -> RowRule:
        def by_input(
            x: Value, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Value:
            chosen = [] if axes is None else checked_axes(integers(axes), x.ndim)
            if not chosen and not noop_with_empty_axes:
                chosen = list(range(x.ndim))
            kept = [(axis in chosen, size) for axis, size in enumerate(x.shape)]
            shape = [1 if gone else size for gone, size in kept if keepdims or not gone]
            return move(lambda data: data.reshape(shape), rule(as_rows(x, chosen)))  # type: ignore[type-var]

        def by_attribute(x: Value, *, axes: list[int] | None = None, keepdims: int = 1) -> Value:
            return by_input(x, np.array(axes) if axes else None, keepdims=keepdims)

        by_input.__doc__ = rule.__doc__
        operator(name, since=axes_input_since)(by_input)
        operator(name)(by_attribute)
        return rule

    return register


@reduction("ReduceSum", 13)
def row_sum(rows: Value) -> Value:
    """sum."""
    return rows.sum() if isinstance(rows, Tensor) else rows.sum(-1, rows.dtype, keepdims=True)


@reduction("ReduceMean")
def row_mean(rows: Value) -> Value:
    """sum(x) / n."""
    if isinstance(rows, Tensor):
        return rows.sum() / rows.shape[-1]
    return div(row_sum(rows), np.array(rows.shape[-1], rows.dtype))
