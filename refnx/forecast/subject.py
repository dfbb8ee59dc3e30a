"""The model under study, with what its f32 run shows."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import RefnxError
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node
from ..graph.values import to_array
from .roles import narrow_inputs, only_moves
from .running import Changes, distance, outputs_of, walk
from .targets import WIDE, Target


class _CountingEngine(NativeEngine):
    work = 0

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        self.work += a.shape[-1] * bias.size
        return super().matmul(a, b, bias, depth_axes)


class Subject:
    """In `graph`, f32 Constant nodes have become weights. `tick` is told of each run."""

    def __init__(
        self,
        model: Model,
        samples: Sequence[Mapping[str, Array]],
        target: Target,
        threads: int | None,
        tick: Callable[[], None],
    ) -> None:
        self.model, self.samples, self.target, self.tick = model, samples, target, tick
        self.engine = _CountingEngine(threads=threads)
        self.graph, self.constant_nodes = self._with_constants_as_weights()
        self.plan = Plan(self.graph, model.opsets)
        self.dtypes: dict[str, np.dtype[Any]] = {}
        # For each f32 tensor: its largest finite size in each sample, and whether it has a value
        # below the target's normal range.
        self.peaks: dict[str, dict[int, float]] = defaultdict(dict)
        self.tiny: set[str] = set()
        # Multiply-adds in products.
        self.work: Counter[Node] = Counter()
        for name, array in self.graph.weights.items():
            self._note(name, array, 0)
        self.expected = [self._survey(index) for index in range(len(samples))]
        self.narrowable: dict[Node, list[int]] = {}
        for step in self.plan.steps:
            inputs = narrow_inputs(step, self.dtypes, model.opsets[step.node.domain], target)
            if inputs is not None:
                self.narrowable[step.node] = inputs
        self.movers = {node for node in self.narrowable if only_moves(node, self.dtypes)}
        self.makers = {name: node for node in self.graph.nodes for name in node.outputs if name}
        self._narrow_weights: dict[str, Array] = {}

    def wide(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.dtypes and self.dtypes[name] == WIDE]

    def peak(self, names: Iterable[str]) -> float:
        return max((x for name in names for x in self.peaks.get(name, {}).values()), default=0.0)

    def narrow_weight(self, name: str) -> Array:
        if name not in self._narrow_weights:
            array = self.target.saturated(self.graph.weights[name])
            self._narrow_weights[name] = self.target.rounded(self.engine, array)
        return self._narrow_weights[name]

    def outputs(
        self, plan: Plan, sample: int, engine: Engine | None = None, changes: Changes | None = None
    ) -> dict[str, Array] | None:
        """None if the run stops, as it may when rounding has changed a shape or an index."""
        self.tick()
        try:
            return outputs_of(plan, engine or self.engine, self.samples[sample], changes or {})
        except RefnxError as error:
            if isinstance(error.__cause__, MemoryError):
                raise
            return None

    def error(self, sample: int, outputs: Mapping[str, Array] | None) -> float:
        """That of the worst output."""
        if outputs is None:
            return math.inf
        return max(distance(x, outputs[name]) for name, x in self.expected[sample].items())

    def _with_constants_as_weights(self) -> tuple[Graph, dict[str, Node]]:
        graph, constants = self.model.graph, {}
        weights = dict(graph.weights)
        for step in Plan(graph, self.model.opsets).steps:
            if step.node.op == "Constant":
                for name, value in step.run(self.engine, []).items():
                    if to_array(value).dtype == WIDE:
                        weights[name], constants[name] = to_array(value), step.node
        lifted = set(constants.values())
        nodes = tuple(node for node in graph.nodes if node not in lifted)
        inputs = graph.inputs
        # Old files must list every weight as an input, which would hold them all in f32.
        if graph.weights.keys() <= {port.name for port in inputs}:
            fed = {name for sample in self.samples for name in sample}
            inputs = tuple(p for p in inputs if p.name in fed or p.name not in weights)
        return replace(graph, inputs=inputs, nodes=nodes, weights=weights), constants

    def _survey(self, sample: int) -> dict[str, Array]:
        self.tick()
        found = {**self.graph.weights, **self.samples[sample]}
        names = [port.name for port in self.graph.outputs]
        for name, array in self.samples[sample].items():
            self._note(name, array, sample)
        for step, _, made in walk(self.plan, self.engine, self.samples[sample], {}):
            self.work[step.node] += self.engine.work
            self.engine.work = 0
            for name, array in made.items():
                self._note(name, array, sample)
            found.update((name, x) for name, x in made.items() if name in names)
        return {name: found[name] for name in names}

    def _note(self, name: str, array: Array, sample: int) -> None:
        self.dtypes[name] = array.dtype
        if array.dtype == WIDE:
            sizes = np.abs(array)
            peak = sizes.max(initial=0)
            finite = peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes))
            self.peaks[name][sample] = float(finite)
            if ((sizes < self.target.smallest_normal) & (sizes > 0)).any():
                self.tiny.add(name)
