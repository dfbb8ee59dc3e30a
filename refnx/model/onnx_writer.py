"""From a Model to an ONNX message."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .graph import Graph, Model, Node, Port


def to_message(model: Model) -> onnx.ModelProto:
    opsets = [helper.make_opsetid(domain, version) for domain, version in model.opsets.items()]
    # The oldest version that fits, since runtimes refuse a file newer than they are.
    ir_version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
    return helper.make_model(
        _graph(model.graph), opset_imports=opsets, ir_version=ir_version, producer_name="refnx"
    )


def _graph(graph: Graph) -> onnx.GraphProto:
    return helper.make_graph(
        [_node(node) for node in graph.nodes],
        "graph",
        [_port(port) for port in graph.inputs],
        [_port(port) for port in graph.outputs],
        [numpy_helper.from_array(array, name) for name, array in graph.weights.items()],
    )


def _port(port: Port) -> onnx.ValueInfoProto:
    return helper.make_value_info(port.name, _type(port))


def _type(port: Port) -> onnx.TypeProto:
    code = 0 if port.dtype is None else helper.np_dtype_to_tensor_dtype(port.dtype)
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
        value = numpy_helper.from_array(value)
    elif isinstance(value, Graph):
        value = _graph(value)
    elif isinstance(value, Port):
        value = _type(value)
    elif value == []:
        return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
    return helper.make_attribute(name, value)
