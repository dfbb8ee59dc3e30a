"""The graph in the narrow type, but for the nodes that are kept in f32."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..execution.plan import Plan
from ..graph.ir import Graph, Node
from ..operators.casts import cast_node
from ..operators.shapes import identity_node
from ..operators.traits import Trait
from ..storage.onnx_tensors import code_of_dtype
from .profile import Profile
from .type_rules import FLOAT32, TYPE_AGNOSTIC, TYPED_BY_ATTRIBUTE


class MixedGraph:
    """A tensor has its own name in the type that its node makes, and a suffix in the other.

    The exception is one that the graph gives out or a subgraph reads, whose own name stays f32.
    """

    def __init__(self, profile: Profile, kept: Collection[Node]) -> None:
        self._profile, self._narrow, graph = profile, profile.dtype, profile.graph
        captured = (n for node in graph.nodes for g in node.subgraphs() for n in g.captured())
        self._exported = {*captured, *(port.name for port in (*graph.inputs, *graph.outputs))}
        self.f32_nodes, self._read_as_f32 = self._f32_part(kept)
        self._taken = set(_names(graph))
        self._nodes: list[Node] = []
        self._weights: dict[str, Array] = {}
        # For each tensor, its name in each type that it has so far.
        self._versions: dict[str, dict[np.dtype[Any], str]] = {
            name: {FLOAT32: name} for name in profile.in_f32([port.name for port in graph.inputs])
        }
        # What each node has become.
        self.converted = {node: self._add(node) for node in graph.nodes}
        for name, array in graph.weights.items():
            if name in self._exported or array.dtype != FLOAT32:
                self._weights[name] = array
        self.graph = replace(graph, nodes=tuple(self._nodes), weights=self._weights)

    def plan(self) -> Plan:
        return Plan(self.graph, self._profile.model.opsets)

    def _f32_part(self, kept: Collection[Node]) -> tuple[set[Node], set[str]]:
        """The nodes that run in f32, and the tensors that are read as f32."""
        profile, nodes = self._profile, self._profile.graph.nodes
        f32_nodes = {node for node in nodes if node in kept or node not in profile.convertible}
        # These can give f32 with no Cast, so they do where a reader needs it.
        either_type, f32_tensors = set(), {port.name for port in profile.graph.inputs}
        for node in nodes:
            if node in profile.data_movers:
                if f32_tensors.intersection(profile.in_f32(node.inputs)):
                    either_type.add(node)
            elif profile.traits[node] & TYPED_BY_ATTRIBUTE:
                either_type.add(node)
            if node in f32_nodes or node in either_type:
                f32_tensors.update(node.outputs)
        read = set(self._exported)
        for node in reversed(nodes):
            if node in either_type and read.intersection(profile.in_f32(node.outputs)):
                f32_nodes.add(node)
            narrow = () if node in f32_nodes else profile.convertible[node]
            read.update(name for i, name in enumerate(node.inputs) if i not in narrow)
        return f32_nodes, read

    def _add(self, node: Node) -> Node:
        profile = self._profile
        narrow = None if node in self.f32_nodes else profile.convertible[node]
        inputs = []
        for index, name in enumerate(node.inputs):
            if profile.in_f32([name]):
                dtype = self._narrow if index in (narrow or ()) else FLOAT32
                if profile.traits[node] & TYPE_AGNOSTIC and node not in profile.data_movers:
                    dtype = next(iter(self._versions.get(name, ())), dtype)
                name = self._read(name, dtype)
            inputs.append(name)
        made, outputs = profile.in_f32(node.outputs), list(node.outputs)
        for name in made if narrow is not None else ():
            own = self._fresh(name, self._narrow) if name in self._exported else name
            outputs[outputs.index(name)], self._versions[name] = own, {self._narrow: own}
        self._versions |= {name: {FLOAT32: name} for name in made if narrow is None}
        converted = self._retyped(node, replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        self._nodes.append(converted)
        for name in made:
            if name in self._exported:
                self._read(name, FLOAT32)
        return converted

    def _retyped(self, node: Node, converted: Node) -> Node:
        """`converted`, with attributes that fit the types of its tensors."""
        if not self._profile.traits[node] & TYPED_BY_ATTRIBUTE or not any(node.outputs):
            return converted
        profile, result = self._profile, self._type_of(node.outputs[0], converted.outputs[0])
        if Trait.CAST in profile.traits[node]:
            source = self._type_of(node.inputs[0], converted.inputs[0])
            original = profile.dtypes[node.inputs[0]], profile.dtypes[node.outputs[0]]
            if source == result or original[0] == original[1]:
                return identity_node(converted.inputs[0], converted.outputs[0], converted.name)
            if source == self._narrow and result == FLOAT32:
                # A narrow reader takes the input, and needs no Cast back.
                self._versions[node.outputs[0]][source] = converted.inputs[0]
            return replace(converted, attributes=node.attributes | {"to": code_of_dtype(result)})
        if result == profile.dtypes[node.outputs[0]]:
            return converted
        fill = profile.saturated(node.attributes.get("value", np.zeros(1, FLOAT32)))
        return replace(converted, attributes={"value": profile.narrowed(fill)})

    def _type_of(self, name: str, version: str) -> np.dtype[Any]:
        found = (dtype for dtype, own in self._versions.get(name, {}).items() if own == version)
        return next(found, self._profile.dtypes[name])

    def _read(self, name: str, dtype: np.dtype[Any]) -> str:
        """The name of an f32 tensor in that type, after a Cast or a second weight if need be."""
        graph, versions = self._profile.graph, self._versions.setdefault(name, {})
        if dtype in versions:
            return versions[dtype]
        if name in graph.weights and all(port.name != name for port in graph.inputs):
            narrow = dtype != FLOAT32
            own = self._fresh(name, dtype) if narrow and name in self._read_as_f32 else name
            weight = self._profile.narrow_weight(name) if narrow else graph.weights[name]
            self._weights[own] = weight
        else:
            own = name if dtype == FLOAT32 and name in self._exported else self._fresh(name, dtype)
            source = next(iter(versions.values()))
            self._nodes.append(cast_node(source, own, dtype, self._unique(f"{own}.cast")))
        versions[dtype] = own
        return own

    def _fresh(self, name: str, dtype: np.dtype[Any]) -> str:
        return self._unique(f"{name}.{'fp32' if dtype == FLOAT32 else self._profile.type_name}")

    def _unique(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _names(graph: Graph) -> Iterator[str]:
    yield from graph.defined()
    for node in graph.nodes:
        yield node.name
        for subgraph in node.subgraphs():
            yield from _names(subgraph)
