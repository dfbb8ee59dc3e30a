"""A graph planned for one set of input shapes: a list of operations over an arena."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import printable
from ..graph.ir import Node
from ..graph.values import to_array, to_value
from .machine import Machine
from .memory import View, aligned_floats, lay_out


class Frame:
    """The memory of one run at a time. `values` holds the tensors that are not in the arena."""

    def __init__(self, floats: int) -> None:
        self.arena = aligned_floats(floats)
        self.values: dict[str, Any] = {}
        self.seed = 0

    def array(self, view: View) -> Array:
        return view.on(self.arena, view.buffer.offset)


Call = Callable[[], object]


@dataclass(frozen=True)
class Operation:
    kernel: str
    nodes: Sequence[Node]
    # Makes the call for a frame. None for a view, which needs no work.
    bind: Callable[[Frame], Call] | None
    views: Sequence[View]
    # The tensors that exist after it, and those outside the arena that it reads.
    gives: Sequence[str] = ()
    takes: Sequence[str] = ()
    multiply_adds: int = 0


class ShapeChanged(Exception):
    """A node's result has a shape that depends on values, so the plan does not hold."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass
class Program:
    machine: Machine
    operations: list[Operation]
    views: dict[str, View]
    # The graph's outputs that are constant.
    constants: dict[str, Array]
    _idle: list[tuple[Frame, list[Call | None]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for index, operation in enumerate(self.operations):
            for view in operation.views:
                view.buffer.first = index if view.buffer.first < 0 else view.buffer.first
                view.buffer.last = index
        buffers = dict.fromkeys(
            view.buffer for operation in self.operations for view in operation.views
        )
        self.floats = lay_out(list(buffers))
        self.kept = [name for operation in self.operations for name in operation.gives]
        self.available = {*self.kept, *self.constants}
        last_use = {n: i for i, op in enumerate(self.operations) for n in (*op.gives, *op.takes)}
        self._done: list[list[str]] = [[] for _ in self.operations]
        for name, index in last_use.items():
            if name not in self.views:
                self._done[index].append(name)

    def run(self, feeds: Mapping[str, Array], names: Collection[str], seed: int) -> dict[str, Any]:
        try:
            frame, calls = self._idle.pop()
        except IndexError:
            frame = Frame(self.floats)
            calls = [operation.bind and operation.bind(frame) for operation in self.operations]
        given = ((name, feeds.get(name, self.constants.get(name))) for name in names)
        results = {name: np.array(x, order="C") for name, x in given if x is not None}
        values, frame.seed = frame.values, seed
        values.update((name, to_value(self.machine.reference, x)) for name, x in feeds.items())
        try:
            for operation, call, done in zip(self.operations, calls, self._done, strict=True):
                if call and call() == -1:
                    raise MemoryError(f"There is no room for the buffers of {operation.nodes[0]}.")
                for name in operation.gives:
                    if name in names:
                        results[name] = self._result(frame, name)
                for name in done:
                    values.pop(name, None)
        finally:
            values.clear()
            self._idle.append((frame, calls))
        return results

    def _result(self, frame: Frame, name: str) -> Array:
        if name not in self.views:
            return np.array(to_array(frame.values[name]), order="C")
        result = np.empty(self.views[name].shape, np.float32)
        self.machine.copy(frame.array(self.views[name]), result)
        return result

    def text(self) -> str:
        rows = [
            (op.kernel, "+".join(node.op for node in op.nodes), ", ".join(op.gives or op.takes))
            for op in self.operations
        ]
        widths = [min(max((len(row[i]) for row in rows), default=0), 44) for i in (0, 1)]
        lines = [printable(f"{a:{widths[0]}}  {b:{widths[1]}}  {c}".rstrip()) for a, b, c in rows]
        slow = sum(op.kernel == "reference" for op in self.operations)
        total = f"{len(rows)} steps, {slow} on the reference engine"
        memory = f"{4e-6 * self.floats:.1f} MB of buffers"
        return "\n".join([*lines, f"{total}; {memory}; {self.machine.isa}"])
