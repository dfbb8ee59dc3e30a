"""What is judged as one kernel: a node, or the nodes between the tensors that a run shows."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from softfloat.formats import F32, Format
from softfloat.protocol import Array, Engine, Tensor

from ..errors import OutOfMemory, RefnxError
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
    # A narrow type that the runtime was set to work in, whatever types the dump has.
    storage: Format | None = None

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

    @property
    def weights(self) -> list[str]:
        """The matrices and filters that its products take as their second factor."""
        names = (n for s in self.steps if Trait.PRODUCT in s.traits for n in s.inputs[1:2])
        return [
            n
            for n in names
            if n in self.inputs and n not in self.computed and self.inputs[n].ndim > 1
        ]

    @property
    def shallow(self) -> bool:
        """Whether it has useful bounds. They grow too wide through more products or nodes."""
        return self.products <= 2 and len(self.steps) <= 48 and not self.count(Trait.SPECTRAL)

    @property
    def exact(self) -> bool:
        kinds = Trait.MOVES_DATA | Trait.CONSTANT | Trait.FILL
        return all(step.traits & kinds for step in self.steps)

    @property
    def holds_wider(self) -> bool:
        """Whether the run may have held an input in f32, and rounded it only for the dump."""
        return any(
            FORMAT_OF.get(self.inputs[n].dtype, F32).precision < F32.precision
            for n in self.computed
        )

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

    def attempt(self, engine: Engine, *hooks: Any) -> Any:
        """As `evaluate`, but None if other roundings make a node fail, or change the shape."""
        try:
            result = self.evaluate(engine, *hooks)
        except OutOfMemory:
            raise
        except RefnxError:
            return None
        return result if result.shape == self.expected.shape else None
