"""How a plain function becomes an operator.

Its positional parameters are the node's inputs, and its keyword-only ones the node's attributes.
Nodes are checked against their types: a `Tensor` is floating-point, an `Array` is not, and a
`Value` may be either. A first parameter of type `Context` receives one. The function returns a
value, or a tuple with one for each output. Its docstring goes into docs/reference/operators.md.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Engine, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, listed
from ..graph.ir import Graph, Node
from ..graph.values import Absent, Anything, TensorList, dtype_of
from .traits import Trait

Function = TypeVar("Function", bound=Callable[..., Any])
# An operator's traits, or a function that finds them from a node's attributes and inputs.
Traits = Trait | Callable[[Node], Trait]

# The opsets whose rules are known, for each domain.
OPSETS = {"": range(1, 30), "com.microsoft": range(1, 2), "refnx": range(1, 2)}


@dataclass(slots=True)
class Scope:
    """What a node inherits from the nodes around it."""

    seed: int = 0
    # "#y#3" in iteration 3 of the loop whose first output is y.
    path: str = ""
    # Shared by nested loops, so that nesting does not multiply the limit.
    iterations: Iterator[int] = field(default_factory=lambda: count(1))


@dataclass(slots=True)
class Context:
    engine: Engine
    node: Node
    scope: Scope
    # Stands in for Resize's exact coordinates, in a replay of a kernel that rounds them.
    coordinates: Callable[[Any, str], tuple[Array, Array, int]] | None = None
    # From the numbers of query heads and of key heads, the key head that a faulty kernel reads.
    key_heads: Callable[[int, int], Array] | None = None
    # Runs one of the node's subgraphs, as the given iteration if it is a loop's.
    run: Callable[[Graph, Sequence[Anything], int | None], list[Any]] = field(init=False)

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])


@dataclass(frozen=True)
class Operator:
    """One version of an operator. `operator` describes the fields."""

    function: Callable[..., Any]
    traits: Traits = Trait.NONE
    since: int = 1
    widen: bool = True
    attributes_of: Callable[..., Any] | None = None
    lookups: Mapping[int, int] = field(default_factory=dict)
    input_sizes: Callable[[Node, tuple[int, ...]], Mapping[int, int]] | None = None
    unspecified: Callable[[Node, Sequence[Any]], Mapping[int, Array]] | None = None

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        own, shared = (
            inspect.signature(function, eval_str=True).parameters.values()
            for function in (self.function, self.attributes_of or self.function)
        )
        inputs = [p for p in own if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
        return [*inputs, *(p for p in (*own, *shared) if p.kind == p.KEYWORD_ONLY)]

    @cached_property
    def _takes_context(self) -> bool:
        return self._parameters[0].annotation is Context

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters[self._takes_context :] if p.kind != p.KEYWORD_ONLY]

    @cached_property
    def _variadic(self) -> bool:
        return any(p.kind == p.VAR_POSITIONAL for p in self._inputs)

    @cached_property
    def _input_classes(self) -> list[tuple[type, ...]]:
        return [_classes(p.annotation) for p in self._inputs]

    def check(self, node: Node) -> None:
        """Refuse a node whose inputs or attributes do not fit."""
        attributes = {p.name: p for p in self._parameters if p.kind == p.KEYWORD_ONLY}
        if unknown := [name for name in node.attributes if name not in attributes]:
            raise RefnxError(f"unsupported attribute {listed(unknown)}")
        required = (name for name, p in attributes.items() if p.default is p.empty)
        if missing := [name for name in required if name not in node.attributes]:
            raise RefnxError(f"missing attribute {listed(missing)}")
        for name, value in node.attributes.items():
            if not _is_a(value, hint := attributes[name].annotation):
                raise RefnxError(f"attribute {name!r} must be of type {_type_name(hint)}")
        variadic = self._variadic
        if not variadic and any(node.inputs[len(self._inputs) :]):
            raise RefnxError(f"it takes at most {len(self._inputs)} inputs, not {len(node.inputs)}")
        for index in range(max(len(node.inputs) * variadic, len(self._inputs) - variadic)):
            parameter = self._input(index)
            absent = index >= len(node.inputs) or not node.inputs[index]
            if absent and NoneType not in _choices(parameter.annotation):
                raise RefnxError(f"input {index} ({parameter.name}) is missing")

    def __call__(self, context: Context, inputs: Sequence[Anything | None]) -> list[Anything]:
        # One plain loop, since a small node spends much of its time here.
        classes, narrow, all_f32 = self._input_classes, None, True
        if len(inputs) > len(classes) and not self._variadic:
            # `check` has seen that the rest are left out.
            inputs = inputs[: len(classes)]
        for index, value in enumerate(inputs):
            if not isinstance(value, classes[index if index < len(classes) else -1]):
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

    def _wrong_type(self, index: int, value: Anything | None) -> RefnxError:
        found: object = "a sequence" if isinstance(value, TensorList) else "an empty optional"
        if not isinstance(value, TensorList | Absent | None):
            found = dtype_of(value)
        return RefnxError(f"input {index} ({self._input(index).name}) cannot be {found}")


def _choices(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _classes(hint: Any) -> tuple[type, ...]:
    """For isinstance. An array may be a NumPy scalar, and a float an integer."""
    wider: dict[Any, Any] = {Array: (np.ndarray, np.generic), float: (float, int), Any: (object,)}
    return tuple(kind for one in _choices(hint) for kind in wider.get(one, (one,)))


def _is_a(value: Any, hint: Any) -> bool:
    if get_origin(first := _choices(hint)[0]) is list:
        return isinstance(value, list) and all(_is_a(item, *get_args(first)) for item in value)
    return isinstance(value, _classes(hint))


def _type_name(hint: Any) -> str:
    first = float if float in _choices(hint) else _choices(hint)[0]
    return "Array" if first == Array else str(first if get_origin(first) else first.__name__)


def _as_result(x: Any) -> Anything:
    return x if isinstance(x, (Tensor, np.ndarray, TensorList, Absent)) else np.asarray(x)


# For each (domain, name), its versions from the newest to the oldest.
OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def operator(
    name: str, traits: Traits = Trait.NONE, *, domain: str = "", **options: Any
) -> Callable[[Function], Function]:
    """Register a function as an operator.

    Args:
        name: The operator's name in ONNX.
        traits: What bounds, audits, forecasts and the fast path need to know of it.
        domain: Its ONNX domain.
        since: The first opset with these rules. They hold until a later registration.
        widen: f16 and bf16 inputs arrive as f32, and results are rounded to the type of the first
            float input. On by default, unless the operator only moves data.
        attributes_of: A function whose keyword-only parameters arrive as `**shared`.
        lookups: From an input that holds indices to the input that they index.
        input_sizes: From a node and its weight's shape to the sizes of its first input, by axis.
        unspecified: From a node and its inputs to the elements that a kernel may leave as anything,
            as a mask for each output.
    """
    options.setdefault("widen", callable(traits) or Trait.MOVES_DATA not in traits)

    def register(function: Function) -> Function:
        versions = OPERATORS[domain, name]
        versions.append(Operator(function, traits, **options))
        versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(node: Node, opsets: Mapping[str, int]) -> Operator | None:
    opset = opsets.get(node.domain, 0)
    if opset not in OPSETS.get(node.domain, ()):
        return None
    return next((v for v in OPERATORS.get((node.domain, node.op), ()) if v.since <= opset), None)


def traits_of(node: Node, opsets: Mapping[str, int]) -> Trait:
    """None for an operator that refnx does not know."""
    traits = found.traits if (found := find(node, opsets)) else Trait.NONE
    return traits(node) if callable(traits) else traits
