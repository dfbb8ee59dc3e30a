"""Models of any size, for the measurements of scaling and of memory."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from softfloat.protocol import Array


def layer_weight(index: int, width: int) -> Array:
    """Scaled so that a signal keeps its size through many layers."""
    uniform = np.random.default_rng(index).random((width, width), np.float32)
    return (uniform - np.float32(0.5)) * np.float32((12 / width) ** 0.5)


def perceptron(layers: int, width: int, *, external: Path | None = None) -> onnx.ModelProto:
    """MatMul and Tanh in turn, from x to y. The weights go to the file `external`, one by one."""
    nodes, weights, x = [], [], "x"
    for index in range(layers):
        y = f"h{index}" if index + 1 < layers else "y"
        nodes.append(helper.make_node("MatMul", [x, f"w{index}"], [f"m{index}"]))
        nodes.append(helper.make_node("Tanh", [f"m{index}"], [x := y]))
        weight = layer_weight(index, width)
        if external is None:
            weights.append(numpy_helper.from_array(weight, f"w{index}"))
            continue
        tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=weight.shape)
        tensor.data_location = TensorProto.EXTERNAL
        with external.open("ab") as file:
            tensor.external_data.add(key="location", value=external.name)
            tensor.external_data.add(key="offset", value=str(file.tell()))
            tensor.external_data.add(key="length", value=str(file.write(weight.data)))
        weights.append(tensor)
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", width])] for n in "xy"]
    graph = helper.make_graph(nodes, "perceptron", ports[0], ports[1], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def save_perceptron(layers: int, width: int, folder: Path) -> tuple[Path, int]:
    """(the model's path, the bytes of its external weights)."""
    path, data = folder / "perceptron.onnx", folder / "perceptron.data"
    path.write_bytes(perceptron(layers, width, external=data).SerializeToString())
    return path, data.stat().st_size
