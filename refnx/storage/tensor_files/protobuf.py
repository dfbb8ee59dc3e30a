"""ONNX's TensorProto, one to a .pb file."""

import re
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import TensorProto

from softfloat.protocol import Array

from ...errors import RefnxError, about
from ..onnx_tensors import TensorReader
from .tensors import Stored, Tensors


def open_pb(path: Path) -> Tensors:
    """A file named as ONNX's test data is, such as input_0.pb, also has a role and a position."""
    with about(path):
        name = _parse(path).name
    read = partial(_read, path)
    if numbered := re.fullmatch(r"(input|output)_([0-9]+)", path.stem):
        return Tensors(path, {name or path.stem: Stored(read, numbered[1], int(numbered[2]))})
    return Tensors(path, {name: Stored(read)})


def _read(path: Path) -> Array:
    with about(path):
        return TensorReader(path)(_parse(path))


def _parse(path: Path) -> TensorProto:
    try:
        tensor = TensorProto.FromString(path.read_bytes())
    except DecodeError:
        tensor = TensorProto()
    if not tensor.data_type or not isinstance(tensor.name, str):
        raise RefnxError("not an ONNX TensorProto: it is truncated, damaged or another format")
    return tensor
