"""A graph made ready to run: each node with its operator, and what can be freed after it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import onnx

from softfloat.protocol import Engine

from .errors import RefnxError, about, listed, printable
from .model.graph import Graph, Node
from .operators import registry
from .values import Value, dtype_of, to_value


@dataclass(frozen=True)
class Step:
    node: Node
    operator: registry.Operator
    # Pairs of inputs that ONNX requires to have one type.
    same_type: Sequence[tuple[int, int]]
    last_uses: Sequence[str]

    def run(self, engine: Engine, inputs: Sequence[Value | None]) -> dict[str, Value]:
        with about(self.node):
            for i, j in self.same_type:
                a, b = inputs[i], inputs[j]
                if a is not None and b is not None and dtype_of(a) != dtype_of(b):
                    raise RefnxError(f"its inputs' types differ: {dtype_of(a)} and {dtype_of(b)}")
            results = self.operator(registry.Context(engine, self.node), inputs)
            if surplus := [name for name in self.node.outputs[len(results) :] if name]:
                raise RefnxError(f"it has no output to give {listed(surplus)}")
        return {
            name: value for name, value in zip(self.node.outputs, results, strict=False) if name
        }


class Plan:
    def __init__(self, graph: Graph, opsets: dict[str, int]) -> None:
        self.graph = graph
        operators = _find_operators(graph, opsets)
        last_use = {name: node for node in graph.nodes for name in (*node.reads(), *node.outputs)}
        freed = defaultdict(list)
        for name, node in last_use.items():
            freed[node].append(name)
        self.steps = []
        for node, operator in zip(graph.nodes, operators, strict=True):
            with about(node):
                operator.check(node)
            pairs = _same_type(node.domain, node.op, opsets[node.domain], len(node.inputs))
            self.steps.append(Step(node, operator, pairs, freed[node]))

    def trace(
        self, engine: Engine, feeds: Mapping[str, Value]
    ) -> Iterator[tuple[Node, dict[str, Value]]]:
        """Run the nodes in turn, and yield each with its outputs. None outlives its last use."""
        live = dict(feeds)
        for step in self.steps:
            names = step.node.inputs
            made = step.run(engine, [self._read(engine, live, n) if n else None for n in names])
            live.update(made)
            for name in step.last_uses:
                live.pop(name, None)
            yield step.node, made

    def run(
        self, engine: Engine, feeds: Mapping[str, Value], names: Collection[str]
    ) -> list[Value]:
        kept, wanted = dict(feeds), set(names)
        for _, made in self.trace(engine, feeds):
            kept.update((name, value) for name, value in made.items() if name in wanted)
        return [self._read(engine, kept, name) for name in names]

    def _read(self, engine: Engine, live: Mapping[str, Value], name: str) -> Value:
        return live[name] if name in live else to_value(engine, self.graph.weights[name])


def _find_operators(graph: Graph, opsets: dict[str, int]) -> list[registry.Operator]:
    for domain, known in registry.OPSETS.items():
        if any(node.domain == domain for node in graph.nodes) and opsets.get(domain) not in known:
            raise RefnxError(
                f"opset {opsets.get(domain)} of {domain or 'ONNX'} is not supported; "
                f"refnx reads {known[0]} to {known[-1]}"
            )
    found = [registry.find(node, opsets) for node in graph.nodes]
    missing = Counter(
        f"{node.domain}.{node.op}" if node.domain else f"{node.op} at opset {opsets['']}"
        for node, operator in zip(graph.nodes, found, strict=True)
        if operator is None
    )
    if missing:
        kinds = (f"{printable(op)} ({n} node{'s' * (n > 1)})" for op, n in sorted(missing.items()))
        raise RefnxError(f"unsupported operators: {', '.join(kinds)}")
    return [operator for operator in found if operator]


@cache
def _same_type(domain: str, op: str, opset: int, count: int) -> list[tuple[int, int]]:
    """From the installed onnx's schemas. They only ever refuse a node, and decide no result."""
    try:
        formal = onnx.defs.get_schema(op, opset, domain).inputs
    except onnx.defs.SchemaError:
        return []
    first_of: dict[str, int] = {}
    pairs = []
    for index in range(count if formal else 0):
        parameter = formal[min(index, len(formal) - 1)]
        first = first_of.setdefault(parameter.type_str, index)
        if first != index and parameter.is_homogeneous and "(" not in parameter.type_str:
            pairs.append((first, index))
    return pairs
