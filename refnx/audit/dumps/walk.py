"""A run of the reference in which each node reads the dump's tensors where it has them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from softfloat.protocol import Array, Engine

from ...errors import OutOfMemory, RefnxError, about
from ...execution.executor import Executed, Inputs, Step, Values
from ...execution.plan import Plan
from ...graph.values import TENSORS, dtype_of, to_array, to_value
from ...operators.registry import Scope
from .dump import Dump
from .layouts import Form, Shape


class Walk:
    """A tensor of a wrong shape is passed on as it is, since the runtime's next nodes read that."""

    def __init__(self, plan: Plan, feeds: Mapping[str, Array], dump: Dump, engine: Engine) -> None:
        self.plan, self.feeds, self.dump, self.engine = plan, feeds, dump, engine
        # Of each tensor so far, as its node gives it.
        self.forms: dict[str, Form] = {}
        # The dump's tensors that have another shape, with that shape.
        self.misshapen: dict[str, Shape] = {}
        # The steps that cannot have run on what the dump shows, since a shape before them is wrong.
        self.cut_off: set[Step] = set()
        # A run of the reference alone, which advances only when a shape is wrong.
        self._alone = plan.execute(engine, feeds)
        self._alone_at: Executed | None = None

    def __iter__(self) -> Iterator[Executed]:
        return self.plan.execute(
            self.engine, self.feeds, replace=self._from_dump, compute=self._compute
        )

    def shapes_hold(self, steps: Iterable[Step]) -> bool:
        """Whether the reference gives these steps' results in the shapes that the dump has."""
        return not any(
            step in self.cut_off or any(name in self.misshapen for name in step.node.outputs)
            for step in steps
        )

    def _compute(self, step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
        try:
            with about(f"on the tensors of {self.dump.tensors.path}"):
                return step.run(engine, inputs, scope)
        except RefnxError as error:
            if not self.misshapen or isinstance(error, OutOfMemory):
                raise
        self.cut_off.add(step)
        return self._without_dump(step)

    def _from_dump(self, name: str, value: Any, _: Inputs) -> Any:
        if name not in self.plan.producers or not isinstance(value, TENSORS):
            return value
        self.forms[name] = Form(dtype_of(value), value.shape)
        if name not in self.dump.tensors:
            return value
        if (tensor := self.dump.take(name, to_array(value))) is None:
            return value
        if tensor.shape != value.shape:
            step = self.plan.producers[name]
            if self.misshapen and tensor.shape == self._without_dump(step)[name].shape:
                self.cut_off.add(step)
            else:
                self.misshapen[name] = tensor.shape
        return to_value(self.engine, tensor)

    def _without_dump(self, step: Step) -> Values:
        while self._alone_at is None or self._alone_at.step is not step:
            self._alone_at = next(self._alone)
        return self._alone_at.outputs
