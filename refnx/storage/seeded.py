"""Seeded values that are the same on every machine. docs/reference/numerics.md defines them."""

import hashlib
from collections.abc import Callable, Mapping
from math import ldexp, prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import softfloat
from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.values import FORMAT_OF

_BLOCK = 1 << 14


def draw(
    rule: Mapping[str, Any], seed: int, name: str, shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """The tensor that a rule, as a golden's manifest records it, describes."""
    match rule:
        case {"kind": "floats"} if np.dtype(dtype) in FORMAT_OF:
            return floats(seed, name, shape, dtype)
        case {"kind": "integers", "limit": int(limit)} if 0 < limit < 1 << 64:
            return integers(seed, name, shape, dtype, limit)
        case {"kind": "constant", "value": int(value)}:
            with about(f"the constant {value}", OverflowError, TypeError):
                return np.full(shape, value, dtype)
        case {"kind": "list", "values": list(values)} if all(type(x) is int for x in values):
            with about("the list of values", OverflowError, TypeError, ValueError):
                return np.array(values, dtype).reshape(shape)
    raise RefnxError(f"unknown rule for seeded values: {rule}")


def floats(
    seed: int,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike = np.float32,
    *,
    shift: int = 0,
    centre: int = 0,
) -> Array:
    """centre + m 2**-(23 + shift), m uniform in [-2**23, 2**23), rounded to f32, then `dtype`."""

    def block(words: Array) -> Array:
        # 24 bits and a power of two: both steps are exact, so no rounding mode can matter.
        # The C library's pow is not exact under every mode, even for a power of two.
        scale = np.float32(ldexp(1, -23 - shift))
        values = (words.view(np.int64) >> 40).astype(np.float32) * scale
        if not centre and values.dtype == dtype:
            return values
        format = FORMAT_OF[np.dtype(dtype)]
        bits = softfloat.add(softfloat.to_bits(values), softfloat.from_integer(centre))
        return softfloat.from_bits(softfloat.convert(bits, to=format), format=format)

    return _fill(seed, name, shape, dtype, block)


def integers(seed: int, name: str, shape: tuple[int, ...], dtype: DTypeLike, limit: int) -> Array:
    """From 0 to limit - 1."""
    return _fill(seed, name, shape, dtype, lambda words: words % np.uint64(limit))


def top_bits(seed: int, name: str, shape: tuple[int, ...], count: int) -> Array:
    """The top `count` bits of each word, as int64."""
    return _fill(seed, name, shape, np.int64, lambda words: words >> np.uint64(64 - count))


def _fill(
    seed: int, name: str, shape: tuple[int, ...], dtype: DTypeLike, block: Callable[[Array], Any]
) -> Array:
    key = int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8], "little")
    result = np.empty(prod(shape), dtype)
    for start in range(0, result.size, _BLOCK):
        end = min(start + _BLOCK, result.size)
        result[start:end] = block(_splitmix64(key, start, end))
    return result.reshape(shape)


def _splitmix64(key: int, start: int, end: int) -> Array:
    """Outputs start to end - 1 of Steele, Lea and Flood's generator, from the state `key`."""
    z = np.arange(start + 1, end + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(key)
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31
