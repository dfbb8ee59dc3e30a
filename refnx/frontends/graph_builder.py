"""Building a model in code."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Graph, Model, Node, Port
from ..storage.tensor_files.numpy_files import encode_npy


class Builder:
    """Each node has one output, which bears the node's name."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, Array] = {}

    def weight(self, name: str, array: Array) -> str:
        self.weights[name] = array
        return name

    def node(self, op: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(Node(op, inputs, (name,), attributes, name))
        return name

    def model(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        *,
        opset: int,
        source: str | None = None,
        default_dims: dict[str, int] | None = None,
    ) -> Model:
        graph = Graph(tuple(inputs), tuple(outputs), tuple(self.nodes), self.weights)
        return Model(graph, {"": opset}, source, lambda: _hash(graph, opset), default_dims or {})


def f32_port(name: str, *shape: int | str) -> Port:
    return Port(name, np.dtype(np.float32), shape)


def _hash(graph: Graph, opset: int) -> str:
    """Of the graph's content, so that no change in protobuf's encoding can alter it."""

    def describe(array: Array) -> list[Any]:
        return [array.dtype.name, array.shape, hashlib.sha256(encode_npy(array)[1]).hexdigest()]

    content = {
        "opset": opset,
        "inputs": [[port.name, str(port.dtype), port.shape] for port in graph.inputs],
        "outputs": [port.name for port in graph.outputs],
        "nodes": [[node.op, node.inputs, node.outputs, node.attributes] for node in graph.nodes],
        "weights": graph.weights,
    }
    text = json.dumps(content, sort_keys=True, default=describe)
    return hashlib.sha256(text.encode()).hexdigest()
