"""The models to time, with seeded inputs, in the forms that refnx and its peers read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from refnx.frontends.builtin import BUILT_INS
from refnx.frontends.graph_builder import Builder
from refnx.frontends.onnx_writer import to_message
from refnx.frontends.sources import load_model
from refnx.graph.ir import Model
from refnx.inputs.samples import single_sample
from softfloat.protocol import Array

from ..pretrained import FOLDER, model_path


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    feeds: dict[str, Array]
    peer_file: Path


def load_case(name: str, batch: int = 1) -> Case:
    path = FOLDER / f"{name}.onnx" if name in BUILT_INS else model_path(name)
    model = load_model(name if name in BUILT_INS else path)
    feeds = {
        n: np.concatenate([x] * batch) for n, x in single_sample(model, None, 0, {}).feeds.items()
    }
    if name in BUILT_INS:
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(to_message(as_pytorch_exports(model, feeds)), path)
    return Case(name, model, feeds, path)


def as_pytorch_exports(model: Model, feeds: dict[str, Array]) -> Model:
    """GroupNorm and SiLU spelled out, and BatchNorm whole: the forms that peers are tuned for."""
    builder, graph = Builder(), model.graph
    builder.weights.update(graph.weights)
    for node in graph.nodes:
        x, name = node.inputs[0], node.outputs[0]
        if node.op == "Swish":
            builder.node("Mul", name, x, builder.node("Sigmoid", f"{name}.gate", x))
        elif node.op == "Add" and x == f"{name}.scaled":
            product = builder.nodes.pop()
            scale, offset = (builder.weights.pop(n.inputs[1]).ravel() for n in (product, node))
            terms = {"scale": scale, "offset": offset, "mean": 0 * scale, "variance": 0 * scale + 1}
            names = (builder.weight(f"{name}.{role}", value) for role, value in terms.items())
            builder.node("BatchNormalization", name, product.inputs[0], *names, epsilon=0.0)
        elif node.op == "GroupNormalization":
            eps = dict(node.attributes)
            groups = eps.pop("num_groups")
            rows = builder.weight(f"{name}.rows", np.array([0, groups, -1]))
            ones = builder.weight(f"{name}.ones", np.ones(groups, np.float32))
            zeros = builder.weight(f"{name}.zeros", np.zeros(groups, np.float32))
            axes = builder.weight(f"{name}.axes", np.array([1, 2]))
            gamma, beta = (builder.node("Unsqueeze", f"{n}.3d", n, axes) for n in node.inputs[1:])
            h = builder.node("Reshape", f"{name}.grouped", x, rows)
            h = builder.node("InstanceNormalization", f"{name}.normal", h, ones, zeros, **eps)
            h = builder.node(
                "Reshape", f"{name}.image", h, builder.node("Shape", f"{name}.shape", x)
            )
            builder.node("Add", name, builder.node("Mul", f"{name}.scaled", h, gamma), beta)
        else:
            builder.nodes.append(node)
    inputs = [replace(port, shape=feeds[port.name].shape) for port in graph.inputs]
    # The oldest opset that has its operators, for the sake of the peers' readers.
    newer = any(node.op in ("Attention", "Gelu") for node in graph.nodes)
    return builder.model(inputs, graph.outputs, opset=24 if newer else 17)
