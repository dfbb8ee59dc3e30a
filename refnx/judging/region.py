"""What is judged as one kernel: a node, or the nodes between the tensors that a run shows."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from softfloat.formats import F32, Format
from softfloat.protocol import Array, Engine, Tensor

from ..execution.executor import Compute, Inputs, Step, execute
from ..graph.values import FORMAT_OF
from ..operators.traits import Trait


@dataclass(frozen=True)
class Region:
    """`expected` is the reference's value of the tensor `target`, and `actual` the run's."""

    steps: Sequence[Step]
    inputs: Mapping[str, Array]
    # Those of the inputs that the run computed, and so may have held in a wider type.
    computed: frozenset[str]
    target: str
    expected: Array
    actual: Array
    # The least precise floating-point type among all its tensors, or f32.
    coarsest: Format
    threads: int | None

    @property
    def format(self) -> Format | None:
        return FORMAT_OF.get(self.expected.dtype)

    @property
    def narrow(self) -> bool:
        return self.coarsest.precision < F32.precision

    @property
    def products(self) -> int:
        return self.count(Trait.PRODUCT)

    @property
    def sums(self) -> bool:
        return bool(self.products or self.count(Trait.REDUCTION))

    def count(self, trait: Trait) -> int:
        return sum(trait in step.traits for step in self.steps)

    def evaluate(
        self,
        engine: Engine,
        store: Callable[[str, Tensor], Tensor] | None = None,
        compute: Compute | None = None,
    ) -> Any:
        """The target, as `engine` holds it. Each float tensor passes through `store`, by name."""

        def replace(name: str, x: Any, _: Inputs) -> Any:
            return store(name, x) if store and isinstance(x, Tensor) else x

        run = execute(self.steps, engine, self.inputs, replace=replace, compute=compute)
        return deque(run, maxlen=1)[0].outputs[self.target]
