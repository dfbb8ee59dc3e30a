"""How a plain function becomes an operator.

Its positional parameters are the node's inputs, and its keyword-only ones the node's attributes.
An input annotated `Tensor` must be floating-point, one annotated `Array` must not be, and a `Value`
may be either. A first parameter annotated `Context` receives one. It returns a value, or a tuple
with one for each output.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Engine, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, listed
from ..model.graph import Node
from ..values import Value, dtype_of

Function = TypeVar("Function", bound=Callable[..., Any])

# The opsets whose rules are known, for each domain.
OPSETS = {"": range(7, 30)}


@dataclass(frozen=True)
class Context:
    engine: Engine
    node: Node


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    widen: bool

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def _takes_context(self) -> bool:
        return bool(self._parameters[0].annotation == "Context")

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters[self._takes_context :] if p.kind != p.KEYWORD_ONLY]

    def check(self, node: Node) -> None:
        """Refuse a node whose inputs or attributes do not fit."""
        attributes = {p.name: p for p in self._parameters if p.kind == p.KEYWORD_ONLY}
        if unknown := [name for name in node.attributes if name not in attributes]:
            raise RefnxError(f"unsupported attribute {listed(unknown)}")
        required = (name for name, p in attributes.items() if p.default is p.empty)
        if missing := [name for name in required if name not in node.attributes]:
            raise RefnxError(f"missing attribute {listed(missing)}")
        variadic = any(p.kind == p.VAR_POSITIONAL for p in self._inputs)
        if not variadic and len(node.inputs) > len(self._inputs):
            raise RefnxError(f"it takes at most {len(self._inputs)} inputs, not {len(node.inputs)}")
        for index in range(max(len(node.inputs), len(self._inputs) - variadic)):
            parameter = self._input(index)
            absent = index >= len(node.inputs) or not node.inputs[index]
            if absent and "None" not in parameter.annotation:
                raise RefnxError(f"input {index} ({parameter.name}) is missing")

    def __call__(self, context: Context, inputs: Sequence[Value | None]) -> list[Value]:
        narrow = None
        for index, value in enumerate(inputs):
            if value is not None:
                self._check_type(index, value)
        if self.widen:
            first = next((x.format for x in inputs if isinstance(x, Tensor)), F32)
            narrow = first if first.precision < F32.precision else None
            inputs = [widened(x) if isinstance(x, Tensor) else x for x in inputs]
        leading = [context] if self._takes_context else []
        returned = self.function(*leading, *inputs, **context.node.attributes)
        results = returned if isinstance(returned, tuple) else (returned,)
        return [
            (x.to(narrow) if narrow else x) if isinstance(x, Tensor) else np.asarray(x)
            for x in results[: len(context.node.outputs)]
        ]

    def _input(self, index: int) -> inspect.Parameter:
        return self._inputs[min(index, len(self._inputs) - 1)]

    def _check_type(self, index: int, value: Value) -> None:
        parameter = self._input(index)
        if parameter.annotation.startswith("Array" if isinstance(value, Tensor) else "Tensor"):
            raise RefnxError(f"input {index} ({parameter.name}) cannot be {dtype_of(value)}")


# For each (domain, name), its versions from the newest to the oldest.
OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def operator(
    name: str, *, since: int = 1, widen: bool = True, domain: str = ""
) -> Callable[[Function], Function]:
    """Register the rules of an operator from opset `since` until a later registration.

    With `widen`, f16 and bf16 inputs arrive as f32, and results are rounded to the type of the
    first floating-point input. Operators that move data or round by themselves turn it off.
    """

    def register(function: Function) -> Function:
        versions = OPERATORS[domain, name]
        versions.append(Operator(function, since, widen))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(node: Node, opsets: dict[str, int]) -> Operator | None:
    opset = opsets.get(node.domain, 0)
    if opset not in OPSETS.get(node.domain, ()):
        return None
    return next((v for v in OPERATORS.get((node.domain, node.op), ()) if v.since <= opset), None)
