"""Checking a caller's arrays against a model's inputs."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from .ir import Graph, Port
from .values import DTYPES, native_order


def checked_feeds(graph: Graph, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """The arrays in the order of the graph's inputs, and in native byte order."""
    if not isinstance(feeds, Mapping):
        raise RefnxError(f"inputs must map names to arrays, but got a {type(feeds).__name__}")
    require_known(graph, feeds)
    if missing := [port.name for port in graph.required_inputs() if port.name not in feeds]:
        raise RefnxError(f"no value was given for input {listed(missing)}")
    return {p.name: _checked(p, feeds[p.name]) for p in graph.inputs if p.name in feeds}


def require_known(graph: Graph, feeds: Mapping[str, object]) -> None:
    names = {port.name for port in graph.inputs}
    if unknown := [name for name in feeds if name not in names]:
        wanted = listed(port.name for port in graph.required_inputs())
        raise RefnxError(f"the model has no input {listed(unknown)}; it takes {wanted}")


def as_array(value: ArrayLike) -> Array:
    # Lists may be ragged, and other libraries' tensors may refuse to convert.
    with about("it is not an array", ValueError, TypeError, RuntimeError):
        array = np.asarray(value)
    return native_order(array)


def _checked(port: Port, value: ArrayLike) -> Array:
    with about(f"input {port.name!r}"):
        array = as_array(value)
        if array.dtype.name not in DTYPES or (port.dtype is not None and array.dtype != port.dtype):
            raise RefnxError(f"expected {port.dtype or 'numbers'}, got {array.dtype}")
        if not fits(port, array.shape):
            got = f"got {list(array.shape)}{_likely_mistake(port, array.shape)}"
            raise RefnxError(f"expected shape {port.shape_text()}, {got}")
        return array


def fits(port: Port, shape: tuple[int, ...]) -> bool:
    """Named dimensions take any size: exporters give one name to sizes that differ."""
    if port.shape is None:
        return True
    pairs = zip(port.shape, shape, strict=False)
    return len(shape) == len(port.shape) and all(a == b for a, b in pairs if isinstance(a, int))


def _likely_mistake(port: Port, shape: tuple[int, ...]) -> str:
    rank = len(port.shape or ())
    unbatched = len(shape) + 1 == rank
    shape, array = ((1, *shape), "x[None]") if unbatched else (shape, "x")
    if unbatched and fits(port, shape):
        return f". It lacks the batch axis: try {array}"
    if len(shape) != rank or not 2 <= rank <= 6:
        return ""
    # Where free sizes let several orders fit, a channel axis at the wrong end is the likeliest.
    usual = [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)]
    for order in (*usual, *permutations(range(rank))):
        if fits(port, tuple(shape[axis] for axis in order)):
            return f". It looks transposed: try {array}.transpose{order}"
    return ""
