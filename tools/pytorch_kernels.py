"""Honest runs in f16 and bf16: each node is one of PyTorch's CPU kernels, in that type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from refnx.frontends.graph_builder import Builder
from refnx.graph.ir import Model, Port
from softfloat.protocol import Array

from .node_by_node import MOVES, TYPES, ModelRun, cast_floats, converted, in_f32, load, run_nodes

_TORCH_TYPES = {
    TYPES["f16"]: torch.float16,
    TYPES["bf16"]: torch.bfloat16,
    TYPES["f32"]: torch.float32,
}


def _window(pads: Any = (0, 0, 0, 0), strides: Any = (1, 1), **_: Any) -> dict[str, Any]:
    return {"padding": pads[:2], "stride": strides}


def _lstm(x: Any, w: Any, r: Any, b: Any, *, hidden_size: int) -> Any:
    # ONNX orders the gates i, o, f, c, and PyTorch i, f, c, o.
    weights = [
        part.unflatten(0, (4, hidden_size))[[0, 2, 3, 1]].flatten(0, 1)
        for part in (w[0], r[0], *b[0].chunk(2))
    ]
    layer = torch.nn.LSTM(x.shape[-1], hidden_size, dtype=x.dtype).requires_grad_(False)
    for parameter, weight in zip(layer.parameters(), weights, strict=True):
        parameter.copy_(weight)
    return layer(x)[0].unsqueeze(1)


# They read only the attributes that the models here vary. A test in f32 checks that this suffices.
_KERNELS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Attention": lambda q, k, v, is_causal=0: functional.scaled_dot_product_attention(
        q, k, v, is_causal=bool(is_causal)
    ),
    "AveragePool": lambda x, kernel_shape, **rest: functional.avg_pool2d(
        x, kernel_shape, count_include_pad=False, **_window(**rest)
    ),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5: (
        functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
    ),
    "Conv": lambda *terms, **rest: functional.conv2d(*terms, **_window(**rest)),
    "ConvTranspose": lambda *terms, **rest: functional.conv_transpose2d(*terms, **_window(**rest)),
    "CumSum": lambda x, axis: x.cumsum(int(axis)),
    "Div": torch.div,
    "Elu": functional.elu,
    "Erf": torch.erf,
    "Gelu": functional.gelu,
    "Gemm": lambda x, w, bias, **_: functional.linear(x, w, bias),
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "GridSample": lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
    "GroupNormalization": lambda x, scale, bias, num_groups: functional.group_norm(
        x, num_groups, scale, bias
    ),
    "HardSwish": functional.hardswish,
    "InstanceNormalization": lambda x, scale, bias: functional.instance_norm(
        x, weight=scale, bias=bias
    ),
    "LayerNormalization": lambda x, scale, bias, axis=-1, epsilon=1e-5: functional.layer_norm(
        x, x.shape[axis:], scale, bias, epsilon
    ),
    "LogSoftmax": lambda x: x.log_softmax(-1),
    "LSTM": _lstm,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, **rest: functional.max_pool2d(
        x, kernel_shape, **_window(**rest)
    ),
    "Mish": functional.mish,
    "Mul": torch.mul,
    "Pow": lambda x, exponent: x.pow(exponent.item()),
    "ReduceMean": lambda x, axes: x.mean(axes, keepdim=True),
    "ReduceSum": lambda x, axes: x.sum(axes.tolist(), keepdim=True),
    "Relu": torch.relu,
    "Resize": lambda x, roi, scales, sizes, **_: functional.interpolate(
        x, sizes[2:].tolist(), mode="bilinear"
    ),
    "RMSNormalization": lambda x, scale: functional.rms_norm(x, scale.shape, scale, 1e-5),
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Swish": functional.silu,
    "Tanh": torch.tanh,
}


def single_nodes() -> tuple[Model, dict[str, Array]]:
    """An f32 model of fused nodes that each read its inputs, and values for those."""
    builder, rng = Builder(), np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1, mean: float = 0) -> Array:
        return rng.normal(mean, scale, shape).astype(np.float32)

    def weight(*shape: int, scale: float = 0.2, mean: float = 0) -> str:
        return builder.weight(f"w{len(builder.weights)}", normal(*shape, scale=scale, mean=mean))

    def integers(values: Any) -> str:
        return builder.weight(f"w{len(builder.weights)}", np.array(values, np.int64))

    def add(op: str, *inputs: str, name: str = "", **attributes: Any) -> None:
        builder.node(op, name or op, *inputs, **attributes)

    feeds = {name: normal(2, 4, 48, 32) for name in "qkv"} | {
        "rows": normal(48, 320, scale=2, mean=0.3),
        "image": normal(2, 16, 20, 24, mean=0.3),
        "grid": rng.uniform(-1.1, 1.1, (2, 12, 14, 2)).astype(np.float32),
        "steps": normal(12, 4, 32),
    }
    for op in ("Elu", "Gelu", "HardSwish", "Mish", "Sigmoid", "Softplus", "Swish", "Tanh"):
        add(op, "rows")
    add("Gelu", "rows", name="Gelu.tanh", approximate="tanh")
    add("Softmax", "rows")
    add("LogSoftmax", "rows")
    add("CumSum", "rows", integers(1))
    add("ReduceSum", "rows", integers([1]), name="ReduceSum.rows")
    add("ReduceSum", "rows", integers([0]), name="ReduceSum.columns")
    add("Gemm", "rows", weight(96, 320), weight(96), transB=1)
    add("LayerNormalization", "rows", weight(320, mean=1), weight(320))
    add("RMSNormalization", "rows", weight(320, mean=1))
    scale, bias = weight(16, mean=1), weight(16)
    add("InstanceNormalization", "image", scale, bias)
    add("GroupNormalization", "image", scale, bias, num_groups=4)
    add("BatchNormalization", "image", scale, bias, weight(16), weight(16, mean=2))
    add("AveragePool", "image", kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    add("Resize", "image", "", "", integers([2, 16, 40, 48]), name="Resize.double", mode="linear")
    add("Resize", "image", "", "", integers([2, 16, 33, 37]), name="Resize.uneven", mode="linear")
    add("GridSample", "image", "grid")
    add("Attention", "q", "k", "v")
    add("Attention", "q", "k", "v", name="Attention.causal", is_causal=1)
    add("LSTM", "steps", weight(1, 192, 32), weight(1, 192, 48), weight(1, 384), hidden_size=48)
    inputs = [Port(name, x.dtype, x.shape) for name, x in feeds.items()]
    outputs = [Port(node.name, TYPES["f32"]) for node in builder.nodes]
    return builder.model(inputs, outputs, opset=24), feeds


def _to_torch(x: Array | None) -> Any:
    if x is None:
        return None
    # PyTorch reads no NumPy array of bf16. The way through f32 is exact.
    tensor = torch.tensor(cast_floats(x, TYPES["f32"]))
    return tensor.to(_TORCH_TYPES.get(x.dtype, tensor.dtype))


def pytorch_run(name: str, type_name: str) -> ModelRun:
    """A run of one of MODELS, or of `single-nodes`, in one of TYPES."""
    single = name == "single-nodes"
    model, feeds = converted(*single_nodes(), type_name) if single else load(name, type_name)
    dtype, move = TYPES[type_name], in_f32(model)

    def compute(index: int, inputs: list[Any]) -> list[Array]:
        node = model.graph.nodes[index]
        if node.op in MOVES:
            return [cast_floats(y, dtype) for y in move(index, inputs)]
        y = _KERNELS[node.op](*map(_to_torch, inputs), **node.attributes)
        assert y.dtype == _TORCH_TYPES[dtype], f"{node} gave {y.dtype}"
        return [y.float().contiguous().numpy().astype(dtype)]

    return run_nodes(model, feeds, compute)
