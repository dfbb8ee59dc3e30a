"""Building a program: where each tensor lies, changes of layout, views, and reference steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from softfloat.protocol import Tensor

from ..execution.executor import Step
from ..graph.ir import Node
from ..graph.values import dtype_of, to_array, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait
from .machine import Machine
from .memory import View
from .program import Call, Frame, Operation, ShapeChanged
from .shape_inference import Kind, Survey


class Placement:
    """A tuned kernel's result lies in the arena. Other tensors enter it when a kernel needs one."""

    def __init__(self, survey: Survey, machine: Machine) -> None:
        self.survey, self.machine = survey, machine
        self.operations: list[Operation] = []
        self.views: dict[str, View] = {}
        self._copies: dict[str, list[View]] = {}

    def order_of(self, name: str) -> tuple[int, ...] | None:
        """The order of axes in which a tensor already lies densely in the arena."""
        for view in self._places(name):
            order = tuple(sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis]))
            if view.is_dense(order):
                return order
        return None

    def dense(self, name: str, order: Sequence[int] | None = None) -> View:
        """The tensor with its axes in this order in memory, copied if it must be."""
        axes = tuple(order or range(len(self.survey.shape(name))))
        found = next((view for view in self._places(name) if view.is_dense(axes)), None)
        return found or self._copied(name, axes)

    def strided(self, name: str, *, unit_rows: bool = False) -> View:
        """The tensor in any layout, or in any whose last axis is contiguous."""
        fits = (
            v for v in self._places(name) if not unit_rows or v.shape[-1] == 1 or v.strides[-1] == 1
        )
        return next(fits, None) or self.dense(name)

    def add(
        self,
        kernel: str,
        nodes: Sequence[Node],
        bind: Callable[[Frame], Call],
        reads: Sequence[View | None],
        result: View,
        multiply_adds: int = 0,
    ) -> None:
        name = nodes[-1].outputs[0]
        self.views[name] = result
        views = [*filter(None, reads), result]
        self.operations.append(Operation(kernel, nodes, bind, views, [name], (), multiply_adds))

    def add_step(self, step: Step) -> None:
        """A node with no tuned kernel."""
        if made := self._as_views(step):
            self.views.update(made)
            self.operations.append(Operation("view", [step.node], None, [*made.values()], [*made]))
            return
        node, kinds = step.node, self.survey.kinds
        views = {name: self.views[name] for name in step.inputs if name in self.views}
        expected = {name: kinds[name] for name in node.outputs if name in kinds}
        bind = partial(_reference_call, self.machine, step, self._constants(step), views, expected)
        gives, takes = list(filter(None, node.outputs)), list(filter(None, step.inputs))
        self.operations.append(
            Operation("reference", [node], bind, [*views.values()], gives, takes)
        )

    def _constants(self, step: Step) -> dict[str, Any]:
        known, engine = self.survey.constants, self.machine.reference
        return {name: to_value(engine, known[name]) for name in step.inputs if name in known}

    def _places(self, name: str) -> list[View]:
        return [*filter(None, [self.views.get(name)]), *self._copies.get(name, ())]

    def _copied(self, name: str, order: tuple[int, ...]) -> View:
        machine, source = self.machine, self.views.get(name)
        target = View.dense(self.survey.shape(name), order)
        constant = self.survey.constants.get(name)

        def bind(frame: Frame) -> Call:
            into = frame.array(target).transpose(order)
            if source is None and constant is None:
                return lambda: machine.copy(to_array(frame.values[name]).transpose(order), into)
            fixed = frame.array(source) if source else np.require(constant, requirements="A")
            return partial(machine.copy, fixed.transpose(order), into)

        self._copies.setdefault(name, []).append(target)
        kernel = "copy" if list(order) == sorted(order) else "copy, channels last"
        self.operations.append(
            Operation(kernel, [], bind, [*filter(None, [source]), target], takes=[name])
        )
        return target

    def _as_views(self, step: Step) -> dict[str, View] | None:
        node, survey = step.node, self.survey
        x, others = next(iter(node.inputs), ""), list(filter(None, node.inputs[1:]))
        if node.domain or x not in self.views or not all(map(survey.is_plain, node.outputs)):
            return None
        if any(name not in survey.constants for name in others):
            return None
        if (
            Trait.MOVES_DATA in step.traits
            and step.operator.lookups
            and not survey.shape(others[0])
        ):
            axis, index = node.attributes.get("axis", 0), int(survey.constants[others[0]])
            return {node.outputs[0]: self.views[x].at(axis, index)}
        if Trait.VIEW not in step.traits:
            return None
        return self._tried(step, self.views[x]) or self._tried(step, self.dense(x))

    def _tried(self, step: Step, view: View) -> dict[str, View] | None:
        """Runs the node on memory that is never written, to see whether it gives views."""
        memory, engine = np.zeros(view.buffer.floats, np.float32), self.machine.reference
        known = self._constants(step) | {step.inputs[0]: to_value(engine, view.on(memory, 0))}
        made = {
            n: to_array(x) for n, x in step.run(engine, [known.get(n) for n in step.inputs]).items()
        }
        if all(np.may_share_memory(array, memory) for array in made.values()):
            return {name: view.like(array, memory) for name, array in made.items()}
        return None


def _reference_call(
    machine: Machine,
    step: Step,
    constants: dict[str, Any],
    views: dict[str, View],
    kinds: dict[str, Kind],
    frame: Frame,
) -> Call:
    engine, values = machine.reference, frame.values
    placed = {name: to_value(engine, frame.array(view)) for name, view in views.items()}
    # A sequence or a subgraph could keep a view of the arena, which later steps overwrite.
    keeps = bool(step.bodies) or len(kinds) < len(list(filter(None, step.node.outputs)))

    def detached(value: Any) -> Any:
        shares = isinstance(value, Tensor) and np.may_share_memory(value.data, frame.arena)
        return value.move(np.copy) if shares else value

    def call() -> None:
        known = constants | ({n: detached(x) for n, x in placed.items()} if keeps else placed)
        inputs = [(known[n] if n in known else values[n]) if n else None for n in step.inputs]
        for name, value in step.run(engine, inputs, Scope(frame.seed)).items():
            if name in kinds and kinds[name] != Kind(dtype_of(value), value.shape):
                raise ShapeChanged(step.node)
            values[name] = detached(value) if placed else value

    return call
