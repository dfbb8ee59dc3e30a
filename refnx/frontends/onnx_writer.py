"""From a Model to an ONNX message or file."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import defs, helper

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.ir import Graph, Model, Node, Port
from ..storage.atomic import atomic_file
from ..storage.onnx_tensors import code_of_dtype, to_tensor

# Smaller tensors stay in the graph, where shape inference can read them.
_INLINE_BYTES = 1024
# Runtimes can then map a tensor rather than copy it.
_ALIGNMENT = 4096
# The newest that ONNX Runtime 1.24 loads, and no later version has DirectML.
_DIRECTML_OPSET = 25


def _data_path(path: Path) -> Path:
    return path.parent / f"{path.name}.data"


def overwrites(path: Path, files: Sequence[Path]) -> bool:
    """Whether writing a model at `path` would replace one of the files."""
    return any(new.exists() and any(map(new.samefile, files)) for new in (path, _data_path(path)))


class FileWriter(ExitStack):
    """Streams weights to PATH.data: `add` each, then `finish`. Nothing shows before that."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._data_path = path, _data_path(path)
        self._tensors: list[onnx.TensorProto] = []

    def __enter__(self) -> Self:
        with about(self._path):
            if self._path.is_dir() or self._data_path.is_dir():
                raise RefnxError("a folder is in the way")
            self._data = self.enter_context(atomic_file(self._data_path))
        return self

    def add(self, name: str, array: Array) -> None:
        tensor = to_tensor(array, name)
        if len(data := memoryview(tensor.raw_data)) >= _INLINE_BYTES:
            with about(self._path):
                offset = self._data.file.seek(-self._data.file.tell() % _ALIGNMENT, os.SEEK_CUR)
                place = {"location": self._data_path.name, "offset": offset, "length": len(data)}
                self._data.file.write(data)
            # A new message, since clearing a field does not free its memory.
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=tensor.data_type)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        self._tensors.append(tensor)

    def finish(self, model: Model, *, sync: bool = True) -> None:
        """Add the weights that `model` itself holds, and put both files in place."""
        for name, array in model.graph.weights.items():
            self.add(name, array)
        proto = to_message(replace(model, graph=replace(model.graph, weights={})))
        proto.graph.initializer.extend(self._tensors)
        with about(self._path), atomic_file(self._path) as graph:
            graph.file.write(proto.SerializeToString())
            graph.sync()
            if self._data.file.tell():
                if sync:
                    self._data.sync()
                # An old graph must never stand beside the new weights.
                self._path.unlink(missing_ok=True)
                self._data.publish(sync=False)
            graph.publish()


def write_model(model: Model, path: Path, *, sync: bool = True) -> None:
    """Without `sync`, for a temporary file, the weights need not reach the disk."""
    with FileWriter(path) as writer:
        writer.finish(model, sync=sync)


def to_message(model: Model) -> onnx.ModelProto:
    """With the oldest versions that fit, since runtimes refuse a file newer than they are."""
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    versions = {domain: version for domain, version in model.opsets.items() if domain in used}
    if "" in versions:
        versions[""] = _oldest_opset(model.graph, versions[""])
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    known = helper.make_opsetid("", min(versions.get("", 1), defs.onnx_opset_version()))
    ir_version = max(helper.find_min_ir_version_for([*opsets, known], ignore_unknown=True), 4)
    return helper.make_model(
        _graph(model.graph), opset_imports=opsets, ir_version=ir_version, producer_name="refnx"
    )


def _oldest_opset(graph: Graph, opset: int) -> int:
    """Not below DirectML's, and with every operator as it is in `opset`."""
    ops = {node.op for node in graph.all_nodes() if not node.domain}
    if not _DIRECTML_OPSET < opset <= defs.onnx_opset_version():
        return opset
    try:
        return max([_DIRECTML_OPSET, *(defs.get_schema(op, opset).since_version for op in ops)])
    except defs.SchemaError:
        return opset


def _graph(graph: Graph) -> onnx.GraphProto:
    return helper.make_graph(
        [_node(node) for node in graph.nodes],
        "graph",
        [_port(port) for port in graph.inputs],
        [_port(port) for port in graph.outputs],
        [to_tensor(array, name) for name, array in graph.weights.items()],
    )


def _port(port: Port) -> onnx.ValueInfoProto:
    if port == Port(port.name):
        return onnx.ValueInfoProto(name=port.name)
    return helper.make_value_info(port.name, _type(port))


def _type(port: Port) -> onnx.TypeProto:
    code = 0 if port.dtype is None else code_of_dtype(port.dtype)
    proto = helper.make_tensor_type_proto(code, port.shape)
    for container in reversed(port.containers):
        proto = getattr(helper, f"make_{container}_type_proto")(proto)
    return proto


def _node(node: Node) -> onnx.NodeProto:
    proto = helper.make_node(node.op, node.inputs, node.outputs, node.name, domain=node.domain)
    proto.attribute.extend(_attribute(name, value) for name, value in node.attributes.items())
    return proto


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = to_tensor(value)
    elif isinstance(value, Graph):
        value = _graph(value)
    elif isinstance(value, Port):
        value = _type(value)
    elif value == []:
        return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
    return helper.make_attribute(name, value)
