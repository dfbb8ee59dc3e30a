"""From an ONNX file or message to a Model."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto

from softfloat.conversions import convert_kernel
from softfloat.formats import F32, F64

from ..errors import RefnxError, about, listed, refuse_lfs_pointer
from ..graph.ir import Graph, Model, Node, Port, in_running_order
from ..storage.onnx_tensors import TensorReader, dtype_of_code, field_bytes
from .functions import Function, Reference, inlined

_PROTOBUF_LIMIT = 1 << 31
_RUNTIME = "com.microsoft"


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
    refuse_lfs_pointer(data)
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
    """The model's own, and those of domains that only its functions import."""
    entries = [
        *(e for function in proto.functions for e in function.opset_import),
        *proto.opset_import,
    ]
    opsets = {_domain(entry.domain): entry.version for entry in entries}
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    # ONNX Runtime's optimisers may leave their domain out, and it has only one version.
    if _RUNTIME not in opsets and any(_uses_runtime(x.node) for x in bodies):
        opsets[_RUNTIME] = 1
    return opsets


def _uses_runtime(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        node.domain == _RUNTIME
        or any(_uses_runtime(a.g.node) for a in node.attribute if a.HasField("g"))
        for node in nodes
    )


def _main_graph(proto: onnx.ModelProto, read_tensor: TensorReader) -> Graph:
    # A file cut between two fields still parses, and lacks what came after.
    if not proto.graph.output or not proto.opset_import:
        missing = "opset" if proto.graph.output else "graph outputs"
        raise RefnxError(f"not a whole ONNX model: it has no {missing}, and may be truncated")
    graph = _graph(proto.graph, read_tensor)
    if proto.functions:
        opsets = _opsets(proto)
        functions = {
            (_domain(f.domain), _op(f.name, f.overload)): _function(f, opsets, read_tensor)
            for f in proto.functions
        }
        graph = inlined(graph, functions)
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


def _function(
    proto: onnx.FunctionProto, opsets: dict[str, int], read_tensor: TensorReader
) -> Function:
    with about(f"function {proto.name!r}"):
        inputs, outputs = (
            tuple(Port(_text(name)) for name in names) for names in (proto.input, proto.output)
        )
        nodes = [_node(node, read_tensor) for node in proto.node]
        body = Graph(inputs, outputs, in_running_order(nodes, {p.name for p in inputs}), {})
        if undefined := body.captured():
            raise RefnxError(f"nothing in it produces {listed(undefined)}")
        _require_same_rules(
            body, opsets | {_domain(e.domain): e.version for e in proto.opset_import}, opsets
        )
        return Function(body, {a.name: _attribute(a, read_tensor) for a in proto.attribute_proto})


def _require_same_rules(graph: Graph, own: dict[str, int], opsets: dict[str, int]) -> None:
    """ONNX lets a function import another opset only if its operators are the same in both."""
    for node in graph.nodes:
        versions = own.get(node.domain, 0), opsets.get(node.domain, 0)
        if versions[0] != versions[1]:
            with suppress(onnx.defs.SchemaError):
                a, b = (onnx.defs.get_schema(node.op, v, node.domain) for v in versions)
                if a.since_version != b.since_version:
                    raise RefnxError(
                        f"{node} differs between its opset {versions[0]} "
                        f"and the model's {versions[1]}"
                    )
        for subgraph in node.subgraphs():
            _require_same_rules(subgraph, own, opsets)


def _op(name: str, overload: str) -> str:
    return f"{_text(name)}:{_text(overload)}" if overload else _text(name)


def _text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not valid UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _port(info: onnx.ValueInfoProto) -> Port:
    with about(repr(info.name)):
        inner, containers = info.type, []
        for container in ("optional", "sequence"):
            if inner.HasField(f"{container}_type"):
                inner = getattr(inner, f"{container}_type").elem_type
                containers.append(container)
        kind, tensor = inner.WhichOneof("value"), inner.tensor_type
        if kind not in ("tensor_type", None):
            raise RefnxError(f"values of {kind.replace('_', ' ')} are not supported")
        dtype = dtype_of_code(tensor.elem_type) if tensor.elem_type else None
        shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Port(_text(info.name), dtype, shape, tuple(containers))


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return _text(dim.dim_param) or None


def _node(proto: onnx.NodeProto, read_tensor: TensorReader) -> Node:
    inputs, outputs = tuple(map(_text, proto.input)), tuple(map(_text, proto.output))
    domain = _domain(_text(proto.domain))
    node = Node(_op(proto.op_type, proto.overload), inputs, outputs, {}, _text(proto.name), domain)
    with about(node):
        for attribute in proto.attribute:
            node.attributes[_text(attribute.name)] = _attribute(attribute, read_tensor)
    return node


def _attribute(proto: AttributeProto, read_tensor: TensorReader) -> Any:
    if proto.ref_attr_name:
        return Reference(proto.ref_attr_name)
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
        case AttributeProto.TYPE_PROTO:
            return _port(onnx.ValueInfoProto(name=proto.name, type=proto.tp))
    kind = AttributeProto.AttributeType.Name(proto.type).lower()
    raise RefnxError(f"attribute {proto.name!r} is of type {kind}, which is not supported")


def _floats(encoded: bytes) -> list[float]:
    """Each is a tag byte and an f32."""
    wide = (convert_kernel(bits, F32, F64) for (bits,) in struct.iter_unpack("<xI", encoded))
    return [struct.unpack("<d", struct.pack("<q", bits))[0] for bits in wide]
