"""A model's run on the samples: its outputs, the types of its tensors and the work of its nodes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import OutOfMemory, RefnxError
from ..execution.executor import Compute, Executed, Inputs
from ..execution.plan import Plan
from ..graph.ir import Graph, Model, Node
from ..graph.values import FORMAT_OF, to_array, to_value
from ..judging.element_errors import ElementErrors
from ..judging.metrics import norm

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


class Recording:
    """`on_run` is told of each run."""

    def __init__(
        self,
        model: Model,
        samples: Sequence[Mapping[str, Array]],
        threads: int | None,
        on_run: Callable[[], None],
    ) -> None:
        self.model, self.samples, self._on_run = model, samples, on_run
        self.engine = _CountingEngine(threads=threads)
        self.graph = self._graph_to_run()
        self.plan = Plan(self.graph, model.opsets)
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.multiply_adds: Counter[Node] = Counter()
        for name, array in self.graph.weights.items():
            self._record(name, array, 0)
        self.expected = [self._outputs(i, self._recorded_run(i)) for i in range(len(samples))]

    def is_float(self, name: str) -> bool:
        return name in self.dtypes and self.dtypes[name] in FORMAT_OF and not self.is_narrow(name)

    def is_narrow(self, name: str) -> bool:
        """Whether it has a type that tensors are quantised to."""
        dtype = self.dtypes.get(name, np.dtype(bool))
        return dtype.kind != "b" and dtype.itemsize <= (2 if "int" in dtype.name else 1)

    def alike(self, name: str, other: str) -> bool:
        return self.dtypes.keys() >= {name, other} and self.dtypes[name] == self.dtypes[other]

    def run(
        self,
        plan: Plan,
        sample: int,
        changes: Changes | None = None,
        engine: Engine | None = None,
        compute: Compute | None = None,
    ) -> Iterator[Executed]:
        running = engine or self.engine

        def changed(name: str, value: Any, inputs: Inputs) -> Any:
            for change in (changes or {}).get(name, ()):
                value = to_value(running, np.asarray(change(to_array(value), inputs)))
            return value

        self._on_run()
        return plan.execute(running, self.samples[sample], replace=changed, compute=compute)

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

    def _graph_to_run(self) -> Graph:
        return self.model.graph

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

    def _outputs(self, sample: int, results: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
        names = [port.name for port in self.graph.outputs]
        found = {**self.graph.weights, **self.samples[sample]}
        for arrays in results:
            found.update((name, arrays[name]) for name in names if name in arrays)
        return {name: found[name] for name in names}
