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
    """Group normalisation, computed in f32 or wider.

    Args:
        x: Patterns of shape [N, C, ...].
        groups: How many groups the channels are split into.
        gamma: The scale, [C].
        beta: The offset, [C].
        eps: An ordinary number, not a pattern. It is rounded to the working format.
        format: The format of all the patterns.
        arithmetic: How `sum` and `dot` round.

    Raises:
        ValueError: If the shapes do not fit.

    Example:
        >>> import softfloat
        >>> x, gamma, beta = (np.float32(v).view("u4") for v in ([[1, 3]], [1, 1], [0, 0]))
        >>> softfloat.group_norm(x, 1, gamma, beta, eps=0).astype("u4").view("f4").tolist()
        [[-1.0, 1.0]]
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
    """A two-dimensional convolution, in which each output is one `dot`.

    Args:
        x: Patterns of shape [N, C, H, W].
        weight: [M, C / groups, KH, KW].
        bias: [M].
        stride: One integer, or one for rows and one for columns.
        padding: Likewise. Padding is a term of value +0.
        dilation: Likewise.
        groups: How many groups the channels are split into.
        format: The format of all the patterns.
        arithmetic: How `dot` rounds.

    Raises:
        ValueError: If the shapes do not fit.

    Example:
        >>> import softfloat
        >>> x = np.float32([[[[1, 2], [3, 4]]]]).view("u4")
        >>> softfloat.conv2d(x, x).astype("u4").view("f4").item()
        30.0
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

    `gamma1`, `beta1`, `gamma2`, `beta2`, `groups` and `eps` are as for `group_norm`. `weight1`,
    `bias1`, `weight2`, `bias2` and `arithmetic` are as for `conv2d`. Each stage is rounded to
    `format`.

    Args:
        x: Patterns of shape [N, C, H, W].
        time_embedding: [C] or [N, C], added after Conv1.
        shortcut_weight: [M, C, 1, 1], a 1x1 convolution on the skip path, for a block that changes
            the number of channels. `shortcut_bias` is its bias.

    Raises:
        ValueError: If the shapes do not fit. The message names the stage.

    Example:
        >>> import softfloat
        >>> x, one = np.float32([[[[1, 2]]]]).view("u4"), np.float32([1]).view("u4")
        >>> half = one, one, np.zeros((1, 1, 3, 3), "u4"), one
        >>> softfloat.resblock(x, *half, *half, groups=1).astype("u4").view("f4").tolist()
        [[[[2.0, 3.0]]]]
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
