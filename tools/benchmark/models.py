"""The models to time, with seeded inputs, in the forms that refnx and its peers read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from refnx.inputs import gather
from refnx.model.builder import Builder
from refnx.model.builtin import BUILT_INS
from refnx.model.graph import Model
from refnx.model.onnx_writer import to_message
from refnx.model.sources import load_model
from softfloat.protocol import Array

from ..pretrained import FOLDER, model_path


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    feeds: dict[str, Array]
    peer_file: Path


def load_case(name: str) -> Case:
    path = FOLDER / f"{name}.onnx" if name in BUILT_INS else model_path(name)
    model = load_model(name if name in BUILT_INS else path)
    feeds = gather(model, None, 0, {}).feeds
    if name in BUILT_INS:
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(to_message(as_pytorch_exports(model, feeds)), path)
    return Case(name, model, feeds, path)


def as_pytorch_exports(model: Model, feeds: dict[str, Array]) -> Model:
    """With GroupNorm and SiLU spelled out. Those are the patterns that the peers are tuned for."""
    builder, graph = Builder(), model.graph
    builder.weights.update(graph.weights)
    for node in graph.nodes:
        x, name = node.inputs[0], node.outputs[0]
        if node.op == "Swish":
            builder.node("Mul", name, x, builder.node("Sigmoid", f"{name}.gate", x))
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
