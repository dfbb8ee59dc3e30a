"""Which values a spec takes, found by trying: indices within an axis, probabilities, variances."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch

from softfloat.protocol import Array

from ..errors import RefnxError
from ..frontends.aten.tensors import numpy_type, to_torch
from ..graph.values import FORMAT_OF
from .dims import Dims
from .specs import Spec, upstream_of
from .verdicts import LARGE

# An argument keeps the sign of its example's values, or their range too.
_SIGN, _RANGE = "sign", "range"


def tiled(array: Array, shape: Sequence[int]) -> Array:
    """Cut or repeated along each axis."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    return array[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))
    ]


def restricted(x: Array, given: Array, restriction: str | None) -> Array:
    finite = given[np.isfinite(given)]
    if not restriction or not finite.size:
        return x
    low, high = finite.min(), finite.max()
    if restriction == _RANGE:
        return np.asarray(low + (high - low) * (1 + np.tanh(x)) / 2)
    return np.asarray(np.abs(x) if low >= 0 else -np.abs(x) if high <= 0 else x)


def restrictions(
    spec: Spec, varied: Sequence[str], normal: Callable[[int], dict[str, Array]]
) -> dict[str, str]:
    """The fewest under which normal values give no NaN, and PyTorch takes them as it does the
    example's. `normal` draws the arguments from a seed."""
    draws = [normal(0)] if spec.trace(spec.given).elements > LARGE else [normal(0), normal(1)]

    def problems(chosen: Mapping[str, str]) -> set[str]:
        def within(name: str, x: Array) -> Array:
            given = spec.given[name].astype(np.float64)
            y = restricted(x.astype(np.float64), given, chosen.get(name))
            return np.where(np.isfinite(given), y, given).astype(x.dtype)

        tried = (
            {**arrays, **{name: within(name, arrays[name]) for name in chosen}} for arrays in draws
        )
        return set().union(*(_problems(spec, arrays) for arrays in tried))

    if not problems({}):
        return {}
    usual, chosen = _problems(spec, spec.given), dict.fromkeys(varied, _RANGE)
    if not problems(chosen) <= usual:
        return {}
    for name in varied:
        for fewer in ({n: r for n, r in chosen.items() if n != name}, chosen | {name: _SIGN}):
            if problems(fewer) <= usual:
                chosen = fewer
                break
    return chosen


def _problems(spec: Spec, arrays: Mapping[str, Array]) -> set[str]:
    try:
        trace = spec.trace(arrays)
        results = _reference(spec, arrays)
    except RefnxError:
        return {"refused"}
    with np.errstate(invalid="ignore"):
        found = {"NaN" for x in results.values() if x.dtype in FORMAT_OF and np.isnan(x).any()}
    if trace.elements <= LARGE:
        # On the CPU, since a failed check on a GPU ends the process's use of it.
        tensors = {name: to_torch(array) for name, array in arrays.items()}
        try:
            with torch.no_grad():
                spec.holding(tensors)(*spec.arguments.with_tensors(tensors))
        except Exception:
            found.add("raised")
    return found


def _reference(spec: Spec, arrays: Mapping[str, Array]) -> dict[str, Array]:
    trace = spec.trace(arrays)
    likes = {upstream_of(name): trace.results[name].like for name in trace.differentiable}
    ones = {name: np.ones(x.shape, numpy_type(x.dtype)) for name, x in likes.items()}
    return trace.run({**arrays, **ones}, spec.engine)


def index_limits(spec: Spec, dims: Dims) -> dict[str, str]:
    """For each integer argument that indexes an axis which varies, the name of that axis."""
    found: dict[str, str] = {}
    tops = {n: int(x.max()) for n, x in spec.given.items() if x.dtype.kind in "iu" and x.size}

    def runs(axis: str, wrapped: Sequence[str]) -> bool:
        # At a size of 1, only an index of 0 fits the axis.
        shapes = dims.shapes(dims.given | {axis: 1})
        arrays = spec.given | {name: tiled(spec.given[name], to) for name, to in shapes.items()}
        with suppress(RefnxError):
            _reference(spec, arrays | {name: np.minimum(arrays[name], 0) for name in wrapped})
            return True
        return False

    for axis, size in dims.given.items():
        fitting = [name for name, top in tops.items() if 0 < top < size]
        if fitting and not runs(axis, []) and runs(axis, fitting):
            needed = (n for n in fitting if not runs(axis, [x for x in fitting if x != n]))
            found |= dict.fromkeys(needed, axis)
    return found
