"""Small models to forecast, and what every repair must satisfy."""

import json

import numpy as np
import onnx
from onnx import helper

import refnx
from tests.support.models import model_of


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def typed_model(nodes, feeds, outputs=("y",), *, opset=17, **weights):
    """With the outputs' types and shapes declared, which the checker wants."""
    arrays = {n: np.float32(x) if isinstance(x, float) else x for n, x in weights.items()}
    model = model_of(nodes, feeds, outputs, opset=opset, weights=arrays)
    for port, y in zip(model.graph.output, refnx.Interpreter(model).run(None, feeds), strict=True):
        code = helper.np_dtype_to_tensor_dtype(y.dtype)
        port.type.CopyFrom(helper.make_tensor_type_proto(code, [None] * y.ndim))
    return model


def data_of(forecast):
    return json.loads(forecast.report.json())


def findings(forecast):
    return {node.name: (node.verdict, node.cause) for node in forecast.report.findings}


def error_of(path, original, feeds):
    pairs = zip(*(refnx.Interpreter(m).run(None, feeds) for m in (original, path)), strict=True)
    return max(np.linalg.norm(np.float64(a) - b) / np.linalg.norm(np.float64(a)) for a, b in pairs)


def assert_well_formed(path, original):
    """It passes the checker, so is sorted. Ports and names stay, and no Cast is idle."""
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    for ours, theirs in [
        (graph.input, original.graph.input),
        (graph.output, original.graph.output),
    ]:
        assert types_of(ours) == types_of(theirs)
    made = {name for node in graph.node for name in node.output}
    names = made | {weight.name for weight in graph.initializer}
    assert {name for node in original.graph.node for name in node.output} <= names
    types = types_of([*graph.input, *graph.value_info, *graph.output])
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast"}
    own = {node.name for node in original.graph.node}
    added = [(cast.input[0], types[name]) for name, cast in casts.items() if cast.name not in own]
    assert len(set(added)) == len(added)
    for name, cast in casts.items():
        source = cast.input[0]
        assert types[source] != types[name], name
        if cast.name not in own and source in casts and casts[source].name not in own:
            # Only an output that has been rounded goes there and back.
            assert name in types_of(graph.output), name


def types_of(ports):
    return {port.name: port.type.tensor_type.elem_type for port in ports}
