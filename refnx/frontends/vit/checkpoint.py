"""PyTorch's zip checkpoints and safetensors files, a tensor at a time."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about, refuse_lfs_pointer
from ...graph.values import DTYPES, native_order
from ...storage.tensor_files import safetensors_files
from ...storage.tensor_files.numpy_files import decoding
from .pickles import Name, PickledTensor, read_pickle

_STORAGES = {
    "torch.FloatStorage": "float32",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.DoubleStorage": "float64",
}
# A pickle holds no tensor data, and a compressed one could claim any size.
_PICKLE_LIMIT = 1 << 28


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    read: Callable[[], Array]


Checkpoint: TypeAlias = dict[str, Weight]


def open_checkpoint(path: Path) -> Checkpoint:
    """The tensors at the top of the file or under `state_dict`. None is read yet."""
    with about(path):
        require_file(path)
        with path.open("rb") as file:
            start = file.read(32)
        refuse_lfs_pointer(start)
        # A safetensors file starts with a length, whose bytes may look like any signature.
        if start[8:9] != b"{" and path.suffix != ".safetensors":
            if start.startswith(b"PK"):
                return _open_zip(path)
            if start.startswith(b"\x80"):
                raise RefnxError(
                    "this is a bare pickle, as PyTorch wrote before 1.6; "
                    "load it and save it again with a later PyTorch"
                )
            raise RefnxError("it is neither a PyTorch zip checkpoint nor a safetensors file")
    tensors, shapes = safetensors_files.open_safetensors(path), safetensors_files.shapes(path)
    return {name: Weight(shapes[name], stored.read) for name, stored in tensors.stored.items()}


def require_file(path: Path) -> None:
    """Opening a pipe or a device could block."""
    if not path.is_file():
        raise RefnxError("not a file" if path.exists() else "no such file")


def _open_zip(path: Path) -> Checkpoint:
    with decoding(), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        pickles = [name for name in members if name.partition("/")[2] == "data.pkl"]
        if len(pickles) != 1 or archive.getinfo(pickles[0]).file_size > _PICKLE_LIMIT:
            raise RefnxError("this zip file is not a checkpoint that torch.save wrote")
        root = pickles[0].removesuffix("data.pkl")
        if f"{root}byteorder" in members and archive.open(f"{root}byteorder").read(8) != b"little":
            raise RefnxError("big-endian checkpoints are not supported")
        try:
            top = read_pickle(archive.read(pickles[0]))
        except (ValueError, LookupError):
            raise RefnxError("its data.pkl is damaged") from None
    if not isinstance(top, dict):
        raise RefnxError("it holds no dictionary of tensors; save the model's state_dict()")
    nested = top.get("state_dict")
    found = {}
    for name, value in (top | (nested if isinstance(nested, dict) else {})).items():
        match value:
            case PickledTensor((storage, offset, tuple(shape), tuple(strides), *_)):
                if not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
                    raise RefnxError(f"tensor {name!r} is damaged")
                read = partial(_read, path, root, name, storage, offset, shape, strides)
                found[name] = Weight(shape, read)
    return found


def _read(
    path: Path,
    root: str,
    name: str,
    storage: Any,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Array:
    with about(path), about(f"tensor {name!r}"):
        match storage:
            case ("storage", Name(kind), str(key), *_) if kind in _STORAGES:
                dtype = DTYPES[_STORAGES[kind]]
            case _:
                raise RefnxError("its type is not float16, bfloat16, float32 or float64")
        size = dtype.itemsize
        span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        data = _bytes(path, f"{root}data/{key}", offset * size, span * size)
        # NumPy checks that the strides stay within the data.
        bits = np.ndarray(shape, f"<u{size}", data, strides=[stride * size for stride in strides])
        return native_order(bits).view(dtype)


def _bytes(path: Path, member: str, start: int, count: int) -> bytes:
    with decoding(), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        if member not in archive.NameToInfo:
            raise RefnxError("its data is missing from the file")
        info = archive.getinfo(member)
        if start + count > info.file_size:
            raise RefnxError("it reaches beyond its data")
        if count == info.file_size or info.compress_type != zipfile.ZIP_STORED:
            # This checks the CRC on reaching the end.
            with archive.open(info) as stream:
                stream.seek(start)
                return stream.read(count)
        # One storage may hold every weight, and zipfile seeks by reading. The data follows
        # 30 bytes of header, which end with the lengths of two more fields.
        file.seek(info.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4).ljust(4))) + start, 1)
        return file.read(count)
