"""Safetensors files, through their own library."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from softfloat.protocol import Array

from ...errors import RefnxError, about, printable
from .tensors import Stored, Tensors


def open_safetensors(path: Path) -> Tensors:
    with _opened(path) as file:
        return Tensors(path, {n: Stored(partial(_read, path, n)) for n in file.offset_keys()})


def shapes(path: Path) -> dict[str, tuple[int, ...]]:
    with _opened(path) as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}


def _read(path: Path, name: str) -> Array:
    with _opened(path) as file:
        try:
            array: Array = file.get_tensor(name)
        except ValueError as error:
            raise RefnxError(f"tensor {name!r}: {printable(error)}") from None
        except (AttributeError, TypeError):
            kind = file.get_slice(name).get_dtype()
            raise RefnxError(f"tensor {name!r} has type {kind}, which is not supported") from None
        return array


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with about(path):
        try:
            from safetensors import SafetensorError, safe_open
        except ImportError:
            raise RefnxError("reading it needs safetensors: pip install safetensors") from None
        try:
            with safe_open(path, "numpy") as file:
                yield file
        except SafetensorError as error:
            raise RefnxError(f"the file is truncated or damaged ({printable(error)})") from None
