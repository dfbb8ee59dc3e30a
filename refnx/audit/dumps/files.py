"""Opening what `outputs` names: files, folders and arrays, as one dump for each sample."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ...arguments import FileName, checked_path
from ...errors import RefnxError, about, listed
from ...graph.ir import Model
from ...inputs.seeded_inputs import Sizes
from ...judging.metrics import identical
from ...storage import manifest
from ...storage.golden_folders import open_samples
from ...storage.tensor_files.tensors import UNNAMED, Stored, Tensors
from .dump import Dump, Match, array_tensors
from .layouts import Form, layouts
from .names import NameMap, match_names, name_and_file
from .walk import Walk

_Item: TypeAlias = FileName | Mapping[str, ArrayLike]
OutputSource: TypeAlias = _Item | Sequence[_Item]


def open_dumps(model: Model, source: OutputSource, names: NameMap) -> list[Dump]:
    """Items with the same names are successive samples, and others are parts of one."""
    items = source if isinstance(source, list | tuple) and source else [source]
    series: dict[frozenset[str], list[Tensors]] = defaultdict(list)
    for item in items:
        if not isinstance(item, Mapping | str | os.PathLike):
            kind = "list of " * (item is not source) + type(item).__name__
            raise RefnxError(
                f"outputs are files or folders, or map names to arrays, but got a {kind}"
            )
        parts = _parts(model, item, alone=len(items) == 1)
        series[frozenset(parts[0])] += parts
    if len(counts := {len(parts) for parts in series.values()}) > 1:
        raise RefnxError(
            f"one tensor of the outputs has {min(counts)} samples, another {max(counts)}"
        )
    return [_dump(model, parts, names) for parts in zip(*series.values(), strict=True)]


def _parts(model: Model, item: _Item, *, alone: bool) -> list[Tensors]:
    """One for each sample."""
    if isinstance(item, Mapping):
        if others := [name for name in item if not isinstance(name, str)]:
            raise RefnxError(f"the names of outputs are strings, and {others[0]!r} is not")
        return [array_tensors(item)]
    if isinstance(item, str) and "=" in item and not _exists(item):
        name, file = name_and_file(item, model.graph.defined())
        # A shell does not expand ~ in the middle of a word.
        path = checked_path(os.path.expanduser(file), "outputs")
        return [_named(name, tensors) for tensors in open_samples(path)]
    parts = open_samples(checked_path(item, "outputs"))
    if alone and len(model.graph.outputs) == 1:
        return parts
    return [_named(part.path.stem, part) if UNNAMED in part else part for part in parts]


def _exists(item: str) -> bool:
    return os.path.exists(item) or os.path.exists(item.rpartition("#")[0])


def _named(name: str, tensors: Tensors) -> Tensors:
    keys = [name] if name in tensors else list(tensors)
    if len(keys) != 1:
        with about(tensors.path):
            raise RefnxError(f"it holds {listed(tensors, 4)}, but not {name!r}")
    return Tensors(tensors.path, {name: replace(tensors.stored[keys[0]], position=None)})


def _dump(model: Model, parts: Sequence[Tensors], names: NameMap) -> Dump:
    stored: dict[str, Stored] = {}
    for part in parts:
        if twice := [name for name in part if name in stored]:
            with about(part.path):
                raise RefnxError(f"another of the outputs also holds {listed(twice, 4)}")
        stored.update(part.stored)
    records = [_record(model, part.path) for part in parts]
    held = Tensors(parts[0].path if len(parts) == 1 else Path("the outputs"), stored)
    dump = Dump(held, records[0] if len(parts) == 1 else {})
    match_names(model, dump, names)
    outputs = [port.name for port in model.graph.outputs]
    for source in [source for source in held.with_role("output") if source in dump.unmatched]:
        position = 0 if source == UNNAMED else stored[source].position
        name = outputs[position] if position is not None and position < len(outputs) else None
        if name and name not in dump.matches:
            dump.match(name, Match(source, "position"))
    return dump


def _record(model: Model, path: Path) -> Mapping[str, Any]:
    if not manifest.is_in(path):
        return {}
    content = manifest.read(path)
    with about(path):
        if content.model_sha256 != model.sha256():
            raise RefnxError(f"it was made from another model than {model}, whose hash differs")
    return content.run or {}


def inputs_of(model: Model, dump: Dump, dims: Mapping[str, int]) -> dict[str, Array]:
    """Those of the model's inputs that the dump holds."""
    sizes, found = Sizes(model, dims), {}
    ports = [port for port in model.graph.inputs if port.name in dump.matches]
    # Raw files come last, to take their sizes from the others.
    for port in sorted(ports, key=lambda port: dump.is_raw(dump.matches[port.name].source)):
        source, shape = dump.matches[port.name].source, sizes.known_shape(port)
        array = dump.held.read_as(source, port.dtype, shape)
        if shape is not None and all(size is not None for size in shape):
            array = _in_shape(array, [size or 0 for size in shape])
        found[port.name] = array
        sizes.learn(port, array.shape)
    return found


def _in_shape(array: Array, shape: Iterable[int]) -> Array:
    """No reference can tell an input's layout, so the likeliest stands."""
    wanted = Form(array.dtype, tuple(shape))
    if array.size != prod(wanted.shape):
        return array
    options = layouts(Form.of(array), wanted, False)
    return options[0].restored(array) if options else array


def require_inputs(dump: Dump, feeds: Mapping[str, Array]) -> None:
    """The run must have had the inputs that it is judged on."""
    for name, given in feeds.items():
        if name in dump.matches:
            held = dump.take(name, given)
            if held is None or not identical(held, given):
                with about(dump.held.path):
                    raise RefnxError(f"its run had another value for input {name!r}")


def require_same_sizes(model: Model, walk: Walk, *, seeded: bool) -> None:
    """A wrong shape is no finding where inputs of other sizes would explain it."""
    dump, feeds = walk.dump, walk.feeds
    first = next((name for name in walk.forms if name in dump.matches), "")
    if first not in walk.misshapen or dump.record or not dump.matches.keys().isdisjoint(feeds):
        return
    ports = (port for port in model.graph.inputs if port.name in feeds)
    axes = (axis for p in ports for axis in zip(p.shape or (), feeds[p.name].shape, strict=False))
    free = {size for declared, size in axes if not isinstance(declared, int)}
    held, right = walk.misshapen[first], walk.forms[first].shape
    differing = {size for size, other in zip(right, held, strict=True) if size != other}
    if free and (seeded or differing <= free):
        with about(dump.held.path):
            raise RefnxError(
                f"tensor {first!r} has shape {list(held)}, where the model gives {list(right)}. Is "
                "it from inputs of other sizes? If the dump holds its inputs, that is a finding"
            )
