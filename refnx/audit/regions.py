"""The nodes that lie between a tensor of the dump and the known tensors before it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from softfloat.formats import F32, Format
from softfloat.protocol import Array, Engine, Tensor

from ..execution.executor import Step
from ..graph.values import FORMAT_OF, to_array, to_value
from ..judging.bounds.derive import run_step
from ..judging.bounds.engine import BoundsEngine

# Applied to each floating-point tensor that enters a region or is made in it, with its name.
Alteration = Callable[[str, Tensor], Tensor]

PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_REDUCTIONS = ("Reduce", "Norm", "Softmax", "AveragePool", "LpPool", "CumSum", "LRN", "Loss")


@dataclass(frozen=True)
class Region:
    """Most often one node. `expected` is the reference's `target`, and `actual` the run's."""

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

    def count(self, *parts: str) -> int:
        """How many of its operators have one of these in their names."""
        return sum(any(part in step.node.op for part in parts) for step in self.steps)

    @cached_property
    def products(self) -> int:
        return self.count(*PRODUCTS)

    @cached_property
    def sums(self) -> bool:
        return bool(self.products or self.count(*_REDUCTIONS))

    def value(self, engine: Engine, alter: Alteration | None = None) -> Any:
        """The target, as `engine` computes and holds it."""
        live: dict[str, Any] = {}
        last_use = {name: step for step in self.steps for name in step.inputs}

        def keep(name: str, x: Any) -> None:
            live[name] = alter(name, x) if alter and isinstance(x, Tensor) else x

        for step in self.steps:
            for name in step.inputs:
                if name and name not in live:
                    keep(name, to_value(engine, self.inputs[name]))
            inputs = [live.get(name) for name in step.inputs]
            bounding = isinstance(engine, BoundsEngine)
            made = (run_step if bounding else Step.run)(step, engine, inputs)  # type: ignore[arg-type]
            for name, x in made.items():
                keep(name, x)
            for name in step.inputs:
                if last_use[name] is step:
                    live.pop(name, None)
        return live[self.target]

    def replay(self, engine: Engine, alter: Alteration | None = None) -> Array:
        return to_array(self.value(engine, alter))
