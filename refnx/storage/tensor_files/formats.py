"""Telling which format a file or folder has."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from ...arguments import require_file
from ...errors import RefnxError, about, refuse_lfs_pointer
from .json_files import RAW_INDEX, open_polygraphy, open_raw_index
from .numpy_files import PICKLED, open_npz, read_npy
from .protobuf import open_pb
from .safetensors_files import shapes_and_readers
from .tensors import RAW_SUFFIXES, UNNAMED, Stored, Tensors, read_raw

_ONE_TENSOR = (".npy", ".pb", *RAW_SUFFIXES)
_MANY_TENSORS = (".npz", ".safetensors", ".json")
_NUMBERED = re.compile(r"(?:test_data_set_)?([0-9]+)")


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    require_file(path)
    with path.open("rb") as file:
        refuse_lfs_pointer(start := file.read(32))
    return start


def open_file(path: Path, runner: str = "") -> list[Tensors]:
    """The samples in a file. Its first bytes tell the format where they can, else its suffix."""
    suffix = path.suffix.lower()
    with about(path):
        start = first_bytes(path)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return [Tensors(path, {UNNAMED: Stored(partial(read_npy, path))})]
    if suffix in RAW_SUFFIXES:
        return [Tensors(path, {UNNAMED: Stored(partial(read_raw, path), raw=True)})]
    if suffix == ".pb":
        return [open_pb(path)]
    if suffix == ".safetensors":
        found = shapes_and_readers(path).items()
        return [Tensors(path, {name: Stored(read) for name, (_, read) in found})]
    if start.startswith(b"PK"):
        return [open_npz(path)]
    if suffix == ".json" or start.lstrip().startswith((b"[", b"{")):
        return open_polygraphy(path, runner)
    with about(path):
        if start.startswith(b"\x80"):
            raise RefnxError(PICKLED)
        known = ", ".join(_ONE_TENSOR + _MANY_TENSORS)
        raise RefnxError(f"it is truncated, or not a file of tensors; refnx reads {known}")


def numbered_samples(folder: Path) -> list[Path]:
    """The subfolders, or files of several tensors, that are called 0, 1, ... or test_data_set_0."""
    with about(folder):
        found = [
            (int(match[1]), path)
            for path in folder.iterdir()
            if (path.is_dir() or path.suffix.lower() in _MANY_TENSORS)
            and (match := _NUMBERED.fullmatch(path.name if path.is_dir() else path.stem))
        ]
    return [path for _, path in sorted(found)]


def open_folder(folder: Path) -> Tensors:
    """One sample, with a file for each tensor. A file that holds no name gives its own."""
    if (folder / RAW_INDEX).is_file():
        return open_raw_index(folder)
    with about(folder):
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    stored: dict[str, Stored] = {}
    for path in paths:
        if path.suffix.lower() not in _ONE_TENSOR:
            continue
        ((name, item),) = open_file(path)[0].stored.items()
        # An input that is also an output has a file for each.
        earlier = stored.setdefault(name or path.stem, item)
        with about(path):
            if earlier is not item and earlier.role == item.role:
                raise RefnxError(f"another file beside it also holds {name or path.stem!r}")
    with about(folder):
        if not stored:
            kinds = f"no golden, numbered samples or {', '.join(_ONE_TENSOR)} files"
            raise RefnxError(f"it holds {kinds}. To take other files as samples, list each")
    return Tensors(folder, stored)
