"""A model's inputs, gathered from arrays and files, or drawn from a seed."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..arguments import FileName, checked_integer, checked_path, checked_seed
from ..errors import RefnxError, about, listed, log
from ..graph.feeds import as_array, checked_feeds, require_known
from ..graph.ir import Graph, Model, Port
from ..graph.limits import require_size
from ..storage import seeded
from ..storage.golden_folders import open_samples
from ..storage.tensor_files.tensors import UNNAMED, Tensors
from .seeded_inputs import Sizes, rule_for
from .type_conversion import to_input_type

_Item: TypeAlias = Mapping[str, ArrayLike] | FileName
InputSource: TypeAlias = _Item | Iterable[_Item] | None
# Some inputs of one sample: for each, its array, or the file and the key that hold it.
_Part: TypeAlias = Mapping[str, "ArrayLike | _InFile"]


@dataclass(frozen=True)
class Sample:
    feeds: dict[str, Array]
    seed: int | None
    # For each input that came from the seed, how: see `seeded.draw`.
    rules: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class _InFile:
    tensors: Tensors
    key: str


def single_sample(
    model: Model, inputs: InputSource, seed: int | None, dims: Mapping[str, int]
) -> Sample:
    """The only sample of `samples`."""
    first, *others = samples(model, inputs, seed, dims)
    if others:
        raise RefnxError(f"the inputs hold {len(others) + 1} samples, where one is needed")
    return first()


def samples(
    model: Model, inputs: InputSource, seed: int | None, dims: Mapping[str, int] | None
) -> list[Callable[[], Sample]]:
    """A function for each sample, which reads it.

    Items that give the same inputs are successive samples, and one that stands alone serves all.
    With neither inputs nor a seed, the seed is 0. With both, it fills in the missing inputs.
    """
    seed, items = checked_seed(seed), _items(inputs)
    if not isinstance(dims, Mapping | None):
        raise RefnxError(f"dims must map names to sizes, but got a {type(dims).__name__}")
    dims = {name: checked_integer(n, f"dimension {name!r}") for name, n in (dims or {}).items()}
    series: dict[frozenset[str], list[_Part]] = defaultdict(list)
    for item in items:
        for part in _parts(model.graph, item):
            series[frozenset(part)].append(part)
    count, seen = max(map(len, series.values()), default=1), set[str]()
    for names, parts in series.items():
        if twice := sorted(names & seen):
            raise RefnxError(f"input {listed(twice)} is given twice, beside different inputs")
        if len(parts) not in (1, count):
            given = listed(sorted(names))
            raise RefnxError(f"input {given} has {len(parts)} samples, but another has {count}")
        seen |= names
    if seed is None and not any(items):
        seed = 0
    merged = (
        {name: value for parts in series.values() for name, value in parts[i % len(parts)].items()}
        for i in range(count)
    )
    return [partial(_load, model, part, seed, dims) for part in merged]


def about_sample(index: int, count: int) -> AbstractContextManager[None]:
    """Name the sample in errors, if there are several."""
    return about(f"sample {index}") if count > 1 else nullcontext()


def _items(inputs: InputSource) -> list[Any]:
    if isinstance(inputs, Mapping | str | os.PathLike | np.ndarray):
        return [inputs]
    return list(inputs) if isinstance(inputs, Iterable) else [inputs] * (inputs is not None)


def _parts(graph: Graph, item: _Item) -> Iterator[_Part]:
    if isinstance(item, Mapping):
        require_known(graph, item)
        yield item
        return
    if not isinstance(item, str | os.PathLike):
        raise RefnxError(
            f"inputs are files, or map names to arrays, but got a {type(item).__name__}"
        )
    name, path = _name_and_path(graph, item)
    if path == Path() and not str(item).endswith((".", "/")):
        raise RefnxError(f"{item!r} names no file")
    wanted = [port.name for port in graph.required_inputs()]
    for tensors in (part for whole in open_samples(path) for part in _split_samples(graph, whole)):
        with about(tensors.path):
            if name is not None:
                keys = [name] if name in tensors else list(tensors)
                keys = keys if len(keys) == 1 else tensors.with_role("input")
                if len(keys) != 1:
                    raise RefnxError(f"it holds {listed(tensors)}, but not {name!r}")
                part = {name: _InFile(tensors, keys[0])}
            else:
                tensors = tensors.matched("input", wanted)
                part = {key: _InFile(tensors, key) for key in tensors.with_role("input")}
            if UNNAMED in part:
                raise RefnxError(f"write NAME=FILE to say which input it is, of {listed(wanted)}")
            if tensors and not part:
                raise RefnxError("it holds outputs, and no inputs")
            require_known(graph, part)
        yield part


def _split_samples(graph: Graph, tensors: Tensors) -> list[Tensors]:
    """A folder of 0.npy, 1.npy and so on holds samples, unless the model's inputs are so named."""
    numbered = tensors.path.is_dir() and not tensors.roles and all(map(str.isdecimal, tensors))
    if not numbered or any(port.name in tensors for port in graph.inputs):
        return [tensors]
    return [Tensors(tensors.path, {UNNAMED: tensors.stored[n]}) for n in sorted(tensors, key=int)]


def _name_and_path(graph: Graph, item: FileName) -> tuple[str | None, Path]:
    """FILE or NAME=FILE. Both a name and a path may have = in them."""
    if not isinstance(item, str) or "=" not in item or os.path.exists(item):
        return None, checked_path(item, "an input's file")
    names = [port.name for port in graph.inputs if item.startswith(f"{port.name}=")]
    name = max(names, key=len, default=item.partition("=")[0])
    # A shell does not expand ~ in the middle of a word.
    return name, checked_path(os.path.expanduser(item[len(name) + 1 :]), "an input's file")


def _load(model: Model, part: _Part, seed: int | None, dims: Mapping[str, int]) -> Sample:
    graph, sizes, given = model.graph, Sizes(model, dims), {}

    def is_raw(port: Port) -> bool:
        value = part[port.name]
        return isinstance(value, _InFile) and value.tensors.stored[value.key].raw

    # Raw files come last, to take their sizes from the others.
    for port in sorted((port for port in graph.inputs if port.name in part), key=is_raw):
        with about(f"input {port.name!r}"):
            value = part[port.name]
            if isinstance(value, _InFile):
                shape = sizes.known_shape(port)
                value = value.tensors.read_as(value.key, port.dtype, shape)
                if is_raw(port) and port.raw_order:
                    stored = value.reshape([value.shape[axis] for axis in port.raw_order])
                    value = stored.transpose(np.argsort(port.raw_order))
                if is_raw(port) and None in (shape or ()):
                    log.warning("input %r is taken to have shape %s", port.name, list(value.shape))
            given[port.name] = to_input_type(port, as_array(value))
            sizes.learn(port, given[port.name].shape)
    missing = [port for port in graph.required_inputs() if port.name not in given]
    if missing and seed is None:
        names = listed(port.name for port in missing)
        raise RefnxError(f"no value was given for input {names}; --seed draws what is missing")
    shapes = {name: array.shape for name, array in given.items()}
    shapes |= {port.name: sizes.shape(port) for port in missing}
    rules = {port.name: rule_for(model, port, shapes) for port in missing}
    for port in missing:
        with about(f"input {port.name!r}"):
            name, dtype = port.name, np.dtype(port.dtype)
            require_size(shapes[name])
            given[name] = seeded.draw(rules[name], seed or 0, name, shapes[name], dtype)
    return Sample(checked_feeds(graph, given), seed if missing else None, rules)
