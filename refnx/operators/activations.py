"""Activation functions."""

from __future__ import annotations

import numpy as np

from softfloat import recipes
from softfloat.protocol import Tensor

from ..values import Value, constant_like
from .arithmetic import binary, maximum
from .axes import checked_axis, split_at
from .registry import operator


@operator("Relu")
def relu(x: Value) -> Value:
    """maximum(x, +0)."""
    return maximum(x, constant_like(x, 0))


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    """x * slope where x < 0, and x elsewhere."""
    if np.broadcast_shapes(x.shape, slope.shape) != x.shape:
        raise ValueError(f"slope {list(slope.shape)} does not broadcast to {list(x.shape)}")
    return binary("prelu", lambda a, b: np.where(a < 0, np.multiply(a, b), a), x, slope)


@operator("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """gelu, or gelu_tanh."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return x.apply("gelu" if approximate == "none" else "gelu_tanh")


@operator("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """silu if alpha is 1, else x * sigmoid(x * alpha)."""
    return x.apply("silu") if alpha == 1 else x * (x * alpha).apply("sigmoid")


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """e = exp(x - max(x)); e / sum(e)."""
    axis = checked_axis(axis, x.ndim)
    rows = x.move(lambda data: np.moveaxis(data, axis, -1))
    return recipes.softmax(rows).move(lambda data: np.moveaxis(data, -1, axis))


@operator("Softmax")
def softmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    """The same, over all the axes from `axis` on."""
    return recipes.softmax(split_at(x, checked_axis(axis, x.ndim))).reshape(*x.shape)
