"""The fast kernels on f32 arrays in NCHW order.

Each call packs its weights anew, so a layer that runs often belongs in an Interpreter.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..frontends import layers
from ..frontends.layers import Pair, Workload
from .interpreter import Interpreter


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    *,
    dilation: Pair = 1,
    groups: int = 1,
    algorithm: str = "auto",
    threads: int | None = None,
) -> Array:
    """Convolve f32 images, as PyTorch's `conv2d` does.

    Args:
        x: [N, C, H, W].
        weight: [M, C / `groups`, KH, KW].
        bias: [M].
        stride: One integer, or one for rows and one for columns. So are `padding` and `dilation`.
        algorithm, threads: As for `Interpreter`. Winograd spreads an infinity or NaN over a tile.

    Example:
        >>> ones = np.ones((1, 1, 3, 3), np.float32)
        >>> refnx.fast.conv2d(ones, ones, algorithm="direct").item()
        9.0
    """
    return _run(layers.conv2d, **locals())


def group_norm(
    x: ArrayLike,
    groups: int,
    gamma: ArrayLike,
    beta: ArrayLike,
    eps: float = 1e-5,
    *,
    threads: int | None = None,
) -> Array:
    """Normalise each group of channels of each sample, then scale and shift each channel.

    Args:
        x: f32 [N, C, ...]. C is a multiple of `groups`.
        gamma, beta: The scales and the offsets, [C].
        eps: Added to the variance.
        threads: As for `Interpreter`.

    Example:
        >>> x, one = np.float32([[[1, 3]]]), np.float32([1])
        >>> refnx.fast.group_norm(x, 1, one, 0 * one).round(3).tolist()
        [[[-1.0, 1.0]]]
    """
    return _run(layers.group_norm, **locals())


def silu(x: ArrayLike, *, threads: int | None = None) -> Array:
    """Compute x * sigmoid(x) for an f32 array `x` of any shape, on `threads`. NaN stays NaN.

    Example:
        >>> refnx.fast.silu(np.float32([0, 30])).round(3).tolist()
        [0.0, 30.0]
    """
    return _run(layers.silu, **locals())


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
    eps: float = 1e-5,
    time_embedding: ArrayLike | None = None,
    shortcut_weight: ArrayLike | None = None,
    shortcut_bias: ArrayLike | None = None,
    algorithm: str = "auto",
    threads: int | None = None,
) -> Array:
    """Apply `group_norm`, `silu` and a 3x3 `conv2d` twice, and add x: a diffusion model's block.

    Args:
        x, gamma1, beta1, gamma2, beta2, groups, eps: As for `group_norm`, with x [N, C, H, W].
        weight1, bias1, weight2, bias2, algorithm, threads: As for `conv2d`.
        time_embedding: [N, M], added to the first convolution's result.
        shortcut_weight, shortcut_bias: A 1x1 convolution of the x that is added, if M is not C.

    Example:
        >>> x, one = np.ones((1, 32, 4, 4), np.float32), np.ones(32, np.float32)
        >>> half = (one, one, np.zeros((32, 32, 3, 3), np.float32), None)
        >>> np.array_equal(refnx.fast.resblock(x, *half, *half), x)
        True
    """
    return _run(layers.resblock, **locals())


def _run(
    layer: Callable[..., Workload], threads: int | None, algorithm: str = "auto", **arguments: Any
) -> Array:
    with about(layer.__name__):
        workload = layer(**arguments)
        for name, array in workload.feeds.items():
            if array.dtype != np.float32:
                raise RefnxError(f"{name} must be float32, not {array.dtype}")
        fixed = workload.with_constant_weights()
        interpreter = Interpreter(fixed.model, algorithm=algorithm, threads=threads)
        return interpreter.run(None, fixed.feeds)[0]
