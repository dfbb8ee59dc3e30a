"""How the inputs of a user's own graph are drawn."""

from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from onnx.shape_inference import infer_shapes

from softfloat.protocol import Array

from ..engines import make_engine
from ..errors import RefnxError, listed
from ..execution.plan import Plan
from ..frontends.layers import Workload
from ..frontends.onnx_writer import to_message
from ..graph.ir import Model, Port
from ..graph.values import FORMAT_OF
from ..inputs.samples import single_sample
from ..operators.traits import Trait
from ..storage.onnx_tensors import dtype_of_code
from .examples import FACTORS_PER_RESULT, MAX_COST, MAX_ELEMENTS, Call, Example
from .limits import SizePicker, Sizes
from .values import ValueSource

_INTEGER_NAMES = ("int", "uint", "bool")


class Use(Enum):
    """What a graph does with an integer input."""

    # Any value will do: it is moved, converted or multiplied into a wider sum.
    NUMBER = auto()
    # It meets arithmetic in its own type, which large values overflow.
    ARITHMETIC = auto()
    # An index, a size, an axis, a divisor or anything else that only some values fit.
    RESTRICTED = auto()


class GraphExamples:
    """The kernel takes the graph's inputs in order. The first float one is its data."""

    def __init__(self, model: Model) -> None:
        self._model, self._ports = model, model.graph.required_inputs()
        self._floats = [port for port in self._ports if port.dtype in FORMAT_OF]
        self.dtype = self._floats[0].dtype if self._floats else None
        names = (n for port in self._ports for n in _sizes(port) if isinstance(n, str))
        self.dimensions = list(dict.fromkeys(names))

    @property
    def wraps(self) -> bool:
        return Use.ARITHMETIC in self._uses.values()

    def problem(self, *arrays: Any) -> Workload:
        names = [port.name for port in self._ports]
        if len(arrays) != len(names):
            raise RefnxError(f"it takes {listed(names)}, in that order")
        return Workload(self._model, dict(zip(names, arrays, strict=True)))

    def example(self, pick: SizePicker, kind: str) -> Example:
        sizes: Sizes = {}
        for name in self.dimensions:
            shapes = (_shape(port, sizes) for port in self._ports if name in _sizes(port))
            sizes[name] = pick.size(name, MAX_ELEMENTS / 2 / max(1, *map(prod, shapes)))
        return Example(
            lambda: self._cost(sizes),
            lambda values: Call(tuple(self._feeds(sizes, values).values())),
        )

    def _feeds(self, sizes: Sizes, values: ValueSource) -> dict[str, Array]:
        given = {}
        for port in self._ports:
            shape, use = _shape(port, sizes), self._uses.get(port.name)
            assert port.dtype is not None
            if port in self._floats:
                parameter = values.weight if len(shape) > 1 else values.bias
                role = values.data if port is self._floats[0] else parameter
                given[port.name] = role(*shape).astype(port.dtype)
            elif use and "mask" in port.name.lower():
                if shape and all(shape):
                    kept = values.kept(prod(shape[-2:-1]), shape[-1]).reshape(shape[-2:])
                    given[port.name] = np.broadcast_to(kept, shape).astype(port.dtype)
            elif use in (Use.NUMBER, Use.ARITHMETIC):
                small = use is Use.ARITHMETIC and values.kind != "wrapping"
                given[port.name] = values.integers(port.dtype, *shape, small=small)
        feeds = single_sample(self._model, given, values.seed(), sizes).feeds
        return {port.name: feeds[port.name] for port in self._ports}

    def _cost(self, sizes: Sizes) -> float:
        """Raises RefnxError if the graph does not take these sizes."""
        cost = sum(prod(_shape(port, sizes)) for port in self._ports) / FACTORS_PER_RESULT
        if cost <= MAX_COST:
            feeds = self._feeds(sizes, ValueSource("normal", 0, np.dtype(np.float32)))
            for executed in self._plan.execute(make_engine("native", "exact", 1), feeds):
                cost += sum(getattr(x, "size", 0) for x in executed.outputs.values())
                if cost > MAX_COST:
                    break
        return cost

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self._model.graph, self._model.opsets)

    @cached_property
    def _types(self) -> dict[str, np.dtype[Any]]:
        graph = infer_shapes(to_message(self._model)).graph
        codes = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}
        return {name: dtype_of_code(code) for name, code in codes.items() if code}

    @cached_property
    def _uses(self) -> dict[str, Use]:
        integers = (port for port in self._ports if str(port.dtype).startswith(_INTEGER_NAMES))
        return {port.name: self._use_of(port) for port in integers}

    def _use_of(self, port: Port) -> Use:
        """Follows the input through the graph for as long as it stays an integer."""
        assert port.dtype is not None
        # Each integer tensor that depends on it, and whether that has a wider type.
        widened, use = {port.name: False}, Use.NUMBER
        for step in self._plan.steps:
            casts = step.traits & (Trait.CAST | Trait.CAST_LIKE)
            inputs = step.inputs[:1] if casts else step.inputs
            read = [index for index, name in enumerate(inputs) if name in widened]
            if not read or Trait.READS_SHAPE in step.traits or _takes_numbers(step.traits):
                continue
            target = self._types.get(step.node.outputs[0]) if casts else None
            if target is None and not all(_passes_on(step.traits, index) for index in read):
                return Use.RESTRICTED
            wide = all(widened[step.inputs[index]] for index in read)
            if target is not None:
                if not target.name.startswith(_INTEGER_NAMES):
                    continue
                wide |= target.itemsize > 2 * port.dtype.itemsize
            elif Trait.MOVES_DATA not in step.traits and not wide and port.dtype.kind != "b":
                use = Use.ARITHMETIC
            widened |= dict.fromkeys(step.node.outputs[:1], wide)
        return use


def _takes_numbers(traits: Trait) -> bool:
    """Attention and recurrent layers hold products too, but their integers are lengths."""
    numeric = Trait.QUANTISATION | Trait.PRODUCT
    return bool(traits & numeric) and not traits & (Trait.SCALES | Trait.RECURRENT)


def _passes_on(traits: Trait, index: int) -> bool:
    """Whether the input at `index` only supplies values to the result."""
    if Trait.ELEMENTWISE in traits:
        return not index or not traits & (Trait.DIVIDES | Trait.POLE_AT_ZERO)
    joins = Trait.MOVES_DATA | Trait.PROPAGATES_NAN
    return bool(traits & (Trait.MOVES_DATA | Trait.REDUCTION)) if not index else traits == joins


def _sizes(port: Port) -> list[int | str]:
    if port.shape is None or port.dtype is None:
        raise RefnxError(f"input {port.name!r} needs a type and a shape in the graph")
    return [f"{port.name}:{axis}" if n is None else n for axis, n in enumerate(port.shape)]


def _shape(port: Port, sizes: Sizes) -> list[int]:
    return [sizes.get(n, 1) if isinstance(n, str) else n for n in _sizes(port)]
