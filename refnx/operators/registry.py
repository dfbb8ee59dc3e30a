"""How a plain function becomes an operator.

Its positional parameters are the node's inputs, and its keyword-only ones the node's attributes.
An input annotated `Tensor` must be floating-point, one annotated `Array` must not be, and a `Value`
may be either. Only `TensorList` and `Anything` admit what is not a tensor. A first parameter
annotated `Context` receives one. It returns a value, or a tuple with one for each output. Its
docstring is its recipe in docs/reference/operators.md.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Engine, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, listed
from ..graph.containers import Absent, Anything, TensorList
from ..graph.ir import Graph, Node
from ..graph.values import dtype_of

Function = TypeVar("Function", bound=Callable[..., Any])

# The opsets whose rules are known, for each domain.
OPSETS = {"": range(7, 30), "com.microsoft": range(1, 2)}


# What an input or an attribute may be, by the first word of its annotation.
_INPUT_TYPES: dict[str, Any] = {
    "Tensor": Tensor,
    "Array": (np.ndarray, np.generic),
    "Value": (Tensor, np.ndarray, np.generic),
    "TensorList": TensorList,
    "Anything": object,
}
_ATTRIBUTE_TYPES: dict[str, Any] = {
    "int": int,
    "float": int | float,
    "Number": int | float,
    "str": str,
    "Array": np.ndarray,
    "Graph": Graph,
}


@dataclass(slots=True)
class Scope:
    """What a node inherits from the nodes around it."""

    seed: int = 0
    # "#y#3" in iteration 3 of the loop whose first output is y.
    path: str = ""
    # Shared by nested loops, so that nesting does not multiply the limit.
    iterations: Iterator[int] = field(default_factory=lambda: count(1))


def _no_subgraphs(graph: Graph, inputs: Sequence[Anything], iteration: int | None) -> list[Any]:
    raise RefnxError("a subgraph runs only as part of a plan")


@dataclass(slots=True)
class Context:
    engine: Engine
    node: Node
    scope: Scope = field(default_factory=Scope)
    # Runs one of the node's subgraphs, as the given iteration if it is a loop's.
    run: Callable[[Graph, Sequence[Anything], int | None], list[Any]] = _no_subgraphs

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    widen: bool
    random: bool = False
    attributes_of: Callable[..., Any] | None = None

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        own = inspect.signature(self.function).parameters.values()
        shared = inspect.signature(self.attributes_of or self.function).parameters.values()
        inputs = [p for p in own if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
        return [*inputs, *(p for p in (*own, *shared) if p.kind == p.KEYWORD_ONLY)]

    @cached_property
    def _takes_context(self) -> bool:
        return bool(self._parameters[0].annotation == "Context")

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters[self._takes_context :] if p.kind != p.KEYWORD_ONLY]

    @cached_property
    def _kinds(self) -> list[Any]:
        return [
            _INPUT_TYPES.get(p.annotation.split()[0], _INPUT_TYPES["Value"]) for p in self._inputs
        ]

    def check(self, node: Node) -> None:
        """Refuse a node whose inputs or attributes do not fit."""
        attributes = {p.name: p for p in self._parameters if p.kind == p.KEYWORD_ONLY}
        if unknown := [name for name in node.attributes if name not in attributes]:
            raise RefnxError(f"unsupported attribute {listed(unknown)}")
        required = (name for name, p in attributes.items() if p.default is p.empty)
        if missing := [name for name in required if name not in node.attributes]:
            raise RefnxError(f"missing attribute {listed(missing)}")
        for name, value in node.attributes.items():
            if not _is_a(value, kind := attributes[name].annotation.split()[0]):
                raise RefnxError(f"attribute {name!r} must be of type {kind}")
        variadic = any(p.kind == p.VAR_POSITIONAL for p in self._inputs)
        if not variadic and len(node.inputs) > len(self._inputs):
            raise RefnxError(f"it takes at most {len(self._inputs)} inputs, not {len(node.inputs)}")
        for index in range(max(len(node.inputs), len(self._inputs) - variadic)):
            parameter = self._input(index)
            absent = index >= len(node.inputs) or not node.inputs[index]
            if absent and "None" not in parameter.annotation:
                raise RefnxError(f"input {index} ({parameter.name}) is missing")

    def __call__(self, context: Context, inputs: Sequence[Anything | None]) -> list[Anything]:
        # One plain loop, since a small node spends much of its time here.
        kinds, narrow, all_f32 = self._kinds, None, True
        for index, value in enumerate(inputs):
            if value is not None and not isinstance(
                value, kinds[index if index < len(kinds) else -1]
            ):
                raise self._wrong_type(index, value)
            if isinstance(value, Tensor) and value.format is not F32:
                all_f32 = False
        if self.widen and not all_f32:
            first = next((x.format for x in inputs if isinstance(x, Tensor)), F32)
            narrow = first if first.precision < F32.precision else None
            inputs = [widened(x) if isinstance(x, Tensor) else x for x in inputs]
        leading = [context] if self._takes_context else []
        returned = self.function(*leading, *inputs, **context.node.attributes)
        if isinstance(returned, Tensor) and not narrow:
            return [returned]
        results = returned if isinstance(returned, tuple) else (returned,)
        return [
            x.to(narrow) if narrow and isinstance(x, Tensor) else _as_result(x)
            for x in results[: len(context.node.outputs)]
        ]

    def _input(self, index: int) -> inspect.Parameter:
        return self._inputs[min(index, len(self._inputs) - 1)]

    def _wrong_type(self, index: int, value: Anything) -> RefnxError:
        found: object = "a sequence" if isinstance(value, TensorList) else "an empty optional"
        if not isinstance(value, TensorList | Absent):
            found = dtype_of(value)
        return RefnxError(f"input {index} ({self._input(index).name}) cannot be {found}")


def _is_a(value: Any, kind: str) -> bool:
    if kind.startswith("list["):
        return isinstance(value, list) and all(_is_a(item, kind[5:-1]) for item in value)
    return isinstance(value, _ATTRIBUTE_TYPES.get(kind, object))


def _as_result(x: Any) -> Anything:
    return x if isinstance(x, (Tensor, TensorList, Absent)) else np.asarray(x)


# For each (domain, name), its versions from the newest to the oldest.
OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def operator(
    name: str,
    *,
    since: int = 1,
    widen: bool = True,
    domain: str = "",
    random: bool = False,
    attributes_of: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Register the rules of an operator from opset `since` until a later registration.

    With `widen`, f16 and bf16 inputs arrive as f32, and results are rounded to the type of the
    first floating-point input. Operators that move data or round by themselves turn it off.
    `random` marks those whose result may depend on the seed. A function with `**shared` also
    takes the keyword-only parameters of `attributes_of`.
    """

    def register(function: Function) -> Function:
        versions = OPERATORS[domain, name]
        versions.append(Operator(function, since, widen, random, attributes_of))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(node: Node, opsets: dict[str, int]) -> Operator | None:
    opset = opsets.get(node.domain, 0)
    if opset not in OPSETS.get(node.domain, ()):
        return None
    return next((v for v in OPERATORS.get((node.domain, node.op), ()) if v.since <= opset), None)
