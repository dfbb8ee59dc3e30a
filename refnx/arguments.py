"""The types and checks of the arguments that public functions share."""

import operator
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .errors import RefnxError, about, one_of

FileName: TypeAlias = str | os.PathLike[str]
# Called with the number of nodes done and their total.
Progress: TypeAlias = Callable[[int, int], None]


def checked_path(value: FileName, argument: str) -> Path:
    """A path that the system accepts, whether or not anything is there."""
    if not (isinstance(value, str | os.PathLike) and isinstance(os.fspath(value), str)):
        raise RefnxError(f"{argument} must be a path, not {type(value).__name__}")
    with about(Path(value), ValueError), suppress(FileNotFoundError, NotADirectoryError):
        os.stat(Path(value))
    return Path(value)


def require_file(path: Path) -> None:
    """Opening a pipe or a device could block."""
    if not path.is_file():
        raise RefnxError("not a file" if path.exists() else "no such file")


def checked_integer(value: int, argument: str) -> int:
    with about(argument, TypeError):
        return operator.index(value)


def require_switches(**switches: bool) -> None:
    for argument, value in switches.items():
        if not isinstance(value, bool | np.bool_):
            raise RefnxError(f"{argument} must be True or False, not {value!r}")


def checked_seed(seed: int | None) -> int | None:
    return None if seed is None else checked_integer(seed, "seed")


def keeps_all(keep: str) -> bool:
    """Whether the `keep` option asks for the intermediate tensors too."""
    one_of("keep", keep, "outputs", "all")
    return keep == "all"


def share_of(progress: Progress | None, index: int, count: int) -> Progress | None:
    """The progress of one sample, as part of that of all."""
    if progress is not None and not callable(progress):
        raise RefnxError(f"progress must be a function, not {type(progress).__name__}")
    return progress and (lambda done, total: progress(index * total + done, count * total))
