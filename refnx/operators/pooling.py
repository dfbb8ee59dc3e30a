"""Pools."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from softfloat.protocol import Tensor
from softfloat.windows import Window

from ..values import Value, constant_like, move
from .arithmetic import maximum
from .axes import as_rows
from .registry import Context, operator
from .windows import rounded_up, sliding_window


@operator("MaxPool")
def max_pool(
    context: Context,
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> Value:
    """maximum over the window, without its padding."""
    if any(context.node.outputs[1:]):
        raise ValueError("the Indices output is not supported")
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode:
        window = rounded_up(window, x.shape[2:])
    lowest = constant_like(x, -math.inf if isinstance(x, Tensor) else np.iinfo(x.dtype).min)
    windows = move(window.slide, x, lowest)
    taps = (windows[(slice(None), slice(None), *tap)] for tap in np.ndindex(*kernel_shape))
    return reduce(maximum, taps, lowest)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    """sum over the window / the number of elements that count. What ceil_mode adds never does."""
    space = x.shape[2:]
    declared = sliding_window(space, kernel_shape, strides, dilations, pads, auto_pad)
    window = rounded_up(declared, space) if ceil_mode else declared
    rows = as_rows(x.move(window.slide, x.constant(0)), range(2, x.ndim))
    counted = declared if count_include_pad else None
    counts = [_counts(window, counted, i, space[i], rows.shape[2 + i]) for i in range(len(space))]
    divisor = x.engine.from_integer(reduce(np.multiply.outer, counts), x.format)
    return rows.sum()[..., 0] / divisor


def _counts(
    window: Window, padded: Window | None, axis: int, size: int, outputs: int
) -> np.ndarray:
    """How many taps of each window along an axis fall on the input, or on it and its padding."""
    taps = np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]
    places = np.arange(outputs)[:, None] * window.strides[axis] + taps
    low, high = (-padded.before[axis], size + padded.after[axis]) if padded else (0, size)
    return np.asarray(((places >= low) & (places < high)).sum(axis=1))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    """sum(x) / n."""
    rows = as_rows(x, range(2, x.ndim))
    return (rows.sum() / rows.shape[-1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    """max."""
    return as_rows(x, range(2, x.ndim)).max().reshape(*x.shape[:2], *[1] * (x.ndim - 2))
