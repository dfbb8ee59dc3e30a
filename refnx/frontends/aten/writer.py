"""Writing a graph by computing with the names of its tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import torch

from softfloat.protocol import Array

from ...errors import RefnxError
from ...graph.ir import Graph, Node, Port, needed_nodes
from ...storage.onnx_tensors import code_of_dtype
from .tensors import NARROW, is_small, numpy_type, torch_type

OPSETS = {"": 29, "refnx": 1}
Scalar = bool | int | float


@dataclass(frozen=True, eq=False)
class Ref:
    """A tensor of the graph. Each operation on it writes one node."""

    writer: Writer
    name: str
    dtype: torch.dtype

    def op(self, op: str, *others: Ref | Scalar | Array | None, **attributes: Any) -> Ref:
        """A number among the other inputs takes this tensor's type."""
        inputs = (self.writer.scalar(x, self.dtype) if isinstance(x, Scalar) else x for x in others)
        return self.writer.node(op, [self, *inputs], [self.dtype], **attributes)[0]

    def copy(self) -> Ref:
        return self.op("Identity")

    def typed(self, dtype: torch.dtype) -> Ref:
        """For a result whose type is not that of its node's first input."""
        return Ref(self.writer, self.name, dtype)

    def test(self, op: str, *others: Ref | Scalar) -> Ref:
        return self.op(op, *others).typed(torch.bool)

    def where(self, yes: Ref, no: Ref | Scalar) -> Ref:
        other = self.writer.scalar(no, yes.dtype) if isinstance(no, Scalar) else no
        return self.op("Where", yes, other).typed(yes.dtype)

    def to(self, dtype: torch.dtype) -> Ref:
        if dtype == self.dtype:
            return self
        if any("_x2" in str(each) for each in (dtype, self.dtype)) or "e8m0" in str(dtype):
            raise RefnxError(f"a conversion of {self.dtype} to {dtype} is not supported")
        if is_small(dtype):
            # PyTorch goes by way of f32, and saturates in one type alone.
            options = {
                "to": code_of_dtype(numpy_type(dtype)),
                "saturate": int(dtype == torch.float8_e4m3fn),
            }
            wide = self.to(torch.float32) if self.dtype == torch.float64 else self
            return wide.op("Cast", **options).typed(dtype)
        return self.op("Cast", to=code_of_dtype(numpy_type(dtype))).typed(dtype)

    def may_round(self, dtype: torch.dtype) -> Ref:
        """For a value that some kernels hold in a narrow type."""
        if dtype not in NARROW or self.dtype in NARROW:
            return self
        return self.op("refnx.MayRound", to=code_of_dtype(numpy_type(dtype)))

    def reshape(self, shape: Iterable[int]) -> Ref:
        return self.op("Reshape", int64s(shape), allowzero=1)

    def expand(self, shape: Iterable[int]) -> Ref:
        return self.op("Expand", sizes) if (sizes := int64s(shape)).size else self

    def __add__(self, other: Ref | Scalar) -> Ref:
        return self.op("Add", other)

    def __sub__(self, other: Ref | Scalar) -> Ref:
        return self.op("Sub", other)

    def __mul__(self, other: Ref | Scalar) -> Ref:
        return self.op("Mul", other)

    def __truediv__(self, other: Ref | Scalar) -> Ref:
        return self.op("Div", other)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, Array] = {}
        self.inputs: list[Port] = []
        # The name that the next nodes get.
        self.origin = ""
        self._numbers = count()

    def input(self, name: str, like: torch.Tensor) -> Ref:
        self.inputs.append(Port(name, numpy_type(like.dtype), tuple(like.shape)))
        return Ref(self, name, like.dtype)

    def constant(self, array: Array) -> Ref:
        self.weights[name := self.new_name()] = array
        return Ref(self, name, torch_type(array.dtype))

    def scalar(self, value: Scalar, dtype: torch.dtype) -> Ref:
        """A number that the type cannot hold is cast by nodes, so that bounds see its rounding."""
        if holds(dtype, value):
            return self.constant(np.array(value).astype(numpy_type(dtype)))
        exact = self.constant(np.array(value, np.float64))
        return (exact.to(torch.float32) if dtype in NARROW else exact).to(dtype)

    def node(
        self,
        op: str,
        inputs: Sequence[Ref | Array | None],
        dtypes: Sequence[torch.dtype],
        **attributes: Any,
    ) -> list[Ref]:
        """`dtypes` are those of its outputs. Attributes that are None or empty are left out."""
        refs = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [Ref(self, self.new_name(), dtype) for dtype in dtypes]
        given = {name: x for name, x in attributes.items() if x is not None and x != []}
        read, made = (tuple(x.name if x else "" for x in side) for side in (refs, outputs))
        domain, _, op = op.rpartition(".")
        self.nodes.append(Node(op, read, made, given, self.origin, domain))
        return outputs

    def inline(self, graph: Graph, inputs: Mapping[str, Ref], outputs: Sequence[str]) -> list[str]:
        """Copies the nodes of another graph that lead to those outputs, and gives a new tensor for
        each output."""
        names = defaultdict(self.new_name, {"": "", **{n: ref.name for n, ref in inputs.items()}})
        copies = [Node("Identity", (name,), (f"copy {i}",)) for i, name in enumerate(outputs)]
        for node in needed_nodes([*graph.nodes, *copies], {copy.outputs[0] for copy in copies}):
            self.weights |= {names[n]: graph.weights[n] for n in node.inputs if n in graph.weights}
            read, made = (tuple(names[n] for n in side) for side in (node.inputs, node.outputs))
            self.nodes.append(replace(node, inputs=read, outputs=made, name=self.origin))
        return [names[copy.outputs[0]] for copy in copies]

    def new_name(self) -> str:
        # No argument or parameter of a user's can have such a name.
        return f"%{next(self._numbers)}"

    def graph(self, outputs: Iterable[str]) -> Graph:
        """With only the nodes and weights that the outputs need."""
        ports = tuple(map(Port, dict.fromkeys(outputs)))
        nodes = needed_nodes(self.nodes, needed := {port.name for port in ports})
        weights = {name: array for name, array in self.weights.items() if name in needed}
        return Graph(tuple(self.inputs), ports, tuple(nodes), weights)


def holds(dtype: torch.dtype, value: Scalar) -> bool:
    """Whether the number needs no rounding. Integer types wrap it, as PyTorch's do."""
    if not dtype.is_floating_point or value != value:
        return True
    with np.errstate(all="ignore"):
        return float(np.array(float(value)).astype(numpy_type(dtype))) == float(value)


def int64s(values: Iterable[int]) -> Array:
    return np.array(list(values), np.int64)
