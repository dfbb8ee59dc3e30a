"""Files of tensors, read one tensor at a time. Reading never runs a file's code."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from softfloat.protocol import Array

from .errors import RefnxError, about
from .values import DTYPES, native_order

# The key of the tensor in a file that holds no name for it.
UNNAMED = ""


class Tensors(Mapping[str, Array]):
    """Each tensor is read when it is asked for, and not kept."""

    def __init__(
        self, readers: Mapping[str, Callable[[], Array]], roles: Mapping[str, str] | None = None
    ) -> None:
        self._readers = readers
        # "input", "output" or "intermediate", where the file tells.
        self.roles = roles or {}

    def __getitem__(self, name: str) -> Array:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def open_file(path: Path) -> Tensors:
    with about(path):
        if path.exists() and not path.is_file():
            raise RefnxError("not a file")
        with path.open("rb") as file:
            magic = file.read(6)
        if magic == np.lib.format.MAGIC_PREFIX:
            return Tensors({UNNAMED: partial(read_npy, path)})
        if not magic.startswith(b"PK"):
            raise RefnxError("not a .npy or .npz file")
        with _decoding(), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    return Tensors({m.removesuffix(".npy"): partial(_read_member, path, m) for m in members})


def read_npy(path: Path) -> Array:
    with about(path), _decoding(), path.open("rb") as file:
        return _read_array(file)


def _read_member(path: Path, member: str) -> Array:
    with about(path), about(repr(member)), _decoding(), zipfile.ZipFile(path) as archive:  # noqa: SIM117
        with archive.open(member) as file:
            return _read_array(file)


def _read_array(file: IO[bytes]) -> Array:
    try:
        array = native_order(np.lib.format.read_array(file, allow_pickle=False))
    except ValueError as error:
        if "pickle" in str(error):
            raise RefnxError("it holds pickled objects, which are refused") from None
        raise
    # NumPy saves bfloat16 as two anonymous bytes.
    return array.view(DTYPES["bfloat16"]) if array.dtype == np.dtype("V2") else array


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, RuntimeError
    ) as error:  # fmt: skip
        raise ValueError(f"the file is truncated or damaged ({error})") from error
