"""The kinds of fault that tools/faults.py plants.

An error of k ULPs at an element is k times the type's spacing at the larger of the element's
magnitude and the tensor's root mean square. A gain of k ULPs is 1 + k * 2**-fraction_bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator

from softfloat.protocol import Array

# From a shape, each element's share of the fault's size.
Pattern = Callable[[tuple[int, ...], Generator], Array]


def rms(y: Array) -> float:
    return float(np.sqrt(np.square(y.astype(np.float64)).mean()))


def spacing(y: Array, dtype: np.dtype[Any]) -> Array:
    """One ULP at each element."""
    info = ml_dtypes.finfo(dtype)
    magnitude = np.maximum(np.abs(y), max(rms(y), float(info.smallest_normal)))
    return np.asarray(np.ldexp(1.0, np.frexp(magnitude)[1] - 1 - info.nmant))


def _channel_axis(shape: tuple[int, ...]) -> int:
    return 1 if len(shape) == 4 else -1


def _at(shape: tuple[int, ...], *parts: Any) -> Array:
    share = np.zeros(shape)
    for part in parts:
        share[part] = 1
    return share


def _one_along(shape: tuple[int, ...], axis: int, rng: Generator) -> Array:
    return _at(shape, (*[slice(None)] * (axis % len(shape)), rng.integers(shape[axis])))


def _everywhere(shape: tuple[int, ...], rng: Generator) -> Array:
    return np.ones(shape)


def _noise(shape: tuple[int, ...], rng: Generator) -> Array:
    return rng.standard_normal(shape)


def _one_channel(shape: tuple[int, ...], rng: Generator) -> Array:
    return _one_along(shape, _channel_axis(shape), rng)


def _one_head(shape: tuple[int, ...], rng: Generator) -> Array:
    """One index of the outermost axis that has several."""
    return _one_along(shape, int(np.argmax(np.array(shape) > 1)), rng)


def _last_tile(shape: tuple[int, ...], rng: Generator) -> Array:
    """Up to 8 × 8 elements, and at most half of each axis, in the last matrix."""
    rows, columns = (min(8, (size + 1) // 2) for size in shape[-2:])
    return _at(shape, (*[-1] * (len(shape) - 2), slice(-rows, None), slice(-columns, None)))


def _one_lane(shape: tuple[int, ...], rng: Generator) -> Array:
    """Every 16th element in memory."""
    return np.asarray(np.arange(np.prod(shape)).reshape(shape) % 16 == rng.integers(16))


_OFFSETS: dict[str, Pattern] = {
    "one element": lambda shape, rng: _at(shape, tuple(rng.integers(shape))),
    "one channel": _one_channel,
    "last column": lambda shape, rng: _at(shape, np.s_[..., -1]),
    "offset": _everywhere,
    "noise": _noise,
    "scattered": lambda shape, rng: rng.random(shape) < 0.001,
    "one row": lambda shape, rng: _one_along(shape, -2, rng),
    "border": lambda shape, rng: _at(shape, np.s_[..., [0, -1]], np.s_[..., [0, -1], :]),
    "last tile": _last_tile,
    "one head": _one_head,
    "one lane": _one_lane,
}
_GAINS: dict[str, Pattern] = {
    "gain": _everywhere,
    "one channel's gain": _one_channel,
    "proportional noise": _noise,
}


def _swap_channels(y: Array, rng: Generator) -> None:
    channels = np.moveaxis(y, _channel_axis(y.shape), 0)
    pair = rng.permutation(len(channels))[:2]
    channels[pair] = channels[pair[::-1]]


# These have no size, and change y in place.
GROSS: dict[str, Callable[[Array, Generator], object]] = {
    "unwritten tail": lambda y, rng: y.reshape(-1)[-7:].fill(0),
    "swapped channels": _swap_channels,
    "shift by one": lambda y, rng: np.copyto(y, np.roll(y, 1, -1)),
    "clamp": lambda y, rng: np.clip(y, *(0.9 * np.abs(y).max() * s for s in (-1, 1)), out=y),
    "flipped sign": lambda y, rng: np.negative.at(y.reshape(-1), rng.integers(y.size)),
}
SIZED = (*_OFFSETS, *_GAINS)


def with_fault(
    y: Array, kind: str, ulps: int | None, dtype: np.dtype[Any], rng: Generator
) -> Array:
    """A faulty copy of an f32 result that is yet to be rounded to `dtype`."""
    if ulps is None:
        GROSS[kind](faulty := y.copy(), rng)
        return faulty
    if kind in _GAINS:
        bits = ml_dtypes.finfo(dtype).nmant
        error = _GAINS[kind](y.shape, rng) * 2.0**-bits * y
    else:
        error = _OFFSETS[kind](y.shape, rng) * spacing(y, dtype)
    return np.asarray(y + ulps * error, np.float32)
