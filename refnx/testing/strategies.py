"""Hypothesis strategies for the inputs that gates use, to write other properties with.

Example:
    >>> from hypothesis import find
    >>> find(refnx.testing.strategies.calls("matmul", k=3), lambda call: True).args[0].shape
    (1, 3)
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..frontends.sources import ModelSource
from ..graph.values import DTYPES
from .examples import Call
from .limits import LONG, Limits, RandomPicker, spread_over
from .operations import GatedOperator, find_operation
from .values import EDGE_KINDS, KINDS, MASKS, ValueSource

__all__ = ["EDGE_KINDS", "KINDS", "Call", "arrays", "calls", "sizes"]

_SEEDS = st.integers(0, 1 << 16)


def sizes(*, at_most: int = 257) -> st.SearchStrategy[int]:
    """1, every remainder of a tile or vector up to 64 wide, and the edges of larger blocks.

    Args:
        at_most: The largest size.
    """
    if at_most < 1:
        raise RefnxError(f"at_most must be 1 or more, not {at_most}")
    return spread_over([size for size in LONG if size <= at_most])


def arrays(
    shape: Sequence[int] | st.SearchStrategy[Sequence[int]],
    *,
    dtype: DTypeLike = "float32",
    kinds: Iterable[str] | None = None,
) -> st.SearchStrategy[Array]:
    """Activations, which are finite unless `kinds` names an edge kind.

    Args:
        shape: A shape, or a strategy for one.
        dtype, kinds: As for `gate`.
    """
    shapes = shape if isinstance(shape, st.SearchStrategy) else st.just(shape)
    values = st.builds(
        ValueSource,
        st.sampled_from(
            chosen_kinds(kinds, [k for k in KINDS if k not in ("zero-weights", *MASKS)])
        ),
        _SEEDS,
        st.just(float_type(dtype)),
    )
    return st.builds(lambda source, drawn: source.data(*drawn), values, shapes)


def calls(
    op: ModelSource,
    *,
    dtype: DTypeLike = "float32",
    kinds: Iterable[str] | None = None,
    **limits: Any,
) -> st.SearchStrategy[Call]:
    """The arguments that `gate` would draw for a kernel. Edge kinds come only if they are named.

    Args:
        op, dtype, kinds, limits: As for `gate`.
    """
    operation = find_operation(op)
    allowed = Limits(operation.limits, operation.optional, limits)
    chosen = chosen_kinds(kinds, usual_kinds(operation, allowed, edges=False))
    return calls_of(operation, element_type(operation, dtype), chosen, allowed)


def calls_of(
    operation: GatedOperator, dtype: np.dtype[Any], kinds: Sequence[str], limits: Limits
) -> st.SearchStrategy[Call]:
    each_kind = st.sampled_from(kinds)

    @st.composite
    def call(draw: st.DrawFn) -> Call:
        values = ValueSource(draw(each_kind), draw(_SEEDS), dtype)
        return operation.call(RandomPicker(limits.choices, draw), values)

    return call()


def usual_kinds(operation: GatedOperator, limits: Limits, *, edges: bool) -> list[str]:
    unmasked = "mask" in operation.optional and not any(limits.choices.get("mask", ()))
    # These can leave a query without keys, as a mask can.
    banded = "window" in limits.choices or "bottom-right" in limits.choices.get("align", ())
    masks = [kind for kind in MASKS if not (banded and kind == "empty-rows")]
    unwanted = (*(() if edges else EDGE_KINDS), *(masks if unmasked else ()))
    return [kind for kind in operation.kinds if kind not in unwanted]


def element_type(operation: GatedOperator, dtype: DTypeLike) -> np.dtype[Any]:
    asked = float_type(dtype)
    return asked if operation.dtype is None else operation.dtype


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in ("float32", "float16", "bfloat16"):
        raise RefnxError(f"dtype must be float32, float16 or bfloat16, not {name}")
    return DTYPES[name]


def chosen_kinds(wanted: Iterable[str] | None, usual: Sequence[str]) -> list[str]:
    with about("kinds", TypeError):
        chosen = [wanted] if isinstance(wanted, str) else list(usual if wanted is None else wanted)
    every = (*KINDS, *EDGE_KINDS)
    if not chosen or any(kind not in every for kind in chosen):
        raise RefnxError(f"kinds must be among {listed(every, 30)}, not {listed(chosen)}")
    return chosen
