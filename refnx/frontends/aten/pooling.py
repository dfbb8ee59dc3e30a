"""Pools and their backward passes, from a table of the pixels that each window holds."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softfloat.protocol import Array

from .lowerings import Call, lowers
from .tensors import working_type

Sizes = Sequence[int]


def _sliding(
    outputs: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = (1,)
) -> list[Array]:
    """For each axis, the input's indices [outputs, taps]. They may lie outside it."""
    lists = (
        np.broadcast_to(x, len(outputs)) for x in (kernel, stride or kernel, padding, dilation)
    )
    return [
        np.add.outer(np.arange(size) * step - pad, np.arange(taps) * gap)
        for size, taps, step, pad, gap in zip(outputs, *lists, strict=True)
    ]


def _adaptive(inputs: Sizes, outputs: Sizes) -> list[Array]:
    """The same. A window with fewer taps than others has -1 for the rest."""
    tables = []
    for size, count in zip(inputs, outputs, strict=True):
        edges = np.arange(count + 1) * size
        starts, ends = edges[:-1, None] // count, -(-edges[1:, None] // count)
        taps = starts + np.arange((ends - starts).max(initial=1))
        tables.append(np.where(taps < ends, taps, -1))
    return tables


def _pixels(tables: Sequence[Array], inputs: Sizes) -> Array:
    """The flat places [outputs, taps] in a plane. One past the last stands for padding."""
    flat, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for table, size in zip(tables, inputs, strict=True):
        shape, taps = (len(flat) * len(table), flat.shape[1] * table.shape[1]), table[:, None]
        flat = (flat[:, None, :, None] * size + taps).reshape(shape)
        inside = (inside[:, None, :, None] & (taps >= 0) & (taps < size)).reshape(shape)
    return np.where(inside, flat, prod(inputs))


def _windows(call: Call, planes: Tensor, pixels: Array) -> Tensor:
    picked = call(planes).op("Gather", pixels, axis=-1)
    return call.tensor(picked, [*planes.shape[:-1], *pixels.shape])


def _maxima(call: Call, x: Tensor, tables: Sequence[Array]) -> tuple[Tensor, Tensor]:
    planes, pixels = x.flatten(-len(tables)), _pixels(tables, x.shape[-len(tables) :])
    # Padding repeats the window's first pixel, which changes no maximum and no first place of one.
    pixels = np.where(pixels < planes.shape[-1], pixels, pixels.min(1, keepdims=True))
    windows = _windows(call, planes, pixels)
    places = call.constant(pixels).expand(windows.shape).gather(-1, windows.argmax(-1, True))
    return windows.amax(-1), places


def _max_pool(
    rank: int,
    call: Call,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    outputs = call.result[0].shape[-rank:]
    return _maxima(call, x, _sliding(outputs, kernel, stride, padding, dilation))


def _adaptive_max_pool(call: Call, x: Tensor, outputs: Sizes) -> Any:
    return _maxima(call, x, _adaptive(x.shape[-len(outputs) :], outputs))


def _max_pool_backward(rank: int, call: Call, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    blank = x.new_zeros([*x.shape[:-rank], prod(x.shape[-rank:])])
    return blank.scatter_add(-1, rest[-1].flatten(-rank), grad.flatten(-rank))


def _averaged(
    inputs: Sizes,
    outputs: Sizes,
    kernel: Sizes | None = None,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> tuple[Array, Array]:
    """The pixels of each window, and what its sum is divided by. With no kernel, it adapts."""
    tables = _sliding(outputs, kernel, stride, padding) if kernel else _adaptive(inputs, outputs)
    margins = np.broadcast_to(padding, len(inputs)) * count_padding
    axes = zip(tables, inputs, margins, strict=True)
    counts = [((table >= -pad) & (table < size + pad)).sum(1) for table, size, pad in axes]
    divisors = np.array(divisor) if divisor else np.ravel(reduce(np.multiply.outer, counts))
    return _pixels(tables, inputs), divisors.astype(np.int64)


def _average_pool(rank: int, call: Call, x: Tensor, *settings: Any) -> Tensor:
    pixels, divisors = _averaged(x.shape[-rank:], call.result.shape[-rank:], *settings)
    planes = torch.constant_pad_nd(x.flatten(-rank).to(working_type(x.dtype)), [0, 1])
    return _windows(call, planes, pixels).sum(-1) / call.constant(divisors)


def _adaptive_average_pool(call: Call, x: Tensor, outputs: Sizes) -> Tensor:
    return _average_pool(len(outputs), call, x)


def _average_pool_backward(rank: int, call: Call, grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
    pixels, divisors = _averaged(x.shape[-rank:], grad.shape[-rank:], *rest)
    shares = grad.flatten(-rank) / call.constant(divisors)
    windows, taps = np.nonzero(pixels < prod(x.shape[-rank:]))
    blank = x.new_zeros([*x.shape[:-rank], prod(x.shape[-rank:])])
    terms = shares.index_select(-1, call.constant(windows.astype(np.int64)))
    return blank.scatter_add(-1, call.constant(pixels[windows, taps]).expand(terms.shape), terms)


for _rank in (2, 3):
    _max, _average = f"max_pool{_rank}d", f"avg_pool{_rank}d"
    lowers(f"{_max}_with_indices")(partial(_max_pool, _rank))
    lowers(f"adaptive_{_max}")(_adaptive_max_pool)
    lowers(_average)(partial(_average_pool, _rank))
    lowers(f"_adaptive_{_average}")(_adaptive_average_pool)
    _names = f"{_max}_with_indices_backward adaptive_{_max}_backward"
    lowers(_names)(partial(_max_pool_backward, _rank))
    _names = f"{_average}_backward _adaptive_{_average}_backward"
    lowers(_names)(partial(_average_pool_backward, _rank))
