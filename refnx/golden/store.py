"""Golden folders on disk. A reader sees the old golden or the new one, whole."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..tensor_files import Tensors, open_file, read_npy
from ..values import DTYPES
from . import manifest, npy
from .manifest import Entry, Manifest

_STAGING = ".refnx-partial-"


class Writer:
    """Collects tensors in a hidden folder. Nothing shows at `folder` before `commit`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tensors: dict[str, Entry] = {}

    def __enter__(self) -> Self:
        with about(self.folder):
            _replaceable_files(self.folder)
            # Inside the folder or an ancestor that exists, to be on the same file system.
            home = next(path for path in (self.folder, *self.folder.parents) if path.exists())
            self._staging = home / f"{_STAGING}{secrets.token_hex(6)}"
            self._staging.mkdir()
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def add(self, name: str, role: str, array: Array, seeded: dict[str, Any] | None = None) -> None:
        with about(self.folder):
            encoded = npy.encode(array)
            sha256 = npy.sha256(encoded)
            file = f"{sha256[:32]}.npy"
            if not (self._staging / file).exists():
                _write_durably(self._staging / file, *encoded)
        self.tensors[name] = Entry(role, file, array.dtype.name, list(array.shape), sha256, seeded)

    def commit(self, content: Manifest) -> None:
        with about(self.folder):
            _write_durably(self._staging / manifest.NAME, content.text().encode())
            old_files = _replaceable_files(self.folder)
            if not self.folder.exists():
                self.folder.parent.mkdir(parents=True, exist_ok=True)
                self._staging.rename(self.folder)
                return
            # A file is named by its content, so adding it cannot harm the old golden.
            files = {entry.file for entry in content.tensors.values()}
            for file in (*files, manifest.NAME):
                (self._staging / file).replace(self.folder / file)
        for file in old_files - files:
            with suppress(OSError):
                (self.folder / file).unlink()


def _replaceable_files(folder: Path) -> set[str]:
    """The tensor files of the golden at `folder`. Anything else that is there is refused."""
    if not folder.exists():
        return set()
    if folder.is_dir():
        names = [path.name for path in folder.iterdir()]
        # What a killed writer leaves in an empty folder.
        if all(name.startswith(_STAGING) or manifest.TENSOR_FILE.fullmatch(name) for name in names):
            return set()
        with suppress(RefnxError):
            return {entry.file for entry in manifest.read(folder).tensors.values()}
    raise RefnxError("it exists and is not a golden, so it is left alone; choose another folder")


def _write_durably(path: Path, *pieces: bytes | memoryview) -> None:
    with path.open("xb") as file:
        for piece in pieces:
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())


def damage(folder: Path, entry: Entry) -> str | None:
    """What is wrong with a tensor's file, if anything."""
    path = folder / entry.file
    if not path.is_file():
        return f"its file {entry.file} is missing"
    with about(path), path.open("rb") as file:
        intact = hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256
    return None if intact else f"its file {entry.file} does not match its hash"


def read_tensor(folder: Path, name: str, entry: Entry) -> Array:
    with about(folder), about(f"tensor {name!r}"):
        if problem := damage(folder, entry):
            raise RefnxError(problem)
    array = read_npy(folder / entry.file)
    stored = "uint16" if entry.dtype == "bfloat16" else entry.dtype
    if (array.dtype.name, list(array.shape)) != (stored, entry.shape):
        with about(folder):
            raise RefnxError(f"tensor {name!r} does not have the manifest's type and shape")
    return array.view(DTYPES[entry.dtype])


def open_tensors(path: Path) -> Tensors:
    """The tensors of a golden, or of a file."""
    if not path.is_dir():
        return open_file(path)
    entries = manifest.read(path).tensors
    readers = {name: partial(read_tensor, path, name, entry) for name, entry in entries.items()}
    return Tensors(readers, {name: entry.role for name, entry in entries.items()})
