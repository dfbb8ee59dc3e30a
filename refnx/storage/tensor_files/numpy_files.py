"""NumPy's .npy and .npz."""

import hashlib
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about, printable
from ...graph.values import DTYPES, native_order
from .tensors import Stored, Tensors, npy_type

PICKLED = "it holds pickled objects, which are refused; save NumPy arrays with numpy.savez"


def encode_npy(array: Array) -> tuple[bytes, memoryview]:
    """(header, data) of a version 1.0 .npy file: little-endian, row-major, bf16 as uint16.

    Goldens hold these bytes, so they are fixed here, whatever NumPy does.
    """
    size = array.itemsize
    kind = npy_type(array.dtype).kind
    descr = f"{'<' if size > 1 else '|'}{kind}{size}"
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {array.shape!r}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    # A bool may hold any nonzero byte.
    patterns = array.view(np.uint8) != 0 if kind == "b" else array.view(f"u{size}")
    data = np.ravel(patterns.astype(f"<u{size}", "C", copy=False))
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode(), data.data


def npy_sha256(encoded: tuple[bytes, memoryview]) -> str:
    digest = hashlib.sha256(encoded[0])
    digest.update(encoded[1])
    return digest.hexdigest()


def open_npz(path: Path) -> Tensors:
    with about(path):
        with _decoding(), zipfile.ZipFile(path) as archive:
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
        with _decoding():
            file = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(member))
        return read_array(file)


def read_array(file: IO[bytes]) -> Array:
    # NumPy evaluates the header as Python, so a damaged one can raise nearly anything.
    with _decoding():
        array = np.lib.format.read_array(file, allow_pickle=False)
    # NumPy saves bfloat16 as two anonymous bytes.
    return array.view(DTYPES["bfloat16"]) if array.dtype == np.dtype("V2") else native_order(array)


@contextmanager
def _decoding() -> Iterator[None]:
    """Around zipfile's and NumPy's own calls, which refuse a file with many types of exception."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        damaged = f"the file is truncated or damaged ({printable(error)})"
        raise RefnxError(PICKLED if "allow_pickle" in str(error) else damaged) from error
