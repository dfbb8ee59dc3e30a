"""A model's f32 run: the types and ranges of its tensors, and the work of its nodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import OutOfMemory, RefnxError
from ..execution.executor import Executed, execute
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node
from ..graph.values import DTYPE_OF, to_array
from ..judging.bounds.precision import precision_of
from ..judging.kernel_model import SHORT_NAMES, KernelModel
from ..operators.traits import Trait
from .perturbed_runs import Changes, distance, perturbed
from .type_rules import WIDE, narrow_inputs, only_moves


class _CountingEngine(NativeEngine):
    work = 0

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        self.work += a.shape[-1] * bias.size
        return super().matmul(a, b, bias, depth_axes)


class Profile:
    """`kernel.storage` is the type to convert to.

    In `graph`, f32 Constant nodes have become weights. `on_run` is told of each run.
    """

    def __init__(
        self,
        model: Model,
        samples: Sequence[Mapping[str, Array]],
        kernel: KernelModel,
        threads: int | None,
        on_run: Callable[[], None],
    ) -> None:
        self.model, self.samples, self.kernel, self.on_run = model, samples, kernel, on_run
        assert kernel.storage
        self.limits, self.dtype = precision_of(kernel.storage), DTYPE_OF[kernel.storage]
        self.type_name = SHORT_NAMES[kernel.storage]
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
            self._record(name, array, 0)
        self.expected = [
            _outputs(self.graph, feeds, self._recorded_run(i)) for i, feeds in enumerate(samples)
        ]
        self.narrowable: dict[Node, list[int]] = {}
        for step in self.plan.steps:
            inputs = narrow_inputs(
                step, self.dtypes, model.opsets[step.node.domain], kernel.storage
            )
            if inputs is not None:
                self.narrowable[step.node] = inputs
        self.movers = {
            s.node
            for s in self.plan.steps
            if s.node in self.narrowable and only_moves(s, self.dtypes)
        }
        self.traits = {step.node: step.traits for step in self.plan.steps}
        self.producers = {name: node for node in self.graph.nodes for name in node.outputs if name}
        self._narrow_weights: dict[str, Array] = {}

    def wide(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.dtypes and self.dtypes[name] == WIDE]

    def peak(self, names: Iterable[str]) -> float:
        return max((x for name in names for x in self.peaks.get(name, {}).values()), default=0.0)

    def saturated(self, x: Array) -> Array:
        """Still in f32, with finite values brought into range, as converters do to constants."""
        return np.where(np.isinf(x), x, np.clip(x, -self.limits.largest, self.limits.largest))

    def narrowed(self, x: Array) -> Array:
        return to_array(self.engine.from_bits(x.view(F32.storage), F32).to(self.limits.format))

    def narrow_weight(self, name: str) -> Array:
        if name not in self._narrow_weights:
            array = self.saturated(self.graph.weights[name])
            self._narrow_weights[name] = self.narrowed(array)
        return self._narrow_weights[name]

    def outputs(
        self, plan: Plan, sample: int, engine: Engine | None = None, changes: Changes | None = None
    ) -> dict[str, Array] | None:
        """None if the run stops, as it may when rounding has changed a shape or an index."""
        self.on_run()
        feeds = self.samples[sample]
        run = perturbed(plan, engine or self.engine, feeds, changes or {})
        try:
            return _outputs(plan.graph, feeds, map(Executed.arrays, run))
        except OutOfMemory:
            raise
        except RefnxError:
            return None

    def error(self, sample: int, outputs: Mapping[str, Array] | None) -> float:
        """That of the worst output."""
        if outputs is None:
            return math.inf
        return max(distance(x, outputs[name]) for name, x in self.expected[sample].items())

    def _with_constants_as_weights(self) -> tuple[Graph, dict[str, Node]]:
        graph, constants = self.model.graph, {}
        weights = dict(graph.weights)
        steps = (s for s in Plan(graph, self.model.opsets).steps if Trait.CONSTANT in s.traits)
        for executed in execute(steps, self.engine, {}):
            for name, array in executed.arrays().items():
                if array.dtype == WIDE:
                    weights[name], constants[name] = array, executed.step.node
        lifted = set(constants.values())
        nodes = tuple(node for node in graph.nodes if node not in lifted)
        inputs = graph.inputs
        # Old files must list every weight as an input, which would hold them all in f32.
        if graph.weights.keys() <= {port.name for port in inputs}:
            fed = {name for sample in self.samples for name in sample}
            inputs = tuple(p for p in inputs if p.name in fed or p.name not in weights)
        return replace(graph, inputs=inputs, nodes=nodes, weights=weights), constants

    def _recorded_run(self, sample: int) -> Iterator[Mapping[str, Array]]:
        self.on_run()
        for name, array in self.samples[sample].items():
            self._record(name, array, sample)
        for executed in self.plan.execute(self.engine, self.samples[sample]):
            self.work[executed.step.node] += self.engine.work
            self.engine.work = 0
            for name, array in (arrays := executed.arrays()).items():
                self._record(name, array, sample)
            yield arrays

    def _record(self, name: str, array: Array, sample: int) -> None:
        self.dtypes[name] = array.dtype
        if array.dtype == WIDE:
            sizes = np.abs(array)
            peak = sizes.max(initial=0)
            finite = peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes))
            self.peaks[name][sample] = float(finite)
            if ((sizes < self.limits.smallest_normal) & (sizes > 0)).any():
                self.tiny.add(name)


def _outputs(
    graph: Graph, feeds: Mapping[str, Array], results: Iterable[Mapping[str, Array]]
) -> dict[str, Array]:
    found, names = {**graph.weights, **feeds}, [port.name for port in graph.outputs]
    for arrays in results:
        found.update((name, arrays[name]) for name in names if name in arrays)
    return {name: found[name] for name in names}
