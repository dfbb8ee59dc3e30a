"""Checkpoints without PyTorch, and the rules of mixed precision."""

import re

import onnx
from onnx import TensorProto
from safetensors.numpy import save_file

from refnx.frontends.vit.builtin import seeded_checkpoint


def tiny_weights():
    return {name: weight.read() for name, weight in seeded_checkpoint("vit-tiny").items()}


def saved(weights, folder):
    save_file(weights, folder / "pose.safetensors")
    return folder / "pose.safetensors"


def assert_precision_rules(path):
    """By onnx's own checker and type inference."""
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path, load_external_data=False)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    ports = (*graph.input, *graph.value_info, *graph.output)
    types = {port.name: port.type.tensor_type.elem_type for port in ports}
    assert max(len(port.type.tensor_type.shape.dim) for port in ports) <= 4
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    maker = {name: node.op_type for node in graph.node for name in node.output}
    assert {types[port.name] for port in (*graph.input, *graph.output)} == {TensorProto.FLOAT}
    narrow = 0
    for node in graph.node:
        used = {types[name] for name in (*node.input, *node.output)} - {TensorProto.INT64}
        in_block = bool(re.match(r"backbone\.blocks\.", node.name))
        is_bias = node.op_type == "Add" and maker.get(node.input[0]) == "MatMul"
        if node.op_type == "Cast":
            assert in_block
        elif in_block and (is_bias or node.op_type in ("MatMul", "Split", "Reshape", "Transpose")):
            assert used == {TensorProto.FLOAT16}, node.name
            narrow += node.op_type == "MatMul" or is_bias
        else:
            assert used == {TensorProto.FLOAT}, node.name
    # Two blocks, each with six products and four biases.
    assert narrow == 20
