"""A graph planned for one set of input shapes: a list of kernel calls over an arena."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..engines.arena import assign_offsets
from ..errors import printable
from ..graph.ir import Node
from ..graph.values import to_array, to_value
from .kernels import TunedKernels
from .memory import View, aligned_floats


class Frame:
    """The memory of one run at a time. `values` holds the tensors that are not in the arena."""

    def __init__(self, floats: int) -> None:
        self.arena = aligned_floats(floats)
        self.values: dict[str, Any] = {}
        self.seed = 0

    def array(self, view: View) -> Array:
        return view.on(self.arena, view.buffer.offset // 4)


BoundCall = Callable[[], object]


@dataclass(frozen=True)
class KernelCall:
    kernel: str
    nodes: Sequence[Node]
    # Binds the arguments to a frame's memory. None for a view, which needs no work.
    bind: Callable[[Frame], BoundCall] | None
    # All that it reads and writes in the arena.
    views: Sequence[View]
    outputs: Sequence[str] = ()
    # Those that may lie outside the arena.
    inputs: Sequence[str] = ()
    multiply_adds: int = 0


class ShapeChanged(Exception):
    """Its argument is a node whose result's shape depends on values, so the plan does not hold."""


@dataclass
class Program:
    kernels: TunedKernels
    calls: list[KernelCall]
    views: dict[str, View]
    # The graph's outputs that are constant.
    constants: dict[str, Array]

    def __post_init__(self) -> None:
        calls = self.calls
        uses = [(index, view.buffer) for index, call in enumerate(calls) for view in call.views]
        for index, buffer in uses:
            buffer.use(index)
        self._floats = assign_offsets(list(dict.fromkeys(buffer for _, buffer in uses))) // 4
        self.kept = [name for call in calls for name in call.outputs]
        self.available = {*self.kept, *self.constants}
        last_use = {n: i for i, call in enumerate(calls) for n in (*call.outputs, *call.inputs)}
        self._freed: list[list[str]] = [[] for _ in calls]
        for name, index in last_use.items():
            if name not in self.views:
                self._freed[index].append(name)
        self._idle: list[tuple[Frame, list[BoundCall | None]]] = []

    def run(self, feeds: Mapping[str, Array], names: Collection[str], seed: int) -> dict[str, Any]:
        try:
            frame, bound = self._idle.pop()
        except IndexError:
            frame = Frame(self._floats)
            bound = [call.bind and call.bind(frame) for call in self.calls]
        given = ((name, feeds.get(name, self.constants.get(name))) for name in names)
        results = {name: np.array(x, order="C") for name, x in given if x is not None}
        values, frame.seed = frame.values, seed
        values.update((name, to_value(self.kernels.reference, x)) for name, x in feeds.items())
        try:
            for call, function, freed in zip(self.calls, bound, self._freed, strict=True):
                if function and function() == -1:
                    raise MemoryError(f"There is no room for the buffers of {call.nodes[0]}.")
                for name in call.outputs:
                    if name in names:
                        results[name] = self._result(frame, name)
                for name in freed:
                    values.pop(name, None)
        finally:
            values.clear()
            self._idle.append((frame, bound))
        return results

    def _result(self, frame: Frame, name: str) -> Array:
        if name not in self.views:
            return np.array(to_array(frame.values[name]), order="C")
        result = np.empty(self.views[name].shape, np.float32)
        self.kernels.copy(frame.array(self.views[name]), result)
        return result

    def text(self) -> str:
        rows = [
            (c.kernel, "+".join(node.op for node in c.nodes), ", ".join(c.outputs or c.inputs))
            for c in self.calls
        ]
        widths = [min(max((len(row[i]) for row in rows), default=0), 44) for i in (0, 1)]
        lines = [printable(f"{a:{widths[0]}}  {b:{widths[1]}}  {c}".rstrip()) for a, b, c in rows]
        slow = sum(call.kernel == "reference" for call in self.calls)
        total = f"{len(rows)} steps, {slow} on the reference engine"
        memory = f"{4e-6 * self._floats:.1f} MB of buffers"
        return "\n".join([*lines, f"{total}; {memory}; {self.kernels.isa}"])
