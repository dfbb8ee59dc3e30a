"""A model's f32 run: the types and ranges of its tensors, and runs with tensors changed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import OutOfMemory, RefnxError
from ..execution.executor import Executed, Inputs, execute
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node
from ..graph.values import DTYPE_OF, FORMAT_OF, to_array, to_value
from ..judging.bounds.precision import precision_of
from ..judging.element_errors import ElementErrors
from ..judging.kernel_model import SHORT_NAMES, KernelModel
from ..judging.metrics import norm
from ..operators.traits import Trait
from .type_rules import FLOAT32, narrow_inputs, only_moves

# From a tensor, and the inputs of the node that made it, to what takes its place.
Change: TypeAlias = Callable[[Array, Inputs], Array]
Changes: TypeAlias = Mapping[str, Sequence[Change]]


def distance(expected: Array, actual: Array, limit: float = math.inf) -> float:
    """Relative L2 over the expected values below `limit`, or for integers the share that differ.

    It is infinite if the shapes differ, or if an infinity or NaN has come or gone.
    """
    if expected.shape != actual.shape:
        return math.inf
    if expected.dtype not in FORMAT_OF:
        return np.count_nonzero(expected != actual) / max(expected.size, 1)
    if limit < math.inf:
        counted = np.abs(expected) < limit
        expected, actual = expected[counted], actual[counted]
    errors = ElementErrors(expected, actual)
    # Against nothing but zeros, only the absolute error means anything.
    return errors.relative if errors.values.any() else float(norm(errors.errors))


class _CountingEngine(NativeEngine):
    multiply_adds = 0

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        self.multiply_adds += a.shape[-1] * bias.size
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
        self.model, self.samples, self.kernel, self._on_run = model, samples, kernel, on_run
        assert kernel.storage
        self.limits, self.dtype = precision_of(kernel.storage), DTYPE_OF[kernel.storage]
        self.type_name = SHORT_NAMES[kernel.storage]
        self.engine = _CountingEngine(threads=threads)
        self.graph, self.constant_nodes = self._with_constants_as_weights()
        self.plan = Plan(self.graph, model.opsets)
        self.dtypes: dict[str, np.dtype[Any]] = {}
        # For each f32 tensor, its largest finite magnitude in each sample.
        self.peaks: dict[str, dict[int, float]] = defaultdict(dict)
        # The tensors with a nonzero value below the narrow type's normal range.
        self.underflowing: set[str] = set()
        self.multiply_adds: Counter[Node] = Counter()
        for name, array in self.graph.weights.items():
            self._record(name, array, 0)
        self.expected = [self._outputs(i, self._recorded_run(i)) for i in range(len(samples))]
        # The nodes that can run in the narrow type, each with the inputs that change type then.
        self.convertible: dict[Node, list[int]] = {}
        # Those of them that round nothing.
        self.data_movers: set[Node] = set()
        for step in self.plan.steps:
            opset = model.opsets[step.node.domain]
            if (inputs := narrow_inputs(step, self.dtypes, opset, kernel.storage)) is not None:
                self.convertible[step.node] = inputs
                if only_moves(step, self.dtypes):
                    self.data_movers.add(step.node)
        self.traits = {step.node: step.traits for step in self.plan.steps}
        self.producers = {name: node for node in self.graph.nodes for name in node.outputs if name}
        self._narrow_weights: dict[str, Array] = {}

    def in_f32(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.dtypes and self.dtypes[name] == FLOAT32]

    def peak(self, names: Iterable[str]) -> float:
        return max((x for name in names for x in self.peaks.get(name, {}).values()), default=0.0)

    def saturated(self, x: Array) -> Array:
        """Still in f32, with finite values brought into range, as converters do to constants."""
        return np.where(np.isinf(x), x, np.clip(x, -self.limits.largest, self.limits.largest))

    def rounded(self, x: Array, _: object = None) -> Array:
        """Still in f32, with the values that a constant has in the narrow type."""
        return self.narrowed(self.saturated(x)).astype(FLOAT32)

    def narrowed(self, x: Array) -> Array:
        return to_array(self.engine.from_bits(x.view(F32.storage), F32).to(self.limits.format))

    def narrow_weight(self, name: str) -> Array:
        if name not in self._narrow_weights:
            self._narrow_weights[name] = self.narrowed(self.saturated(self.graph.weights[name]))
        return self._narrow_weights[name]

    def run(
        self, plan: Plan, sample: int, changes: Changes | None = None, engine: Engine | None = None
    ) -> Iterator[Executed]:
        running = engine or self.engine

        def changed(name: str, value: Any, inputs: Inputs) -> Any:
            for change in (changes or {}).get(name, ()):
                value = to_value(running, np.asarray(change(to_array(value), inputs)))
            return value

        self._on_run()
        return plan.execute(running, self.samples[sample], replace=changed)

    def outputs(self, sample: int, run: Iterable[Executed]) -> dict[str, Array] | None:
        """None if the run stops, as it may when rounding has changed a shape or an index."""
        try:
            return self._outputs(sample, map(Executed.arrays, run))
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
                if array.dtype == FLOAT32:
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
        for name, array in self.samples[sample].items():
            self._record(name, array, sample)
        for executed in self.run(self.plan, sample):
            self.multiply_adds[executed.step.node] += self.engine.multiply_adds
            self.engine.multiply_adds = 0
            for name, array in (arrays := executed.arrays()).items():
                self._record(name, array, sample)
            yield arrays

    def _record(self, name: str, array: Array, sample: int) -> None:
        self.dtypes[name] = array.dtype
        if array.dtype == FLOAT32:
            sizes = np.abs(array)
            peak = sizes.max(initial=0)
            finite = peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes))
            self.peaks[name][sample] = float(finite)
            if ((sizes < self.limits.smallest_normal) & (sizes > 0)).any():
                self.underflowing.add(name)

    def _outputs(self, sample: int, results: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
        names = [port.name for port in self.graph.outputs]
        found = {**self.graph.weights, **self.samples[sample]}
        for arrays in results:
            found.update((name, arrays[name]) for name in names if name in arrays)
        return {name: found[name] for name in names}
