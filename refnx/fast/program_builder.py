"""Building a program: where each tensor lies, changes of layout, views, and reference steps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from softfloat.protocol import Tensor

from ..execution.executor import Step
from ..graph.ir import Node
from ..graph.values import dtype_of, to_array, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait
from .fusion.patterns import Chain
from .kernels import TunedKernels, views_in
from .memory import View
from .program import BoundCall, Frame, KernelCall, ShapeChanged
from .shape_inference import TypedGraph


class ProgramBuilder:
    """A tuned kernel's result lies in the arena. Other tensors enter it when a kernel needs one."""

    def __init__(self, graph: TypedGraph, kernels: TunedKernels) -> None:
        self.graph, self.kernels = graph, kernels
        self.calls: list[KernelCall] = []
        self.views: dict[str, View] = {}
        self._copies: dict[str, list[View]] = {}

    def order_of(self, name: str) -> tuple[int, ...] | None:
        """The order of axes in which a tensor already lies densely in the arena."""
        for view in self._layouts(name):
            order = tuple(sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis]))
            if view.is_dense(order):
                return order
        return None

    def dense(self, name: str, order: Sequence[int] | None = None) -> View:
        """The tensor with its axes in this order in memory, copied if it must be."""
        axes = tuple(order or range(len(self.graph.shape(name))))
        found = next((view for view in self._layouts(name) if view.is_dense(axes)), None)
        return found or self._add_copy(name, axes)

    def strided(self, name: str, *, contiguous_rows: bool = False) -> View:
        """The tensor in any layout, or in any whose last axis is contiguous."""
        for view in self._layouts(name):
            if not contiguous_rows or 1 in (view.shape[-1], view.strides[-1]):
                return view
        return self.dense(name)

    def result(self, name: str, order: Sequence[int] | None = None) -> View:
        """A new buffer for a kernel to write the tensor to."""
        self.views[name] = View.dense(self.graph.shape(name), order)
        return self.views[name]

    def add_kernel(
        self, name: str, group: Chain, *arguments: Any, label: str = "", work: int = 0
    ) -> None:
        """Call a kernel with `arguments` and the number of threads. `work` counts multiply-adds."""
        kernels, views = self.kernels, list(views_in(arguments))

        def bind(frame: Frame) -> BoundCall:
            converted = (kernels.to_c(argument, frame.array) for argument in arguments)
            return partial(getattr(kernels.c, name), *converted, kernels.threads)

        # GroupNorm's statistics are not the result of its nodes.
        outputs = [group.output] if self.views.get(group.output) in views else []
        label = label or name.replace("_", " ")
        self.calls.append(KernelCall(label, group.nodes, bind, views, outputs, (), work))

    def add_views(self, node: Node, views: dict[str, View]) -> None:
        self.views.update(views)
        self.calls.append(KernelCall("view", [node], None, [*views.values()], [*views]))

    def add_step(self, step: Step) -> None:
        """A node with no tuned kernel."""
        if views := self._as_views(step):
            self.add_views(step.node, views)
            return
        engine, constants = self.kernels.reference, self._constants(step)
        views = {name: self.views[name] for name in step.inputs if name in self.views}
        outputs, inputs = ([*filter(None, names)] for names in (step.node.outputs, step.inputs))
        types = {name: self.graph.types[name] for name in outputs if name in self.graph.types}
        # A sequence or a subgraph could keep a view of the arena, which later steps overwrite.
        keeps_inputs = bool(step.bodies) or len(types) < len(outputs)

        def bind(frame: Frame) -> BoundCall:
            placed = {name: to_value(engine, frame.array(view)) for name, view in views.items()}

            def detached(value: Any) -> Any:
                shares = isinstance(value, Tensor) and np.may_share_memory(value.data, frame.arena)
                return value.move(np.copy) if shares else value

            def call() -> None:
                own = {n: detached(x) for n, x in placed.items()} if keeps_inputs else placed
                known, values = {"": None, **constants, **own}, frame.values
                operands = [known[name] if name in known else values[name] for name in step.inputs]
                for name, value in step.run(engine, operands, Scope(frame.seed)).items():
                    if name in types and types[name] != (dtype_of(value), value.shape):
                        raise ShapeChanged(step.node)
                    values[name] = detached(value) if placed else value

            return call

        call = KernelCall("reference", [step.node], bind, [*views.values()], outputs, inputs)
        self.calls.append(call)

    def _constants(self, step: Step) -> dict[str, Any]:
        known, engine = self.graph.constants, self.kernels.reference
        return {name: to_value(engine, known[name]) for name in step.inputs if name in known}

    def _layouts(self, name: str) -> list[View]:
        return [*filter(None, [self.views.get(name)]), *self._copies.get(name, ())]

    def _add_copy(self, name: str, order: tuple[int, ...]) -> View:
        copy, source = self.kernels.copy, self.views.get(name)
        target, constant = View.dense(self.graph.shape(name), order), self.graph.constants.get(name)

        def bind(frame: Frame) -> BoundCall:
            into = frame.array(target).transpose(order)
            if source is None and constant is None:
                return lambda: copy(to_array(frame.values[name]).transpose(order), into)
            fixed = frame.array(source) if source else np.require(constant, requirements="A")
            return partial(copy, fixed.transpose(order), into)

        self._copies.setdefault(name, []).append(target)
        label = "copy" if list(order) == sorted(order) else "copy, channels last"
        self.calls.append(KernelCall(label, [], bind, [*views_in([source, target])], (), [name]))
        return target

    def _as_views(self, step: Step) -> dict[str, View] | None:
        if Trait.VIEW not in step.traits or step.inputs[0] not in self.views:
            return None
        x, *others = filter(None, step.inputs)
        fixed = all(name in self.graph.constants for name in others)
        if not fixed or not all(map(self.graph.kernels_accept, step.node.outputs)):
            return None
        return self._trace_views(step, self.views[x]) or self._trace_views(step, self.dense(x))

    def _trace_views(self, step: Step, view: View) -> dict[str, View] | None:
        """Runs the node on memory that is never written, to see whether it gives views."""
        memory, engine = np.zeros(view.buffer.size // 4, np.float32), self.kernels.reference
        known = self._constants(step) | {step.inputs[0]: to_value(engine, view.on(memory, 0))}
        results = step.run(engine, [known.get(name) for name in step.inputs])
        if all(np.may_share_memory(to_array(x), memory) for x in results.values()):
            return {name: view.like(to_array(x), memory) for name, x in results.items()}
        return None
