"""What is known about a graph's tensors once its inputs' shapes are: constants, and shapes."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import RefnxError
from ..execution.constant_folding import Constants
from ..execution.executor import Inputs, Step, Values
from ..execution.plan import Plan
from ..graph.containers import TENSORS
from ..graph.ir import Node
from ..graph.values import dtype_of, to_array, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait

Shape = tuple[int, ...]

# The most elements of a float tensor that is computed in case it decides a shape.
_MAY_DECIDE = 64


@dataclass(frozen=True)
class Kind:
    dtype: np.dtype[Any]
    shape: Shape

    def zeros(self) -> Array:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)


class Survey:
    """Shapes come from running each node on zeros. A shape that really depends on values is caught
    when the node runs, and the node is then passed here as `dynamic`."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Kind], dynamic: Collection[Node]) -> None:
        weights = {name: x for name, x in plan.graph.weights.items() if name not in inputs}
        self.kinds = {name: Kind(x.dtype, x.shape) for name, x in weights.items()} | dict(inputs)
        self.traits = {step.node: step.traits for step in plan.steps}
        self._outputs = {port.name for port in plan.graph.outputs}
        folded, engine = Constants(weights), _ShapeEngine()

        def skip(step: Step) -> bool:
            loops = step.bodies and Trait.RECURRENT in step.traits
            unknown = any(name not in self.kinds for name in step.inputs if name)
            return unknown or (bool(loops or step.node in dynamic) and not folded.determine(step))

        def compute(step: Step, _: Engine, values: Inputs, scope: Scope) -> Values:
            """Nothing if it gives a sequence or fails. A real failure comes again in the run."""
            engine.exact = folded.determine(step)
            try:
                made = step.run(engine, values)
            except RefnxError:
                return {}
            if not all(isinstance(x, TENSORS) for x in made.values()):
                return {}
            self.kinds.update((name, Kind(dtype_of(x), x.shape)) for name, x in made.items())
            if not engine.exact:
                return {name: to_value(engine, self.kinds[name].zeros()) for name in made}
            folded.add(step, {name: to_array(x) for name, x in made.items()})
            return made

        zeros = {name: kind.zeros() for name, kind in inputs.items()}
        deque(plan.execute(engine, zeros, skip=skip, compute=compute), maxlen=0)
        self.constants, self.shaped = folded.values, folded.shape_dependent
        # The steps that are left to run.
        self.steps = [step for step in plan.steps if step not in folded.results]
        self.makers = {name: step.node for step in self.steps for name in step.node.outputs}
        self._readers = defaultdict(list)
        for step in self.steps:
            for name in dict.fromkeys(step.inputs):
                self._readers[name].append(step.node)

    def shape(self, name: str) -> Shape:
        return self.kinds[name].shape

    def is_plain(self, name: str) -> bool:
        """Whether the tuned kernels can take it: f32, of a known shape that is not empty."""
        kind = self.kinds.get(name)
        return (
            kind is not None
            and kind.dtype == np.float32
            and 0 not in kind.shape
            and len(kind.shape) < 9
        )

    def readers(self, name: str) -> list[Node]:
        """Empty if it is an output of the graph: then it cannot vanish inside a fused region."""
        return [] if name in self._outputs else self._readers.get(name, [])

    def sole_reader(self, name: str, *ops: str) -> Node | None:
        readers = self.readers(name)
        return readers[0] if len(readers) == 1 and self.is_a(readers[0], *ops) else None

    def is_a(self, node: Node, *ops: str) -> bool:
        """Whether it is one of these standard operators, and gives one plain tensor."""
        given = [name for name in node.outputs if name]
        return (
            node.op in ops
            and not node.domain
            and given == [node.outputs[0]]
            and self.is_plain(given[0])
        )

    def scalar(self, name: str) -> float | None:
        value = self.constants.get(name)
        return None if value is None or value.size != 1 else float(value.flat[0])


class _ShapeEngine(NativeEngine):
    """Unless `exact` is set, a result too large to decide a shape is zeros that take no memory."""

    exact = False

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        if self.exact or prod(shape) <= _MAY_DECIDE:
            return super().apply(name, *operands)
        return operands[0].constant(0).broadcast_to(shape)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        if self.exact or rows[0].size <= _MAY_DECIDE:
            return super().reduce(name, *rows)
        return rows[0].constant(0).broadcast_to((*rows[0].shape[:-1], 1))

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        if self.exact:
            return super().matmul(a, b, bias, depth_axes)
        return a.constant(0).broadcast_to(bias.shape)
