"""Scaled products and quantisers as graphs, for the gates. Each has its kernel's signature."""

from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.ir import Graph, Model, Node, Port
from ..graph.values import DTYPES
from ..storage.onnx_tensors import code_of_dtype
from .layers import Workload


def named_type(name: str, value: Any) -> np.dtype[Any]:
    """From NumPy's or PyTorch's type or its name. `e4m3fn` will do for `float8_e4m3fn`."""
    text = str(getattr(value, "__name__", value)).removeprefix("torch.").removesuffix("_x2")
    for known, dtype in DTYPES.items():
        if text in (known, known.partition("_")[2] or known):
            return dtype
    raise RefnxError(
        f"{name} must name a type, such as 'float8_e4m3fn' or 'bfloat16', not {value!r}"
    )


def _alone(op: str, given: dict[str, Any], outputs: list[str], **attributes: Any) -> Workload:
    feeds = {name: np.asarray(x) for name, x in given.items() if x is not None}
    # A scale may come as a Python number.
    feeds = {
        n: x.astype(np.float32) if not x.ndim and x.dtype.itemsize == 8 else x
        for n, x in feeds.items()
    }
    inputs = tuple(name if name in feeds else "" for name in given)
    node = Node(op, inputs, tuple(outputs), attributes, outputs[0], "refnx")
    ports = tuple(Port(name, x.dtype, x.shape) for name, x in feeds.items())
    graph = Graph(ports, tuple(map(Port, outputs)), (node,), {})
    return Workload(Model(graph, {"": 24, "refnx": 1}, None, str), feeds)


def scaled_matmul(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    out_dtype: str = "float32",
    *,
    bias: Array | None = None,
    tensor_scale: Array | None = None,
) -> Workload:
    given = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
    given |= {"bias": bias, "tensor_scale": tensor_scale}  # type: ignore[dict-item]
    return _alone(
        "ScaledMatMul", given, ["y"], to=code_of_dtype(named_type("out_dtype", out_dtype))
    )


def quantize(
    x: Array,
    scale: Array | None = None,
    *,
    format: str = "float8_e4m3fn",
    scaling: str = "tensor",
    rule: str = "",
    min_amax: float = 1e-12,
    overflow: bool = False,
    packed: bool = False,
) -> Workload:
    count = {"static": 1, "nvfp4": 3}.get(str(scaling), 2)
    with about("min_amax", TypeError, ValueError):
        rules = {"scaling": scaling, "rule": rule, "min_amax": float(min_amax)}
    options = {"to": code_of_dtype(named_type("format", format)), "saturate": int(not overflow)}
    outputs = ["codes", "scales", "tensor_scale"][:count]
    return _alone(
        "Quantize", {"x": x, "scale": scale}, outputs, pack=int(bool(packed)), **rules, **options
    )
