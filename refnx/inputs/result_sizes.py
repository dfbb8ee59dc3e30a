"""The limit on a tensor's size, for a run by another runtime, which has none of its own."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import checker, shape_inference

from softfloat.protocol import Array

from ..errors import about
from ..frontends.onnx_writer import to_message
from ..graph.ir import Model, Port
from ..graph.limits import ELEMENTS, element_count

# The most elements of a tensor whose values may decide a shape.
_MAY_DECIDE = 128


def require_result_sizes(model: Model, feeds: Mapping[str, Array]) -> None:
    """Refuse a node whose result would be too large, as far as ONNX's shape inference can tell."""
    given = {**model.graph.weights, **feeds}
    sizes = {name: element_count(x.shape) for name, x in given.items()}
    sizes |= _inferred_sizes(model, given)
    for node in model.graph.nodes:
        size = max((sizes.get(name, 0) for name in node.outputs), default=0)
        # As in the executor, a result that is no larger than an input passes.
        if size > max((sizes.get(name, 0) for name in node.inputs), default=0):
            with about(model), about(node):
                ELEMENTS.require(size)


def _inferred_sizes(model: Model, given: Mapping[str, Array]) -> dict[str, int]:
    """An axis of unknown length counts as 1."""
    small = {name: x for name, x in given.items() if x.size <= _MAY_DECIDE}
    inputs = tuple(Port(name, x.dtype, x.shape) for name, x in given.items() if name not in small)
    graph = replace(model.graph, inputs=inputs, outputs=(), weights=small)
    message = to_message(replace(model, graph=graph))
    try:
        inferred = shape_inference.infer_shapes(message, data_prop=True).graph.value_info
    except (shape_inference.InferenceError, checker.ValidationError):
        # The runtime will say what is wrong with the model.
        return {}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in inferred}
    return {name: element_count(axis.dim_value for axis in dims) for name, dims in shapes.items()}
