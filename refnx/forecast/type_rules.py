"""What a node does with f32 values, and whether ONNX lets it do that in a narrow type."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from softfloat.formats import Format

from ..execution.executor import Step
from ..operators.traits import Trait

FLOAT32 = np.dtype(np.float32)
# An attribute sets the type of their result.
TYPED_BY_ATTRIBUTE = Trait.CAST | Trait.FILL
# Nothing else in them depends on the type of their input.
TYPE_AGNOSTIC = Trait.CAST | Trait.READS_SHAPE

Dtypes = Mapping[str, np.dtype[Any]]


def only_moves(step: Step, dtypes: Dtypes) -> bool:
    if Trait.CAST in step.traits:
        return bool(dtypes[step.inputs[0]] == dtypes[step.node.outputs[0]])
    return Trait.MOVES_DATA in step.traits


def narrow_inputs(step: Step, dtypes: Dtypes, opset: int, format: Format) -> list[int] | None:
    """The inputs that change type when the node is narrowed, or None if it cannot be.

    The f32 outputs of a narrowed node all change. Inputs such as Resize's scales do not.
    """
    node = step.node
    sets_type = Trait.BITCAST in step.traits or {"dtype", "output_dtype"} & node.attributes.keys()
    holds_containers = any(name not in dtypes for name in (*node.inputs, *node.outputs) if name)
    if step.bodies or Trait.RANDOM in step.traits or sets_type or holds_containers:
        return None
    read, made = (
        [index for index, name in enumerate(names) if name and dtypes[name] == FLOAT32]
        for names in (node.inputs, node.outputs)
    )
    try:
        schema = onnx.defs.get_schema(node.op, opset, node.domain)
    except onnx.defs.SchemaError:
        return read or None
    allowed = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if f"tensor({format.name})" in constraint.allowed_type_strs
    }

    def types(parameters: Sequence[Any], indices: Sequence[int]) -> set[str]:
        return {parameters[min(index, len(parameters) - 1)].type_str for index in indices}

    read = [index for index in read if types(schema.inputs, [index]) <= allowed]
    settled = allowed if step.traits & TYPED_BY_ATTRIBUTE else types(schema.inputs, read)
    return read if (read or made) and types(schema.outputs, made) <= settled else None
