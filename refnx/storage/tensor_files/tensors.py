"""One sample's tensors, whatever holds them, and typing those that a file holds as bare bytes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ...arguments import require_file
from ...errors import RefnxError, about
from ...graph.values import native_order

# The key of the tensor in a file that holds no name for it.
UNNAMED = ""
RAW_SUFFIXES = (".bin", ".raw", ".dat")


def npy_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A .npy file holds a type that NumPy lacks, such as bfloat16, as its bit patterns."""
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"u{dtype.itemsize}")


@dataclass(frozen=True)
class Stored:
    read: Callable[[], Array]
    # "input", "output" or "intermediate", where the file tells.
    role: str | None = None
    # Its place among the model's inputs or outputs, for when its name is not the model's.
    position: int | None = None
    # Bytes with no type or shape.
    raw: bool = False


class Tensors(Mapping[str, Array]):
    """Each tensor is read when it is asked for, and not kept."""

    def __init__(self, path: Path, stored: Mapping[str, Stored]) -> None:
        self.path, self.stored = path, stored
        self.roles = {name: item.role for name, item in stored.items() if item.role}

    def __getitem__(self, name: str) -> Array:
        return self.stored[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def with_role(self, role: str) -> list[str]:
        """The names that have this role, or may have."""
        return [name for name in self if self.roles.get(name, role) == role]

    def read_as(
        self, name: str, dtype: np.dtype[Any] | None, shape: Sequence[int | None] | None
    ) -> Array:
        """The tensor, with the type and shape expected of it where its file cannot hold them."""
        array = self[name]
        if self.stored[name].raw:
            with about(self.path):
                return interpret_raw(array, dtype, shape)
        if dtype is not None and array.dtype in (npy_type(dtype), np.dtype(f"V{dtype.itemsize}")):
            return array.view(dtype)
        return array

    def matched(self, role: str, names: Sequence[str]) -> "Tensors":
        """Renamed after `names`, a model's inputs or outputs, where only a position is known."""
        renamed = dict(self.stored)
        for key in self.with_role(role):
            position = self.stored[key].position
            if key == UNNAMED and len(names) == 1:
                position = 0
            if position is None or position >= len(names):
                continue
            if key not in names and names[position] not in renamed:
                renamed[names[position]] = renamed.pop(key)
        return Tensors(self.path, renamed)


def read_raw(path: Path) -> Array:
    with about(path):
        require_file(path)
        return np.fromfile(path, np.uint8)


def interpret_raw(
    data: Array, dtype: np.dtype[Any] | None, shape: Sequence[int | None] | None
) -> Array:
    """Little-endian and row-major. One size may be None, and follows from the bytes' count."""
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
