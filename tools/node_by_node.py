"""Real models converted to one type, and run a node at a time without refnx's engines."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from refnx.frontends.onnx_writer import to_message
from refnx.frontends.sources import load_model
from refnx.graph.ir import Graph, Model, Node, Port
from refnx.inputs.samples import single_sample
from refnx.storage.onnx_tensors import code_of_dtype
from softfloat.protocol import Array

from .pretrained import model_path

TYPES: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
}
MODELS = ("minilm", "resnet50", "vit-tiny", "resblock")
# Operators that compute nothing. A converted model's Casts lead from its type to the same.
MOVES = frozenset(
    {"Cast", "Concat", "Constant", "Flatten", "Gather", "Reshape", "Shape", "Slice", "Split"}
    | {"Transpose", "Unsqueeze"}
)

_FLOAT_CODES = [code_of_dtype(dtype) for dtype in TYPES.values()]
# ResNet-50 takes any size. This one has a twelfth of the work of 224 × 224.
_IMAGE = (1, 3, 64, 64)


class ModelRun(NamedTuple):
    """To audit it, call `refnx.run_audit(model, inputs=feeds, outputs=tensors)`."""

    model: Model
    feeds: dict[str, Array]
    tensors: dict[str, Array]


def cast_floats(x: Array, dtype: np.dtype[Any]) -> Array:
    """Floats are rounded to nearest, and anything else is kept."""
    return x.astype(dtype, copy=False) if x.dtype in TYPES.values() else x


def load(name: str, type_name: str) -> tuple[Model, dict[str, Array]]:
    """One of MODELS in one of TYPES, and seeded inputs for it."""
    model = load_model(model_path(name) if name in ("minilm", "resnet50") else name)
    if name == "resnet50":
        image = replace(model.graph.inputs[0], shape=_IMAGE)
        model = replace(model, graph=replace(model.graph, inputs=(image,)))
    feeds = single_sample(model, None, 0, {"sequence_length": 32} if name == "minilm" else {}).feeds
    return converted(model, feeds, type_name)


def converted(
    model: Model, feeds: dict[str, Array], type_name: str
) -> tuple[Model, dict[str, Array]]:
    """Every float gets the type. Constants beyond its range, such as masks, are clamped."""
    dtype, graph = TYPES[type_name], model.graph
    largest = np.float32(ml_dtypes.finfo(dtype).max)

    def constant(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or x.dtype not in TYPES.values():
            return x
        return np.asarray(x.astype(np.float32).clip(-largest, largest)).astype(dtype)

    def node(old: Node) -> Node:
        attributes = {key: constant(value) for key, value in old.attributes.items()}
        return _casting_to(replace(old, attributes=attributes), dtype)

    def port(old: Port) -> Port:
        return replace(old, dtype=dtype) if old.dtype in TYPES.values() else old

    def sha256() -> str:
        return hashlib.sha256(f"{original_sha256()} {type_name}".encode()).hexdigest()

    original_sha256 = model.sha256
    graph = Graph(
        tuple(map(port, graph.inputs)),
        tuple(map(port, graph.outputs)),
        tuple(map(node, graph.nodes)),
        {name: constant(x) for name, x in graph.weights.items()},
    )
    feeds = {name: cast_floats(x, dtype) for name, x in feeds.items()}
    return replace(model, graph=graph, source=None, sha256=sha256), feeds


def _casting_to(node: Node, dtype: np.dtype[Any]) -> Node:
    if node.op == "Cast" and node.attributes["to"] in _FLOAT_CODES:
        return replace(node, attributes={"to": code_of_dtype(dtype)})
    return node


def run_nodes(
    model: Model, feeds: dict[str, Array], compute: Callable[[int, list[Any]], list[Array]]
) -> ModelRun:
    """`compute` gets a node's index and its inputs, with None for one that is left out."""
    given, made = model.graph.weights | feeds, dict[str, Array]()
    for index, node in enumerate(model.graph.nodes):
        inputs = [made.get(name, given.get(name)) for name in node.inputs]
        made.update(zip(filter(None, node.outputs), compute(index, inputs), strict=True))
    return ModelRun(model, feeds, made)


def in_f32(model: Model) -> Callable[[int, list[Any]], list[Array]]:
    """A `compute` for `run_nodes`: ONNX Runtime on inputs widened to f32, with no rounding."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False

    @cache
    def session(node: Node, inputs: tuple[Port, ...]) -> Any:
        outputs = tuple(Port(name) for name in node.outputs if name)
        graph = Graph(inputs, outputs, (_casting_to(node, TYPES["f32"]),), {})
        message = to_message(replace(model, graph=graph))
        return onnxruntime.InferenceSession(message.SerializeToString(), options)

    def compute(index: int, inputs: list[Any]) -> list[Array]:
        node = model.graph.nodes[index]
        if node.op == "Constant":
            return [node.attributes["value"]]
        pairs = zip(node.inputs, inputs, strict=True)
        wide = {name: cast_floats(x, TYPES["f32"]) for name, x in pairs if name}
        ports = tuple(Port(name, x.dtype) for name, x in wide.items())
        return list(session(node, ports).run(None, wide))

    return compute
