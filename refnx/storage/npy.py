"""The bytes of a golden's tensor files. They are fixed here, whatever NumPy does."""

import hashlib
import struct

import numpy as np

from softfloat.protocol import Array

from .tensor_files.tensors import npy_type


def encode(array: Array) -> tuple[bytes, memoryview]:
    """(header, data) of a version 1.0 .npy file: little-endian, row-major, bf16 as uint16."""
    size = array.itemsize
    kind = npy_type(array.dtype).kind
    descr = f"{'<' if size > 1 else '|'}{kind}{size}"
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {array.shape!r}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    # A bool may hold any nonzero byte.
    patterns = array.view(np.uint8) != 0 if kind == "b" else array.view(f"u{size}")
    data = np.ravel(patterns.astype(f"<u{size}", "C", copy=False))
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode(), data.data


def sha256(encoded: tuple[bytes, memoryview]) -> str:
    digest = hashlib.sha256(encoded[0])
    digest.update(encoded[1])
    return digest.hexdigest()
