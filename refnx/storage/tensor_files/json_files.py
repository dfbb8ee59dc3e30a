"""Polygraphy's inputs and outputs, and the index of a folder of raw files."""

import base64
import io
import json
from functools import partial
from pathlib import Path
from typing import Any

from softfloat.protocol import Array

from ...errors import RefnxError, about, listed, refuse_lfs_pointer
from ...graph.values import DTYPES
from .numpy_files import read_array
from .tensors import Stored, Tensors, interpret_raw, read_raw

RAW_INDEX = "index.json"


def read_json(path: Path) -> Any:
    refuse_lfs_pointer(data := path.read_bytes())
    with about("not valid JSON", ValueError, RecursionError):
        return json.loads(data, object_pairs_hook=_without_repeats)


def field(content: Any, key: str, kind: Any) -> Any:
    value = content.get(key, ...) if isinstance(content, dict) else ...
    # To Python, true and false are integers.
    if not isinstance(value, kind) or isinstance(value, bool):
        raise RefnxError(f"{key!r} is missing or malformed")
    return value


def tensor_fields(entry: Any) -> tuple[str, str, str, list[int]]:
    """(role, file, dtype, shape) of a tensor in a manifest or an index."""
    role, file, dtype = (field(entry, key, str) for key in ("role", "file", "dtype"))
    shape = field(entry, "shape", list)
    sizes = all(type(size) is int and size >= 0 for size in shape)
    if Path(file).name != file or dtype not in DTYPES or not sizes:
        raise RefnxError("its file, dtype or shape is malformed")
    return role, file, dtype, shape


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) is not value:
            raise RefnxError(f"{key!r} appears twice")
    return content


def open_polygraphy(path: Path, runner: str) -> list[Tensors]:
    """One sample per iteration. `runner` is the start of a name, to choose among several."""
    with about(path):
        content = read_json(path)
        if isinstance(content, dict) and isinstance(content.get("lst"), list):
            content = [field(item, "outputs", dict) for item in _run_of(content["lst"], runner)]
        iterations = content if isinstance(content, list) else [content]
        if not iterations or not all(isinstance(item, dict) for item in iterations):
            raise RefnxError("it holds no inputs or outputs as Polygraphy saves them")
    return [
        Tensors(path, {name: Stored(partial(_decode, path, name, item[name])) for name in item})
        for item in iterations
    ]


def _run_of(runs: list[Any], runner: str) -> list[Any]:
    if not all(isinstance(run, list) and list(map(type, run)) == [str, list] for run in runs):
        raise RefnxError("'lst' is malformed")
    chosen = [iterations for name, iterations in runs if name.startswith(runner)]
    if len(chosen) != 1:
        names = listed(name for name, _ in runs)
        raise RefnxError(f"it holds the runs {names}; choose one by its start, as FILE#RUNNER")
    return list(chosen[0])


def _decode(path: Path, name: str, value: Any) -> Array:
    with about(path), about(f"tensor {name!r}"):
        match value:
            case {"values": {"array": str(text)}} | {"array": str(text)}:
                with about("not base64", ValueError):
                    data = base64.b64decode(text, validate=True)
                return read_array(io.BytesIO(data))
            case {"values": {"tensor": _}} | {"tensor": _}:
                raise RefnxError("it is a pickled PyTorch tensor, which is refused; save arrays")
        raise RefnxError("not an array as Polygraphy saves them")


def open_raw_index(folder: Path) -> Tensors:
    """What `refnx export --format raw` writes."""
    stored = {}
    with about(folder / RAW_INDEX):
        for name, entry in field(read_json(folder / RAW_INDEX), "tensors", dict).items():
            with about(f"tensor {name!r}"):
                role, file, dtype, shape = tensor_fields(entry)
            stored[name] = Stored(partial(_read_indexed, folder / file, dtype, shape), role)
    return Tensors(folder, stored)


def _read_indexed(path: Path, dtype: str, shape: list[int]) -> Array:
    data = read_raw(path)
    with about(path):
        return interpret_raw(data, DTYPES[dtype], shape)
