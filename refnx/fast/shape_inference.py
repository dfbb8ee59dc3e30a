"""Shape inference and constant folding for one set of input shapes."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array, Engine, Tensor

from ..engines.native import NativeEngine
from ..errors import RefnxError
from ..execution.constant_folding import Constants
from ..execution.executor import Inputs, Step, Values
from ..execution.plan import Plan
from ..graph.ir import Node
from ..graph.values import TENSORS, dtype_of, to_array, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait

Shape = tuple[int, ...]

# The most elements of a float tensor that is computed in case it decides a shape.
_MAY_DECIDE = 64
# REFNX_MAX_RANK of refnx.h.
_MAX_RANK = 8


class TensorType(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape

    def zeros(self) -> Array:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)


class TypedGraph:
    """A graph's steps, with the constants folded and the types of tensors inferred.

    Types come from running each node on zeros. A shape that depends on values is caught when the
    node really runs, and the node is then passed here as `dynamic`.
    """

    def __init__(
        self, plan: Plan, inputs: Mapping[str, TensorType], dynamic: Collection[Node]
    ) -> None:
        weights = {name: x for name, x in plan.graph.weights.items() if name not in inputs}
        self.types = {name: TensorType(x.dtype, x.shape) for name, x in weights.items()}
        self.types.update(inputs)
        self._outputs = {port.name for port in plan.graph.outputs}
        folded, engine = Constants(weights), _ShapeEngine()

        def skip(step: Step) -> bool:
            loops = step.bodies and Trait.RECURRENT in step.traits
            unknown = any(name not in self.types for name in step.inputs if name)
            return unknown or (bool(loops or step.node in dynamic) and not folded.determine(step))

        def compute(step: Step, _: Engine, values: Inputs, scope: Scope) -> Values:
            """Nothing for a sequence, or a refusal, which the zeros may have caused."""
            engine.exact = folded.determine(step)
            try:
                made = step.run(engine, values)
            except RefnxError:
                return {}
            if not all(isinstance(x, TENSORS) for x in made.values()):
                return {}
            self.types.update((name, TensorType(dtype_of(x), x.shape)) for name, x in made.items())
            if not engine.exact:
                return {name: to_value(engine, self.types[name].zeros()) for name in made}
            folded.add(step, {name: to_array(x) for name, x in made.items()})
            return made

        zeros = {name: type.zeros() for name, type in inputs.items()}
        deque(plan.execute(engine, zeros, skip=skip, compute=compute), maxlen=0)
        self.constants, self.shape_dependent = folded.values, folded.shape_dependent
        # The steps that are left to run.
        self.steps = {step.node: step for step in plan.steps if step not in folded.results}
        self.producers = {name: node for node in self.steps for name in node.outputs}
        self._readers = defaultdict(list)
        for node, step in self.steps.items():
            for name in dict.fromkeys(step.inputs):
                self._readers[name].append(node)

    def shape(self, name: str) -> Shape:
        return self.types[name].shape

    def kernels_accept(self, name: str) -> bool:
        """Whether a tensor is f32, of a known shape that is not empty."""
        if name not in self.types:
            return False
        dtype, shape = self.types[name]
        return dtype == np.float32 and 0 not in shape and len(shape) <= _MAX_RANK

    def readers(self, name: str) -> list[Node]:
        """Empty if it is an output of the graph: then it cannot be fused away."""
        return [] if name in self._outputs else self._readers.get(name, [])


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
