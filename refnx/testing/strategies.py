"""Hypothesis strategies for the inputs that gates use, to write other properties with.

Example:
    >>> from hypothesis import find
    >>> find(refnx.testing.strategies.calls("matmul", k=3), lambda call: True).args[0].shape
    (1, 3)
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..frontends.sources import ModelSource
from ..graph.values import DTYPES, FORMAT_OF
from .examples import Call
from .limits import LONG, Limits, SizePicker, spread_over
from .operations import GatedOperator, find_operation
from .values import KINDS, ValueSource

__all__ = ["KINDS", "Call", "arrays", "calls", "sizes"]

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
    """Finite activations.

    Args:
        shape: A shape, or a strategy for one.
        dtype, kinds: As for `gate`.
    """
    shapes = shape if isinstance(shape, st.SearchStrategy) else st.just(shape)
    values = st.builds(
        ValueSource,
        st.sampled_from(chosen_kinds(kinds, KINDS[:-2])),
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
    """The arguments that `gate` would give a kernel.

    Args:
        op, dtype, kinds, limits: As for `gate`.
    """
    return calls_of(find_operation(op), dtype, kinds, limits)


def calls_of(
    operation: GatedOperator, dtype: DTypeLike, kinds: Iterable[str] | None, given: dict[str, Any]
) -> st.SearchStrategy[Call]:
    limits = Limits(operation.limits, operation.optional, given)
    each_kind, element = st.sampled_from(chosen_kinds(kinds, operation.kinds)), float_type(dtype)
    if operation.graph:
        types = (port.dtype for port in operation.graph.graph.required_inputs())
        element = next((kind for kind in types if kind is not None and kind in FORMAT_OF), element)

    @st.composite
    def call(draw: st.DrawFn) -> Call:
        values = ValueSource(draw(each_kind), draw(_SEEDS), element)
        return replace(operation.example(SizePicker(limits, draw), values), kind=values.kind)

    return call()


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in ("float32", "float16", "bfloat16"):
        raise RefnxError(f"dtype must be float32, float16 or bfloat16, not {name}")
    return DTYPES[name]


def chosen_kinds(wanted: Iterable[str] | None, usual: Sequence[str]) -> list[str]:
    with about("kinds", TypeError):
        chosen = [wanted] if isinstance(wanted, str) else list(usual if wanted is None else wanted)
    if not chosen or any(kind not in KINDS for kind in chosen):
        raise RefnxError(f"kinds must be among {listed(KINDS, 20)}, not {listed(chosen)}")
    return chosen
