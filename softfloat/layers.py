"""The layers of a diffusion model's ResBlock, on bit patterns. Inputs are never modified."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import products, recipes
from .engine import SoftEngine
from .formats import F32, Bits, Format, checked_bits
from .protocol import Number, Tensor
from .recipes import DEFAULT_EPS, Layer, stage
from .windows import Window


def group_norm(
    x: ArrayLike,
    groups: int,
    gamma: ArrayLike,
    beta: ArrayLike,
    *,
    eps: Number = DEFAULT_EPS,
    format: Format = F32,
    arithmetic: str = "exact",
) -> Bits:
    """Group normalisation of x [N, C, ...], with gamma and beta of shape [C].

    `eps` is an ordinary number, not a pattern; it is rounded to f32.
    """
    with stage("group_norm"):
        read = _Reader(format, arithmetic)
        scale, offset = read("gamma", gamma), read("beta", beta)
        return recipes.group_norm(read("x", x), operator.index(groups), scale, offset, eps).data


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    format: Format = F32,
    arithmetic: str = "exact",
) -> Bits:
    """Convolution of x [N, C, H, W] with weight [M, C / groups, KH, KW] and bias [M].

    `stride`, `padding` and `dilation` are one integer, or one for rows and one for columns.
    """
    with stage("conv2d"):
        read = _Reader(format, arithmetic)
        image, (filters, offset) = read("x", x), read.layer("weight", weight, "bias", bias)
        if image.ndim != 4 or filters.ndim != 4:
            shapes = f"{list(image.shape)} and {list(filters.shape)}"
            raise ValueError(f"x and weight must have 4 axes, got {shapes}")
        edge = _pair(padding)
        window = Window(filters.shape[2:], _pair(stride), _pair(dilation), edge, edge)
        return products.conv(image, filters, offset, window, operator.index(groups)).data


def resblock(
    x: ArrayLike,
    gamma1: ArrayLike,
    beta1: ArrayLike,
    weight1: ArrayLike,
    bias1: ArrayLike | None,
    gamma2: ArrayLike,
    beta2: ArrayLike,
    weight2: ArrayLike,
    bias2: ArrayLike | None,
    *,
    groups: int = 32,
    eps: Number = DEFAULT_EPS,
    time_embedding: ArrayLike | None = None,
    shortcut_weight: ArrayLike | None = None,
    shortcut_bias: ArrayLike | None = None,
    format: Format = F32,
    arithmetic: str = "exact",
) -> Bits:
    """x + Conv2(SiLU(GN2(Conv1(SiLU(GN1(x)))))), with 3x3 convolutions padded by 1.

    `time_embedding`, [C] or [N, C], is added after Conv1. `shortcut_weight`, [M, C, 1, 1], puts a
    1x1 convolution on the skip path, for a block that changes the number of channels.
    """
    with stage("resblock"):
        read = _Reader(format, arithmetic)
        shortcut = None
        if shortcut_weight is not None:
            shortcut = read.layer(
                "shortcut_weight", shortcut_weight, "shortcut_bias", shortcut_bias
            )
        elif shortcut_bias is not None:
            raise ValueError("shortcut: shortcut_bias needs shortcut_weight")
        return recipes.resblock(
            read("x", x),
            norms=(
                read.layer("gamma1", gamma1, "beta1", beta1),
                read.layer("gamma2", gamma2, "beta2", beta2),
            ),
            convs=(
                read.layer("weight1", weight1, "bias1", bias1),
                read.layer("weight2", weight2, "bias2", bias2),
            ),
            groups=operator.index(groups),
            eps=eps,
            time_embedding=read.optional("time_embedding", time_embedding),
            shortcut=shortcut,
        ).data


class _Reader:
    """Turns a caller's arguments into tensors, naming the one that is wrong."""

    def __init__(self, format: Format, arithmetic: str) -> None:
        self.format, self.engine = format, SoftEngine(arithmetic)

    def __call__(self, name: str, value: ArrayLike) -> Tensor:
        with stage(name):
            return self.engine.from_bits(checked_bits(value, self.format), self.format)

    def optional(self, name: str, value: ArrayLike | None) -> Tensor | None:
        return None if value is None else self(name, value)

    def layer(self, name: str, value: ArrayLike, offset: str, added: ArrayLike | None) -> Layer:
        return self(name, value), self.optional(offset, added)


def _pair(value: int | Sequence[int]) -> list[int]:
    return [operator.index(item) for item in np.broadcast_to(value, 2)]
