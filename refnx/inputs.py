"""A model's inputs, gathered from arrays and files, or drawn from a seed."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from . import seeded
from .errors import RefnxError, about, listed
from .feeds import checked_feeds, require_known
from .golden.store import open_tensors
from .model.graph import Graph, Model, Port
from .tensor_files import UNNAMED
from .values import DTYPES, FORMAT_OF

FileName: TypeAlias = str | os.PathLike[str]
InputSource: TypeAlias = Mapping[str, ArrayLike] | FileName | Iterable[FileName] | None

_DEFAULT_SIZE = 32
# These hand their first input on with its values intact.
_CARRIERS = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}

log = logging.getLogger("refnx")


@dataclass(frozen=True)
class Sample:
    feeds: dict[str, Array]
    seed: int | None
    # For each input that came from the seed, how: see `seeded.draw`.
    rules: dict[str, dict[str, Any]]


def gather(model: Model, inputs: InputSource, seed: int | None, dims: Mapping[str, int]) -> Sample:
    """With neither inputs nor a seed, the seed is 0. With both, it fills in the missing inputs."""
    graph = model.graph
    given = dict(inputs) if isinstance(inputs, Mapping) else _read_files(graph, inputs)
    require_known(graph, given)
    if seed is None and not inputs:
        seed = 0
    missing = [] if seed is None else [p for p in graph.required_inputs() if p.name not in given]
    sizes = _named_sizes(model, given, dims)
    rules = {port.name: _rule(graph, port) for port in missing}
    for port in missing:
        with about(f"input {port.name!r}"):
            if port.dtype is None or port.shape is None:
                raise RefnxError("the model does not give its type and rank, so it needs a file")
            shape = tuple(_size(port, axis, sizes) for axis in range(len(port.shape)))
            given[port.name] = seeded.draw(
                rules[port.name], seed or 0, port.name, shape, port.dtype
            )
    return Sample(checked_feeds(graph, given), seed if missing else None, rules)


def _read_files(graph: Graph, files: FileName | Iterable[FileName] | None) -> dict[str, Any]:
    ports = {port.name: port for port in graph.inputs}
    given: dict[str, Any] = {}
    for item in [files] if isinstance(files, str | os.PathLike) else files or []:
        for name, array in _read_file(graph, item).items():
            if name in given:
                raise RefnxError(f"input {name!r} is given twice")
            bfloat16 = name in ports and ports[name].dtype is DTYPES["bfloat16"]
            given[name] = (
                array.view(ports[name].dtype) if bfloat16 and array.dtype == "u2" else array
            )
    return given


def _read_file(graph: Graph, item: FileName) -> dict[str, Array]:
    """`item` is FILE or NAME=FILE."""
    name, path = None, Path(item)
    if isinstance(item, str) and "=" in item and not path.exists():
        name, _, rest = item.partition("=")
        path = Path(rest)
    tensors = open_tensors(path)
    keys = [key for key in tensors if tensors.roles.get(key, "input") == "input"]
    if name is None and keys == [UNNAMED]:
        wanted = [port.name for port in graph.required_inputs()]
        if len(wanted) != 1:
            with about(path):
                raise RefnxError(f"write NAME=FILE to say which input it is, of {listed(wanted)}")
        name = wanted[0]
    if name is None:
        with about(path):
            require_known(graph, dict.fromkeys(keys))
        return {key: tensors[key] for key in keys}
    if name not in tensors and len(keys) != 1:
        with about(path):
            raise RefnxError(f"it holds {listed(keys)}, but not {name!r}")
    return {name: tensors[name if name in tensors else keys[0]]}


def _named_sizes(model: Model, given: Mapping[str, Any], dims: Mapping[str, int]) -> dict[str, int]:
    """The caller's sizes, else those of the inputs given, else the model's own."""
    ports = model.graph.inputs
    names = dict.fromkeys(_dim_name(p, axis) for p in ports for axis in range(len(p.shape or ())))
    for name, size in dims.items():
        if name not in names:
            known = listed(filter(None, names))
            raise RefnxError(f"the model has no free dimension {name!r}; it has {known}")
        if size < 0:
            raise RefnxError(f"dimension {name!r} cannot be {size}")
    sizes = dict(model.default_dims)
    for port in ports:
        if port.name in given and np.ndim(given[port.name]) == len(port.shape or ()):
            shape = np.shape(given[port.name])
            sizes.update((_dim_name(port, axis), size) for axis, size in enumerate(shape))
    return sizes | dict(dims)


def _dim_name(port: Port, axis: int) -> str:
    """Empty for a fixed size. A free dimension with no name is called INPUT:AXIS."""
    size = (port.shape or ())[axis]
    return "" if isinstance(size, int) else size or f"{port.name}:{axis}"


def _size(port: Port, axis: int, sizes: dict[str, int]) -> int:
    size, name = (port.shape or ())[axis], _dim_name(port, axis)
    if isinstance(size, int):
        return size
    if name not in sizes:
        sizes[name] = _DEFAULT_SIZE if axis else 1
        if axis:
            log.warning("dimension %r is taken as %d; --dim sets it", name, _DEFAULT_SIZE)
    return sizes[name]


def _rule(graph: Graph, port: Port) -> dict[str, Any]:
    if "mask" in port.name.lower():
        return {"kind": "constant", "value": 1}
    if port.dtype in FORMAT_OF:
        return {"kind": "floats"}
    return {"kind": "integers", "limit": _index_limit(graph, port)}


def _index_limit(graph: Graph, port: Port) -> int:
    """The size of the smallest table that the input indexes, or 2 if it indexes none."""
    carried, limits = {port.name}, []
    for node in graph.nodes:
        if node.op in _CARRIERS and carried.intersection(node.inputs[:1]):
            carried.update(node.outputs)
        elif node.op == "Gather" and carried.intersection(node.inputs[1:]):
            table, axis = graph.weights.get(node.inputs[0]), node.attributes.get("axis", 0)
            if table is not None and axis in range(-table.ndim, table.ndim):
                limits.append(max(table.shape[axis], 1))
    return min(limits, default=2)
