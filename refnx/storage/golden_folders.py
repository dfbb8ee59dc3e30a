"""Golden folders on disk. A reader sees the old golden or the new one, whole."""

import hashlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from softfloat.protocol import Array

from ..errors import LFS_POINTER, RefnxError, about, is_lfs_pointer
from ..graph.values import DTYPES
from . import manifest
from .atomic import AtomicFolder, current, is_empty
from .manifest import Entry, Manifest
from .tensor_files.formats import numbered_samples, open_file, open_folder
from .tensor_files.numpy_files import encode_npy, npy_sha256, read_npy
from .tensor_files.tensors import Stored, Tensors, npy_type


class Writer(AtomicFolder):
    """Writes `count` samples in turn: `add` each tensor, then `commit`. The last publishes all."""

    def __init__(self, folder: Path, count: int = 1, *, kind: str = "golden") -> None:
        """It replaces only its own `kind`, "golden" or "dump"."""
        super().__init__(folder, partial(_replaceable_files, kind=kind), manifest.FILE)
        self._count = count
        self.tensors: dict[str, Entry] = {}
        self.digests: list[str] = []

    @property
    def subfolder(self) -> Path:
        """Where the present sample goes, within the folder."""
        return Path(str(len(self.digests)) if self._count > 1 else "")

    def add(self, name: str, role: str, array: Array, seeded: dict[str, Any] | None = None) -> None:
        encoded = encode_npy(array)
        sha256 = npy_sha256(encoded)
        # A file is named by its content, so adding it cannot harm an old golden.
        file = f"{sha256[:32]}.npy"
        if not (self.hidden / self.subfolder / file).exists():
            self.write(self.subfolder / file, *encoded)
        self.tensors[name] = Entry(role, file, array.dtype.name, list(array.shape), sha256, seeded)

    def commit(self, **provenance: Any) -> None:
        """The keywords are the manifest's fields that say how the tensors were made."""
        digest = manifest.digest_of(self.tensors)
        content = Manifest(digest=digest, tensors=self.tensors, **provenance)
        self.write(self.subfolder / manifest.NAME, content.text().encode())
        self.tensors = {}
        self.digests.append(content.digest)
        if len(self.digests) < self._count:
            return
        if self._count > 1:
            self.write(Path(manifest.SAMPLES), manifest.samples_text(self.digests).encode())
        self.publish()


def _replaceable_files(folder: Path, kind: str) -> set[Path]:
    """The files of the golden or dump at `folder`. Anything else that is there is refused."""
    with about(folder):
        if not folder.exists():
            return set()
        if folder.is_dir():
            if is_empty(folder):
                return set()
            with suppress(RefnxError):
                if manifest.is_in(folder):
                    return _files_of(folder, Path(), kind)
                numbers = (Path(str(n)) for n in range(len(manifest.read_samples(folder))))
                samples = (_files_of(folder, n, kind) for n in numbers if (folder / n).exists())
                return {Path(manifest.SAMPLES)}.union(*samples)
        raise RefnxError(
            f"it exists and is not a {kind}, so it is left alone; choose another folder"
        )


def _files_of(folder: Path, subfolder: Path, kind: str) -> set[Path]:
    content = manifest.read(folder / subfolder)
    if content.kind != kind:
        raise RefnxError(f"it is a {content.kind}")
    entries = content.tensors.values()
    return {subfolder / manifest.NAME, *(subfolder / entry.file for entry in entries)}


def sample_folders(folder: Path) -> list[Path]:
    """The folder of a golden of one sample, or its numbered subfolders."""
    if manifest.is_in(folder) or not folder.is_dir():
        return [folder]
    if manifest.is_in(folder, manifest.SAMPLES):
        return [folder / str(index) for index in range(len(manifest.read_samples(folder)))]
    return numbered_samples(folder) or [folder]


def file_problem(folder: Path, entry: Entry) -> str | None:
    """What is wrong with a tensor's file, if anything."""
    path = current(folder, entry.file)
    if not path.is_file():
        return f"its file {entry.file} is missing"
    with about(path), path.open("rb") as file:
        if is_lfs_pointer(file.read(32)):
            return f"its file {entry.file} is {LFS_POINTER}"
        file.seek(0)
        intact = hashlib.file_digest(file, "sha256").hexdigest() == entry.sha256
    return None if intact else f"its file {entry.file} does not match its hash"


def read_tensor(folder: Path, name: str, entry: Entry) -> Array:
    with about(folder), about(f"tensor {name!r}"):
        if problem := file_problem(folder, entry):
            raise RefnxError(problem)
        array = read_npy(current(folder, entry.file))
        if (array.dtype, list(array.shape)) != (npy_type(DTYPES[entry.dtype]), entry.shape):
            raise RefnxError("its file does not have the manifest's type and shape")
    return array.view(DTYPES[entry.dtype])


def open_samples(path: Path) -> list[Tensors]:
    """The samples of a golden, or of any file or folder of tensors. PATH#RUNNER picks a run."""
    runner = ""
    if not path.exists() and "#" in path.name:
        name, _, runner = path.name.rpartition("#")
        path = path.parent / name
    return [tensors for part in sample_folders(path) for tensors in _open(part, runner)]


def open_tensors(path: Path) -> Tensors:
    """The same, where there must be one sample."""
    first, *others = open_samples(path)
    with about(path):
        if others:
            raise RefnxError(f"it holds {len(others) + 1} samples, where one is needed")
    return first


def _open(path: Path, runner: str) -> list[Tensors]:
    if not manifest.is_in(path):
        return [open_folder(path)] if path.is_dir() else open_file(path, runner)
    entries = manifest.read(path).tensors.items()
    stored = {n: Stored(partial(read_tensor, path, n, entry), entry.role) for n, entry in entries}
    return [Tensors(path, stored)]
