"""A model's f32 run, with the ranges of its tensors and what a narrow type makes of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..execution.executor import execute
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node
from ..graph.values import DTYPE_OF, to_array
from ..judging.bounds.precision import precision_of
from ..judging.kernel_model import SHORT_NAMES, KernelModel
from ..operators.traits import Trait
from .recording import Recording
from .type_rules import FLOAT32, narrow_inputs, only_moves


class Profile(Recording):
    """`kernel.storage` is the type to convert to.

    In `graph`, f32 Constant nodes have become weights.
    """

    def __init__(
        self,
        model: Model,
        samples: Sequence[Mapping[str, Array]],
        kernel: KernelModel,
        threads: int | None,
        on_run: Callable[[], None],
    ) -> None:
        self.kernel = kernel
        assert kernel.storage
        self.limits, self.dtype = precision_of(kernel.storage), DTYPE_OF[kernel.storage]
        self.type_name = SHORT_NAMES[kernel.storage]
        # For each f32 tensor, its largest finite magnitude in each sample.
        self.peaks: dict[str, dict[int, float]] = defaultdict(dict)
        # The tensors with a nonzero value below the narrow type's normal range.
        self.underflowing: set[str] = set()
        self.constant_nodes: dict[str, Node] = {}
        super().__init__(model, samples, threads, on_run)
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

    def _graph_to_run(self) -> Graph:
        graph, constants = self.model.graph, self.constant_nodes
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
        return replace(graph, inputs=inputs, nodes=nodes, weights=weights)

    def _record(self, name: str, array: Array, sample: int) -> None:
        super()._record(name, array, sample)
        if array.dtype == FLOAT32:
            sizes = np.abs(array)
            peak = sizes.max(initial=0)
            finite = peak if np.isfinite(peak) else sizes.max(initial=0, where=np.isfinite(sizes))
            self.peaks[name][sample] = float(finite)
            if ((sizes < self.limits.smallest_normal) & (sizes > 0)).any():
                self.underflowing.add(name)
