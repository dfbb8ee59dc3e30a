"""NumPy's .npy and .npz."""

from __future__ import annotations

import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about
from ...graph.values import DTYPES, native_order
from .tensors import Stored, Tensors

PICKLED = "it holds pickled objects, which are refused; save NumPy arrays with numpy.savez"


def open_npz(path: Path) -> Tensors:
    with about(path):
        with decoding(), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if any(member.endswith("/data.pkl") for member in members):
            raise RefnxError(PICKLED)
    stored = {}
    for member in members:
        # macOS adds the second kind to the archives that it makes.
        if not member.endswith("/") and not member.startswith("__MACOSX/"):
            unnamed = re.fullmatch(r"arr_([0-9]+)\.npy", member)
            stored[member.removesuffix(".npy")] = Stored(
                partial(_read_member, path, member), position=int(unnamed[1]) if unnamed else None
            )
    return Tensors(path, stored)


def read_npy(path: Path) -> Array:
    with about(path), path.open("rb") as file:
        return read_array(file)


def _read_member(path: Path, member: str) -> Array:
    with about(path), about(repr(member)), decoding(), zipfile.ZipFile(path) as archive:  # noqa: SIM117
        with archive.open(member) as file:
            return read_array(file)


def read_array(file: IO[bytes]) -> Array:
    try:
        with decoding():
            array = native_order(np.lib.format.read_array(file, allow_pickle=False))
    except ValueError as error:
        if "pickle" in str(error):
            raise RefnxError(PICKLED) from None
        raise
    # NumPy saves bfloat16 as two anonymous bytes.
    return array.view(DTYPES["bfloat16"]) if array.dtype == np.dtype("V2") else array


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, RuntimeError
    ) as error:  # fmt: skip
        raise ValueError(f"the file is truncated or damaged ({error})") from error
