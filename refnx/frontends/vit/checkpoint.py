"""PyTorch's zip checkpoints and safetensors files, a tensor at a time."""

import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about
from ...graph.values import DTYPES, native_order
from ...storage.tensor_files.formats import first_bytes
from ...storage.tensor_files.safetensors_files import shapes_and_readers
from .pickles import Name, PickledTensor, read_pickle

_STORAGES = {
    "torch.FloatStorage": "float32",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.DoubleStorage": "float64",
}
# A pickle holds no tensor data, and a compressed one could claim any size.
_PICKLE_LIMIT = 1 << 28
# zipfile and its decompressors refuse a file with a dozen unrelated types of exception.
_DAMAGED = "the file is truncated or damaged"

_Sizes = tuple[int, ...]


class Weight(NamedTuple):
    shape: _Sizes
    read: Callable[[], Array]


Checkpoint: TypeAlias = dict[str, Weight]


def open_checkpoint(path: Path) -> Checkpoint:
    """The tensors at the top of the file or under `state_dict`. None is read yet."""
    with about(path):
        start = first_bytes(path)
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
    return {name: Weight(*found) for name, found in shapes_and_readers(path).items()}


def _open_zip(path: Path) -> Checkpoint:
    with about(_DAMAGED, Exception), ZipFile(path) as archive:
        members = {info.filename: info for info in archive.infolist()}
    pickles = [info for name, info in members.items() if name.partition("/")[2] == "data.pkl"]
    if len(pickles) != 1 or pickles[0].file_size > _PICKLE_LIMIT:
        raise RefnxError("this zip file is not a checkpoint that torch.save wrote")
    root = pickles[0].filename.removesuffix("data.pkl")
    if (order := members.get(f"{root}byteorder")) and _bytes(path, order, 0, 6) != b"little":
        raise RefnxError("big-endian checkpoints are not supported")
    top = read_pickle(_bytes(path, pickles[0], 0, pickles[0].file_size))
    if not isinstance(top, dict):
        raise RefnxError("it holds no dictionary of tensors; save the model's state_dict()")
    nested = top.get("state_dict")
    found = {}

    def read(name: str, storage: Any, offset: int, shape: _Sizes, strides: _Sizes) -> Array:
        with about(path), about(f"tensor {name!r}"):
            match storage:
                case ("storage", Name(kind), str(key), *_) if kind in _STORAGES:
                    dtype, member = DTYPES[_STORAGES[kind]], members.get(f"{root}data/{key}")
                case _:
                    raise RefnxError("its type is not float16, bfloat16, float32 or float64")
            if member is None:
                raise RefnxError("its data is missing from the file")
            size = dtype.itemsize
            span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
            if (offset + span) * size > member.file_size:
                raise RefnxError("it reaches beyond its data")
            data = _bytes(path, member, offset * size, span * size)
            # NumPy checks that the strides stay within the data.
            with about(_DAMAGED, ValueError, TypeError):
                bits = np.ndarray(shape, f"<u{size}", data, strides=[n * size for n in strides])
            return native_order(bits).view(dtype)

    for name, value in (top | (nested if isinstance(nested, dict) else {})).items():
        match value:
            case PickledTensor((storage, offset, tuple(shape), tuple(strides), *_)):
                sound = all(type(n) is int and 0 <= n < 1 << 63 for n in (offset, *shape, *strides))
                if not sound or len(shape) != len(strides):
                    raise RefnxError(f"tensor {name!r} is damaged")
                found[name] = Weight(shape, partial(read, name, storage, offset, shape, strides))
    return found


def _bytes(path: Path, member: ZipInfo, start: int, count: int) -> bytes:
    with about(_DAMAGED, Exception), path.open("rb") as file, ZipFile(file) as archive:
        # After `set_crc32_options(False)`, torch.save writes 0 for each CRC.
        if member.compress_type != ZIP_STORED or (member.CRC and count >= member.file_size):
            # This checks the CRC on reaching the end.
            with archive.open(member) as stream:
                stream.seek(start)
                return stream.read(count)
        # One storage may hold every weight, and zipfile seeks by reading. The data follows
        # 30 bytes of header, which end with the lengths of two more fields.
        file.seek(member.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))) + start, 1)
        return file.read(min(count, member.file_size - start))
