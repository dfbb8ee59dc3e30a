"""From an ONNX file or message to a Model."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto

from softfloat.conversions import convert_kernel
from softfloat.formats import F32, F64

from ..errors import RefnxError, about, listed
from .graph import Graph, Model, Node, Port, in_running_order
from .onnx_tensors import TensorReader, dtype_of_code, field_bytes

_PROTOBUF_LIMIT = 1 << 31


def read_file(path: Path, source: Path | str) -> Model:
    if path.stat().st_size >= _PROTOBUF_LIMIT:
        raise RefnxError("an ONNX file cannot hold 2 GB; larger weights go in external data")
    read_tensor = TensorReader(path)
    proto = parse(path.read_bytes())

    def sha256() -> str:
        with about(path), path.open("rb") as file:
            return _with_external(hashlib.file_digest(file, "sha256"), read_tensor.external)

    return Model(_main_graph(proto, read_tensor), _opsets(proto), source, sha256)


def read_message(proto: onnx.ModelProto) -> Model:
    def sha256() -> str:
        return hashlib.sha256(proto.SerializeToString()).hexdigest()

    return Model(_main_graph(proto, TensorReader(None)), _opsets(proto), None, sha256)


def parse(data: bytes) -> onnx.ModelProto:
    if data.startswith(b"version https://git-lfs"):
        raise RefnxError("this is a Git LFS pointer, not the model; fetch it with `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise RefnxError(
            "not a whole ONNX model: it is truncated, damaged or another format"
        ) from None


def _with_external(digest: Any, pieces: Iterable[memoryview]) -> str:
    for piece in pieces:
        digest.update(piece)
    return str(digest.hexdigest())


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(proto: onnx.ModelProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _main_graph(proto: onnx.ModelProto, read_tensor: TensorReader) -> Graph:
    # A file cut between two fields still parses, and lacks what came after.
    if not proto.graph.output or not proto.opset_import:
        missing = "opset" if proto.graph.output else "graph outputs"
        raise RefnxError(f"not a whole ONNX model: it has no {missing}, and may be truncated")
    graph = _graph(proto.graph, read_tensor)
    if undefined := graph.captured():
        raise RefnxError(f"nothing in the graph produces {listed(undefined)}")
    return graph


def _graph(proto: onnx.GraphProto, read_tensor: TensorReader) -> Graph:
    if proto.sparse_initializer:
        raise RefnxError("sparse initializers are not supported")
    weights = {_text(tensor.name): read_tensor(tensor) for tensor in proto.initializer}
    inputs, outputs = tuple(map(_port, proto.input)), tuple(map(_port, proto.output))
    nodes = [_node(node, read_tensor) for node in proto.node]
    given = {*weights, *(port.name for port in inputs)}
    return Graph(inputs, outputs, in_running_order(nodes, given), weights)


def _text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _port(info: onnx.ValueInfoProto) -> Port:
    with about(repr(info.name)):
        kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
        if kind not in ("tensor_type", None):
            raise RefnxError(f"values of {kind.replace('_', ' ')} are not supported")
        dtype = dtype_of_code(tensor.elem_type) if tensor.elem_type else None
        shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Port(_text(info.name), dtype, shape)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return _text(dim.dim_param) or None


def _node(proto: onnx.NodeProto, read_tensor: TensorReader) -> Node:
    inputs, outputs = tuple(map(_text, proto.input)), tuple(map(_text, proto.output))
    domain = _domain(_text(proto.domain))
    node = Node(_text(proto.op_type), inputs, outputs, {}, _text(proto.name), domain)
    with about(node):
        for attribute in proto.attribute:
            node.attributes[_text(attribute.name)] = _attribute(attribute, read_tensor)
    return node


def _attribute(proto: AttributeProto, read_tensor: TensorReader) -> Any:
    match proto.type:
        case AttributeProto.FLOAT:
            return next(iter(_floats(field_bytes(proto, "f"))), 0.0)
        case AttributeProto.FLOATS:
            return _floats(field_bytes(proto, "floats"))
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.INTS:
            return list(proto.ints)
        case AttributeProto.STRING:
            return _text(proto.s)
        case AttributeProto.STRINGS:
            return list(map(_text, proto.strings))
        case AttributeProto.TENSOR:
            return read_tensor(proto.t)
        case AttributeProto.GRAPH:
            return _graph(proto.g, read_tensor)
    kind = AttributeProto.AttributeType.Name(proto.type).lower()
    raise RefnxError(f"attribute {proto.name!r} is of type {kind}, which is not supported")


def _floats(encoded: bytes) -> list[float]:
    """Each is a tag byte and an f32."""
    wide = (convert_kernel(bits, F32, F64) for (bits,) in struct.iter_unpack("<xI", encoded))
    return [struct.unpack("<d", struct.pack("<q", bits))[0] for bits in wide]
