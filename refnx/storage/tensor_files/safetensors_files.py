"""Safetensors files, through their own library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from softfloat.protocol import Array

from ...errors import RefnxError, about, import_optional, printable


def shapes_and_readers(path: Path) -> dict[str, tuple[tuple[int, ...], Callable[[], Array]]]:
    with _opened(path) as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
    return {name: (shape, partial(_read, path, name)) for name, shape in shapes.items()}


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
        library = import_optional("safetensors", needed_by="reading it")
        try:
            with library.safe_open(path, "numpy") as file:
                yield file
        except library.SafetensorError as error:
            raise RefnxError(f"the file is truncated or damaged ({printable(error)})") from None
