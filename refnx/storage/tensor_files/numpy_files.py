"""NumPy's .npy and .npz."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about, printable
from ...graph.values import DTYPES, native_order
from .tensors import Stored, Tensors

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
PICKLED = "it holds pickled objects, which are refused; save NumPy arrays with numpy.savez"


def open_npz(path: Path) -> Tensors:
    with about(path):
        with decoding(Exception), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if any(member.endswith("/data.pkl") for member in members):
            raise RefnxError(PICKLED)
    stored = {}
    for member in members:
        # macOS adds the second kind to the archives that it makes.
        if not member.endswith("/") and not member.startswith("__MACOSX/"):
            unnamed = re.fullmatch(r"arr_([0-9]{1,9})\.npy", member)
            stored[member.removesuffix(".npy")] = Stored(
                partial(_read_member, path, member), position=int(unnamed[1]) if unnamed else None
            )
    return Tensors(path, stored)


def read_npy(path: Path) -> Array:
    with about(path), path.open("rb") as file:
        return read_array(file)


def _read_member(path: Path, member: str) -> Array:
    with about(path), about(repr(member)), ExitStack() as stack:
        with decoding(Exception):
            file = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(member))
        return read_array(file)


def read_array(file: IO[bytes]) -> Array:
    # NumPy evaluates the header as Python, so a damaged one can raise nearly anything.
    with decoding(Exception):
        array = np.lib.format.read_array(file, allow_pickle=False)
    # NumPy saves bfloat16 as two anonymous bytes.
    return array.view(DTYPES["bfloat16"]) if array.dtype == np.dtype("V2") else native_order(array)


@contextmanager
def decoding(*others: type[Exception]) -> Iterator[None]:
    """Refuse a damaged zip file. Name `others` only around a library's own call."""
    refusals: tuple[type[Exception], ...] = (*_ZIP_ERRORS, *others)
    try:
        yield
    except (OSError, MemoryError):
        raise
    except refusals as error:
        damaged = f"the file is truncated or damaged ({printable(error)})"
        raise RefnxError(PICKLED if "allow_pickle" in str(error) else damaged) from error
