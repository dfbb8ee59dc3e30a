"""From an ONNX file or message to a Model."""

import hashlib
import struct
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto
from onnx.defs import SchemaError, get_schema

from softfloat.conversions import convert_kernel
from softfloat.formats import F32, F64

from ..errors import RefnxError, about, listed, refuse_lfs_pointer
from ..graph.ir import Graph, Model, Node, Port, topologically_sorted
from ..storage.external_data import mapped
from ..storage.inline_weights import parse_around_weights
from ..storage.onnx_tensors import TensorReader, dtype_of_code, field_bytes
from .onnx_functions import Function, Reference, inlined

_PROTOBUF_LIMIT = 1 << 31


def read_file(
    path: Path,
    source: Path | str,
    fetch: Callable[[Path], object] | None,
    hasher: Executor | None = None,
) -> Model:
    if path.stat().st_size >= _PROTOBUF_LIMIT:
        raise RefnxError("an ONNX file cannot hold 2 GB; larger weights go in external data")
    read_tensor = TensorReader(path, fetch)

    def file_digest() -> Any:
        with about(path), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256")

    own_digest = hasher.submit(file_digest).result if hasher else file_digest

    def sha256() -> str:
        digest = own_digest().copy()
        for piece in read_tensor.external:
            digest.update(piece)
        return str(digest.hexdigest())

    with _decoding():
        proto, places = parse_around_weights(mapped(path))
    raw = {
        index: np.fromfile(path, np.uint8, len(place), offset=place.start).data.toreadonly()
        for index, place in places.items()
    }
    graph, opsets = _graph_and_opsets(proto, read_tensor, raw)
    files = (path, *(path.parent / name for name in read_tensor.files))
    return Model(graph, opsets, source, sha256, files=files)


def read_message(proto: onnx.ModelProto) -> Model:
    graph, opsets = _graph_and_opsets(proto, TensorReader(None))
    return Model(graph, opsets, None, lambda: hashlib.sha256(proto.SerializeToString()).hexdigest())


def parse(data: bytes) -> onnx.ModelProto:
    refuse_lfs_pointer(data[:64])
    with _decoding():
        return onnx.ModelProto.FromString(data)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except DecodeError:
        cause = "it is truncated, damaged or another format"
        raise RefnxError(f"not a whole ONNX model: {cause}") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _opsets(*protos: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(e.domain): e.version for proto in protos for e in proto.opset_import}


def _graph_and_opsets(
    proto: onnx.ModelProto, read_tensor: TensorReader, raw: Mapping[int, memoryview] = {}
) -> tuple[Graph, dict[str, int]]:
    # A file cut between two fields still parses, and lacks what came after.
    if not proto.graph.output or not proto.opset_import:
        missing = "opset" if proto.graph.output else "graph outputs"
        raise RefnxError(f"not a whole ONNX model: it has no {missing}, and may be truncated")
    # Some domains may be imported only by functions.
    graph, opsets = _graph(proto.graph, read_tensor, raw), _opsets(*proto.functions, proto)
    if proto.functions:
        functions = {
            (_domain(f.domain), _op(f.name, f.overload)): _function(f, opsets, read_tensor)
            for f in proto.functions
        }
        graph = inlined(graph, functions)
    if undefined := graph.captured():
        raise RefnxError(f"nothing in the graph produces {listed(undefined)}")
    for node in graph.all_nodes():
        if any(isinstance(value, Reference) for value in node.attributes.values()):
            raise RefnxError(f"{node} refers to a function's attribute, outside any function")
        # ONNX Runtime's optimisers may leave their domain out, and it has only one version.
        if node.domain == "com.microsoft":
            opsets.setdefault(node.domain, 1)
    return graph, opsets


def _graph(
    proto: onnx.GraphProto, read_tensor: TensorReader, raw: Mapping[int, memoryview] = {}
) -> Graph:
    """`raw` has the data that was taken out of initializers, by their index."""
    if proto.sparse_initializer:
        raise RefnxError("sparse initializers are not supported")
    weights = {_text(x.name): read_tensor(x, raw.get(i)) for i, x in enumerate(proto.initializer)}
    inputs, outputs = tuple(map(_port, proto.input)), tuple(map(_port, proto.output))
    nodes = [_node(node, read_tensor) for node in proto.node]
    given = {*weights, *(port.name for port in inputs)}
    return Graph(inputs, outputs, topologically_sorted(nodes, given), weights)


def _function(
    proto: onnx.FunctionProto, opsets: dict[str, int], read_tensor: TensorReader
) -> Function:
    with about(f"function {proto.name!r}"):
        inputs, outputs = (tuple(map(Port, map(_text, x))) for x in (proto.input, proto.output))
        nodes = [_node(node, read_tensor) for node in proto.node]
        body = Graph(inputs, outputs, topologically_sorted(nodes, {p.name for p in inputs}), {})
        if undefined := body.captured():
            raise RefnxError(f"nothing in it produces {listed(undefined)}")
        own = _opsets(proto)
        # ONNX lets a function import another opset only if its operators are the same in both.
        for node in body.all_nodes():
            a, b = own.get(node.domain), opsets.get(node.domain)
            if a is not None and b is not None and a != b and _changed_between(node, a, b):
                raise RefnxError(f"{node} differs between its opset {a} and the model's {b}")
        defaults = {_text(a.name): _attribute(a, read_tensor) for a in proto.attribute_proto}
        return Function(body, defaults)


def _changed_between(node: Node, *opsets: int) -> bool:
    # onnx takes an opset as a C int.
    if max(map(abs, opsets)) >= 1 << 31:
        return True
    try:
        return len({get_schema(node.op, n, node.domain).since_version for n in opsets}) > 1
    except SchemaError:
        return False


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
    domain = _domain(proto.domain)
    node = Node(_op(proto.op_type, proto.overload), inputs, outputs, {}, _text(proto.name), domain)
    with about(node):
        for attribute in proto.attribute:
            node.attributes[_text(attribute.name)] = _attribute(attribute, read_tensor)
    return node


def _attribute(proto: AttributeProto, read_tensor: TensorReader) -> Any:
    if proto.ref_attr_name:
        return Reference(_text(proto.ref_attr_name))
    match proto.type:
        case AttributeProto.FLOAT:
            return next(iter(_floats(field_bytes(proto, "f"))), 0.0)
        case AttributeProto.FLOATS:
            return _floats(field_bytes(proto, "floats"))
        case AttributeProto.INT | AttributeProto.INTS:
            return onnx.helper.get_attribute_value(proto)
        case AttributeProto.STRING:
            return _text(proto.s)
        case AttributeProto.STRINGS:
            return list(map(_text, proto.strings))
        case AttributeProto.TENSOR:
            return read_tensor(proto.t)
        case AttributeProto.GRAPH:
            return _graph(proto.g, read_tensor)
        case AttributeProto.TYPE_PROTO:
            return _port(onnx.ValueInfoProto(name=_text(proto.name), type=proto.tp))
    kind = AttributeProto.AttributeType.Name(proto.type).lower()
    raise RefnxError(f"attribute {proto.name!r} is of type {kind}, which is not supported")


def _floats(encoded: bytes) -> list[float]:
    """Each is a tag byte and an f32."""
    wide = (convert_kernel(bits, F32, F64) for (bits,) in struct.iter_unpack("<xI", encoded))
    return [struct.unpack("<d", struct.pack("<q", bits))[0] for bits in wide]
