"""A graph made ready to run: each node with its operator, and what can be freed after it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from softfloat.protocol import Engine

from ..errors import RefnxError, about, listed, printable
from ..graph import limits
from ..graph.containers import TENSORS, Anything
from ..graph.ir import Graph, Node
from ..graph.values import Value, dtype_of, to_value
from ..operators import registry, schemas
from ..operators.registry import Scope
from .constant_folding import Memo


@dataclass(frozen=True)
class Step:
    node: Node
    operator: registry.Operator
    # What `run` takes: the node's inputs, then what its subgraphs read from outside.
    inputs: Sequence[str]
    rules: schemas.Rules
    bodies: Mapping[Graph, Plan]
    last_uses: Sequence[str]

    @cached_property
    def draws(self) -> bool:
        """Whether the node itself may draw random numbers. Dropout needs its third input to."""
        return self.operator.random and (self.node.op != "Dropout" or any(self.node.inputs[2:]))

    @property
    def pure(self) -> bool:
        """Whether the results depend on nothing but the inputs."""
        return not self.bodies and not self.draws

    def run(
        self, engine: Engine, inputs: Sequence[Anything | None], scope: Scope | None = None
    ) -> dict[str, Any]:
        node, own = self.node, inputs[: len(self.node.inputs)]
        context = registry.Context(engine, node, scope or Scope())
        if self.bodies:
            context.run = partial(self._run_body, engine, context.scope, inputs)
        try:
            self.rules.check(own)
            results = self.operator(context, own)
            if any(surplus := node.outputs[len(results) :]):
                raise RefnxError(f"it has no output to give {listed(filter(None, surplus))}")
            # A broadcast view costs nothing yet, but whatever reads it will write it out.
            # One no larger than an input passes, so that a huge weight can be transposed.
            for size in map(_size, results):
                if not own or (size > _size(own[0]) and size > max(map(_size, own))):
                    limits.ELEMENTS.require(size)
        except Exception:
            # Entered only here, since it would cost a small node a tenth of its time.
            with about(node):
                raise
        made = dict(zip(node.outputs, results, strict=False))
        made.pop("", None)
        return made

    def _run_body(
        self,
        engine: Engine,
        scope: Scope,
        inputs: Sequence[Anything | None],
        graph: Graph,
        values: Sequence[Anything],
        iteration: int | None,
    ) -> list[Any]:
        ports = graph.inputs if len(values) == len(graph.inputs) else graph.required_inputs()
        if len(values) != len(ports):
            raise RefnxError(f"its subgraph takes {len(ports)} inputs, not {len(values)}")
        outer = dict(zip(self.inputs, inputs, strict=True))
        feeds = {name: outer[name] for name in graph.captured()}
        feeds.update(zip((port.name for port in ports), values, strict=True))
        path = f"{scope.path}#{next(iter(self.node.outputs), '')}"
        if iteration is not None:
            limits.ITERATIONS.require(next(scope.iterations))
            path += f"#{iteration}"
        inner = Scope(scope.seed, path, scope.iterations)
        return self.bodies[graph]._run(engine, feeds, [port.name for port in graph.outputs], inner)


class Plan:
    """With `containers`, the graph's inputs and outputs may be sequences and optionals."""

    def __init__(self, graph: Graph, opsets: dict[str, int], *, containers: bool = False) -> None:
        self.graph = graph
        for port in (*graph.inputs, *graph.outputs):
            if port.containers and not containers:
                raise RefnxError(
                    f"{port.name!r} is not a tensor, and only the Interpreter takes "
                    "and gives sequences and optionals"
                )
        _require_operators(list(_all_nodes(graph)), opsets)
        last_use = {name: node for node in graph.nodes for name in (*node.reads(), *node.outputs)}
        freed = defaultdict(list)
        for name, node in last_use.items():
            if name:
                freed[node].append(name)
        self.steps = [_step(node, opsets, freed[node]) for node in graph.nodes]
        # The results of random nodes, which feeds may supply.
        self.random_outputs = [n for s in self.steps if s.draws for n in s.node.outputs[:1] if n]
        # Whether the seed can matter, here or in a subgraph.
        self.draws: bool = bool(self.random_outputs) or any(
            body.draws for step in self.steps for body in step.bodies.values()
        )
        self._memo: Memo | None = None

    def trace(
        self, engine: Engine, feeds: Mapping[str, Value], *, seed: int = 0
    ) -> Iterator[tuple[Node, dict[str, Value]]]:
        """Run the nodes in turn, and yield each with the tensors among its outputs."""
        live, scope = {**feeds, "": None}, Scope(seed)
        for step in self.steps:
            made = self._execute(engine, feeds, scope, live, step)
            yield step.node, {name: x for name, x in made.items() if isinstance(x, TENSORS)}

    def run(
        self, engine: Engine, feeds: Mapping[str, Any], names: Collection[str], *, seed: int = 0
    ) -> list[Value]:
        return self._run(engine, feeds, names, Scope(seed))

    def _run(
        self, engine: Engine, feeds: Mapping[str, Any], names: Collection[str], scope: Scope
    ) -> list[Any]:
        memo, replaced = self._memo, frozenset(self.graph.weights.keys() & feeds)
        if memo is None or memo.engine is not engine or memo.replaced != replaced:
            memo = self._memo = Memo(engine, self.steps, self.graph.weights, replaced)
        live = {**feeds, **memo.constants}
        kept, wanted = {name: live[name] for name in names if name in live}, set(names)
        for made in memo.run(live, partial(self._execute, engine, feeds, scope, live)):
            for name in wanted.intersection(made):
                kept[name] = made[name]
        return [kept[name] if name in kept else self._weight(engine, name) for name in names]

    def _execute(
        self,
        engine: Engine,
        feeds: Mapping[str, Any],
        scope: Scope,
        live: dict[str, Any],
        step: Step,
    ) -> dict[str, Any]:
        """Run a step on `live`, and update that so that no value outlives its last use."""
        inputs = [
            live[name] if name in live else self._weight(engine, name) for name in step.inputs
        ]
        # Each loop of the main graph counts its iterations afresh.
        within = Scope(scope.seed) if step.bodies and not scope.path else scope
        made = step.run(engine, inputs, within)
        if step.draws and (name := next(iter(step.node.outputs), "")) in feeds:
            made[name] = _supplied(step.node, feeds[name], made[name])
        live.update(made)
        for name in step.last_uses:
            live.pop(name, None)
        return made

    def _weight(self, engine: Engine, name: str) -> Value:
        return to_value(engine, self.graph.weights[name])


def _step(node: Node, opsets: dict[str, int], last_uses: Sequence[str]) -> Step:
    operator = registry.find(node, opsets)
    assert operator
    with about(node):
        operator.check(node)
        rules = schemas.rules_for(node, opsets[node.domain])
        bodies = {graph: Plan(graph, opsets, containers=True) for graph in node.subgraphs()}
    captured = dict.fromkeys(name for graph in bodies for name in graph.captured())
    return Step(node, operator, (*node.inputs, *captured), rules, bodies, last_uses)


def _size(value: Anything | None) -> int:
    return getattr(value, "size", 0)


def _supplied(node: Node, given: Value, drawn: Value) -> Value:
    expected, got = (f"{dtype_of(x)} {list(x.shape)}" for x in (drawn, given))
    if expected != got:
        raise RefnxError(f"{node}: it gives {expected}, but {got} was supplied")
    return given


def _all_nodes(graph: Graph, depth: int = 0) -> Iterator[Node]:
    limits.DEPTH.require(depth)
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs():
            yield from _all_nodes(subgraph, depth + 1)


def _require_operators(nodes: Sequence[Node], opsets: dict[str, int]) -> None:
    for domain, known in registry.OPSETS.items():
        if any(node.domain == domain for node in nodes) and opsets.get(domain) not in known:
            raise RefnxError(
                f"opset {opsets.get(domain)} of {domain or 'ONNX'} is not supported; "
                f"refnx reads {known[0]} to {known[-1]}"
            )
    missing = Counter(
        f"{node.domain}.{node.op}" if node.domain else f"{node.op} at opset {opsets['']}"
        for node in nodes
        if registry.find(node, opsets) is None
    )
    if missing:
        kinds = (f"{printable(op)} ({n} node{'s' * (n > 1)})" for op, n in sorted(missing.items()))
        raise RefnxError(f"unsupported operators: {', '.join(kinds)}")
