"""A graph made ready to run: each node checked against its operator."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from softfloat.protocol import Array, Engine

from ..engines.native import NativeEngine
from ..errors import RefnxError, about, printable
from ..graph.ir import Graph, Node
from ..graph.values import Value, dtype_of, to_value
from ..operators import registry, schemas
from ..operators.registry import Scope
from ..operators.traits import Trait
from .constant_folding import ConstantCache
from .executor import Executed, Inputs, Replace, Step, Values, execute
from .recording import Recording, signature

# Recording costs several runs, so it waits until so many have had the same shapes.
RUNS_BEFORE_RECORDING = 2
_RECORDINGS, _COUNTED_SHAPES = 4, 256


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
        _require_operators(list(graph.all_nodes()), opsets)
        last_use = {name: node for node in graph.nodes for name in (*node.reads(), *node.outputs)}
        freed = defaultdict(list)
        for name, node in last_use.items():
            if name:
                freed[node].append(name)
        self.steps = [_step(node, opsets, freed[node]) for node in graph.nodes]
        self.producers = {name: step for step in self.steps for name in step.node.outputs if name}
        random = [step for step in self.steps if Trait.RANDOM in step.traits]
        # Whether the seed can matter, and the results of random nodes, which feeds may supply.
        self.is_random = bool(random)
        self.random_outputs = [n for s in random if not s.bodies for n in s.node.outputs[:1] if n]
        self._cache: ConstantCache | None = None
        self._runs: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, Recording] = {}

    def execute(
        self, engine: Engine, feeds: Mapping[str, Array], *, seed: int = 0, **hooks: Any
    ) -> Iterator[Executed]:
        """Run every step, and yield it. The hooks are those of `executor.execute`."""
        drawn = {n: to_value(engine, feeds[n]) for n in self.random_outputs if n in feeds}
        hooks = {"replace": self._supplying(drawn)} | hooks
        arrays = {**self.graph.weights, **feeds}
        return execute(self.steps, engine, arrays, scope=Scope(seed), **hooks)

    def run(
        self, engine: Engine, feeds: Values, names: Collection[str], scope: Scope | None = None
    ) -> list[Any]:
        """The named values. They may be constants kept for the next run: do not write to them."""
        scope, weights, replace = scope or Scope(), self.graph.weights, self._supplying(feeds)
        found = None if replace else self._by_recording(engine, feeds, names, scope)
        if found is None:
            cache, fed, found, wanted = self._cache, weights.keys() & feeds, {}, set(names)
            if cache is None or cache.engine is not engine or cache.fed != fed:
                cache = self._cache = ConstantCache(engine, self.steps, weights, fed)
            for values in cache.run(feeds, scope, replace):
                found.update((name, values[name]) for name in wanted.intersection(values))
        found = feeds | found
        return [found[name] if name in found else to_value(engine, weights[name]) for name in names]

    def _by_recording(
        self, engine: Engine, feeds: Values, names: Collection[str], scope: Scope
    ) -> Values | None:
        # An engine that derives from it does more than call kernels.
        if type(engine) is not NativeEngine or not hasattr(engine, "kernels"):
            return None
        key = engine, tuple(names), tuple(feeds), *map(signature, feeds.values())
        if recording := self.recordings.get(key):
            return recording.run(feeds, scope)
        if len(self._runs) >= _COUNTED_SHAPES:
            self._runs.clear()
        self._runs[key] += 1
        if self._runs[key] <= RUNS_BEFORE_RECORDING or len(self.recordings) >= _RECORDINGS:
            return None
        recording = Recording(engine, self.graph.weights, set(names))
        found = recording.record(self.steps, feeds, scope)
        self.recordings[key] = recording
        return found

    def _supplying(self, feeds: Values) -> Replace | None:
        """Puts the caller's values in place of those that random nodes draw."""
        supplied = {name: feeds[name] for name in self.random_outputs if name in feeds}

        def replace(name: str, drawn: Value, _: Inputs) -> Any:
            if name in supplied:
                expected, got = (f"{dtype_of(x)} {list(x.shape)}" for x in (drawn, supplied[name]))
                if expected != got:
                    node = self.producers[name].node
                    raise RefnxError(f"{node}: it gives {expected}, but {got} was supplied")
            return supplied.get(name, drawn)

        return replace if supplied else None


def _step(node: Node, opsets: dict[str, int], last_uses: Sequence[str]) -> Step:
    operator = registry.find(node, opsets)
    assert operator
    with about(node):
        operator.check(node)
        traits = registry.traits_of(node, opsets)
        rules = schemas.rules_for(node, opsets[node.domain], Trait.ELEMENTWISE in traits)
        plans = {graph: Plan(graph, opsets, containers=True) for graph in node.subgraphs()}
    if any(plan.is_random for plan in plans.values()):
        traits |= Trait.RANDOM
    captured = dict.fromkeys(name for graph in plans for name in graph.captured())
    bodies = {graph: plan.run for graph, plan in plans.items()}
    return Step(node, operator, traits, (*node.inputs, *captured), rules, bodies, last_uses)


def _require_operators(nodes: Sequence[Node], opsets: dict[str, int]) -> None:
    for domain, known in registry.OPSETS.items():
        if any(node.domain == domain for node in nodes) and opsets.get(domain) not in known:
            raise RefnxError(
                f"opset {opsets.get(domain)} of {domain or 'ONNX'} is not supported; "
                f"refnx reads {known[0]} to {known[-1]}"
            )
    if any(node.domain == "com.microsoft.nchwc" for node in nodes):
        raise RefnxError(
            "its com.microsoft.nchwc nodes are laid out for the CPU on which ONNX Runtime saved "
            "it, and the file does not say which; save it at the level ORT_ENABLE_EXTENDED"
        )
    missing = Counter(
        f"{node.domain}.{node.op}" if node.domain else f"{node.op} at opset {opsets['']}"
        for node in nodes
        if registry.find(node, opsets) is None
    )
    if missing:
        kinds = (f"{printable(op)} ({n} node{'s' * (n > 1)})" for op, n in sorted(missing.items()))
        raise RefnxError(f"unsupported operators: {', '.join(kinds)}")
