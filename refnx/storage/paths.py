"""Checking a path that a caller gives."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from ..errors import RefnxError, about

FileName: TypeAlias = str | os.PathLike[str]


def checked_path(value: FileName, argument: str) -> Path:
    """A path that the system accepts, whether or not anything is there."""
    if not (isinstance(value, str | os.PathLike) and isinstance(os.fspath(value), str)):
        raise RefnxError(f"{argument} must be a path, not {type(value).__name__}")
    with about(Path(value), ValueError), suppress(FileNotFoundError, NotADirectoryError):
        os.stat(Path(value))
    return Path(value)
