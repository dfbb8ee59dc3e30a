"""Raw binary: little-endian and row-major, with the type and shape kept elsewhere."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ...arguments import require_file
from ...errors import RefnxError, about
from ...graph.values import native_order

SUFFIXES = (".bin", ".raw", ".dat")


def read_bytes(path: Path) -> Array:
    with about(path):
        require_file(path)
        return np.fromfile(path, np.uint8)


def interpret(
    data: Array, dtype: np.dtype[Any] | None, shape: Sequence[int | None] | None
) -> Array:
    """One size may be None, and then follows from the number of bytes."""
    if dtype is None or shape is None:
        raise RefnxError("raw bytes have no type or shape, and nothing else gives them")
    text = ", ".join("?" if size is None else str(size) for size in shape)
    free, step = list(shape).count(None), prod(n for n in shape if n is not None) * dtype.itemsize
    if free > 1:
        raise RefnxError(f"raw bytes cannot settle the shape [{text}]; give sizes with --dim")
    if data.size % step if free and step else data.size != step:
        wanted = f"{'a multiple of ' * free}{step}"
        raise RefnxError(f"it has {data.size} bytes, but {dtype} [{text}] needs {wanted}")
    sizes = [data.size // max(step, 1) if size is None else size for size in shape]
    patterns = native_order(data.view(f"<u{dtype.itemsize}"))
    with about(f"shape [{text}]", ValueError):
        patterns = patterns.reshape(sizes)
    return np.asarray(patterns != 0) if dtype.kind == "b" else patterns.view(dtype)
