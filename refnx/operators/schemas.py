"""Checks from the installed onnx's schemas. They only ever refuse a node, and decide no result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx

from softfloat.protocol import Tensor
from softfloat.views import broadcast_shape

from ..errors import RefnxError, listed
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import TENSORS, dtype_of


@dataclass(frozen=True)
class Rules:
    # Pairs of inputs that must have one type.
    same_type: Sequence[tuple[int, int]] = ()
    # Whether the result has the shape that all the inputs broadcast to.
    broadcasts: bool = False
    attributes: frozenset[str] | None = None

    def check(self, inputs: Sequence[Any]) -> None:
        for i, j in self.same_type:
            a, b = inputs[i], inputs[j]
            if isinstance(a, Tensor) and isinstance(b, Tensor) and a.format is b.format:
                continue
            if isinstance(a, TENSORS) and isinstance(b, TENSORS) and dtype_of(a) != dtype_of(b):
                raise RefnxError(f"its inputs' types differ: {dtype_of(a)} and {dtype_of(b)}")
        if self.broadcasts and not (len(inputs) == 2 and _same_shape_or_scalar(*inputs)):
            shapes = [x.shape for x in inputs if isinstance(x, TENSORS) and x.size != 1]
            if len(set(shapes)) > 1:
                require_size(broadcast_shape(*shapes))


def _same_shape_or_scalar(a: Any, b: Any) -> bool:
    """A quick test for the usual case, where the result has the shape of an operand."""
    return isinstance(a, TENSORS) and isinstance(b, TENSORS) and (a.shape == b.shape or b.size == 1)


def rules_for(node: Node, opset: int, elementwise: bool) -> Rules:
    count = len(node.inputs)
    rules = _rules(node.domain, node.op, opset, count, elementwise and count > 1)
    if rules.attributes is not None and (unknown := node.attributes.keys() - rules.attributes):
        raise RefnxError(f"opset {opset} has no attribute {listed(sorted(unknown))}")
    return rules


@cache
def _rules(domain: str, op: str, opset: int, count: int, broadcasts: bool) -> Rules:
    try:
        schema = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return Rules((), broadcasts)
    first_of: dict[str, int] = {}
    pairs = []
    # An older onnx does not know the inputs that a newer opset adds.
    variadic = any(x.option == x.option.Variadic for x in schema.inputs)
    for index in range(count if variadic else min(count, len(schema.inputs))):
        parameter = schema.inputs[min(index, len(schema.inputs) - 1)]
        first = first_of.setdefault(parameter.type_str, index)
        if first != index and parameter.is_homogeneous and "(" not in parameter.type_str:
            pairs.append((first, index))
    # An older onnx does not know the attributes of a newer opset.
    attributes = frozenset(schema.attributes) if opset <= onnx.defs.onnx_opset_version() else None
    return Rules(pairs, broadcasts, attributes)
