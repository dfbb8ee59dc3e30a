"""What is known about a graph's tensors once its inputs' shapes are: constants, and shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from softfloat.formats import Format
from softfloat.protocol import Array, Tensor

from ..engines.native import NativeEngine
from ..errors import RefnxError
from ..execution.plan import Plan, Step
from ..graph.ir import Node
from ..graph.values import dtype_of, to_array, to_value

Shape = tuple[int, ...]

# The most elements of a float tensor that is computed in case it decides a shape.
_MAY_DECIDE = 64


@dataclass(frozen=True)
class Kind:
    dtype: np.dtype[Any]
    shape: Shape


class Survey:
    """Shapes come from running each node on zeros. A shape that really depends on values is caught
    when the node runs, and the node is then passed here as `dynamic`."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Kind], dynamic: Collection[Node]) -> None:
        self.constants = {name: x for name, x in plan.graph.weights.items() if name not in inputs}
        self.kinds = {name: Kind(x.dtype, x.shape) for name, x in self.constants.items()}
        self.kinds.update(inputs)
        # The constants that would be others for inputs of other shapes.
        self.shaped: set[str] = set()
        # The steps that are left to run.
        self.steps: list[Step] = []
        self._outputs = {port.name for port in plan.graph.outputs}
        self._exact, self._blank = NativeEngine(), _BlankEngine()
        for step in plan.steps:
            if not self._fold(step):
                self.steps.append(step)
                if step.node not in dynamic:
                    self._infer(step)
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

    def _fold(self, step: Step) -> bool:
        names = list(filter(None, step.inputs))
        measures = step.node.op in ("Shape", "Size") and names[0] in self.kinds
        random = step.draws or any(body.draws for body in step.bodies.values())
        if not measures and (random or any(name not in self.constants for name in names)):
            return False
        made = self._run(step, self._exact)
        if made is None:
            return False
        for name, value in made.items():
            self.constants[name] = to_array(value)
            self.kinds[name] = Kind(dtype_of(value), value.shape)
        if measures or self.shaped.intersection(names):
            self.shaped.update(made)
        return True

    def _infer(self, step: Step) -> None:
        known = all(name in self.kinds for name in step.inputs if name)
        if known and step.node.op not in ("Loop", "Scan"):
            made = self._run(step, self._blank) or {}
            self.kinds.update((name, Kind(dtype_of(x), x.shape)) for name, x in made.items())

    def _run(self, step: Step, engine: NativeEngine) -> dict[str, Any] | None:
        """None if it gives a sequence, or fails. A real failure comes again, when the node runs."""

        def value(name: str) -> Any:
            known, kind = self.constants.get(name), self.kinds[name]
            zeros = np.broadcast_to(np.zeros((), kind.dtype), kind.shape)
            return to_value(engine, zeros if known is None else known)

        try:
            made = step.run(engine, [value(name) if name else None for name in step.inputs])
        except RefnxError:
            return None
        return made if all(isinstance(x, Tensor | np.ndarray) for x in made.values()) else None


class _BlankEngine(NativeEngine):
    """Gives zeros that take no memory, for any result too large to decide a shape."""

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        if prod(shape) <= _MAY_DECIDE:
            return super().apply(name, *operands)
        return self._zeros(shape, operands[0].format)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        if rows[0].size <= _MAY_DECIDE:
            return super().reduce(name, *rows)
        return self._zeros((*rows[0].shape[:-1], 1), rows[0].format)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        return self._zeros(bias.shape, a.format)

    def _zeros(self, shape: Shape, format: Format) -> Tensor:
        zeros: Array = np.broadcast_to(np.zeros((), format.storage), shape)
        return Tensor(self, format, zeros)
