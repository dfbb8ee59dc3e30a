"""The error types, the log of notices, and helpers that word common refusals safely."""

import logging
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

log = logging.getLogger("refnx")

LFS_POINTER = "a Git LFS pointer; fetch the file with `git lfs pull`"


class RefnxError(Exception):
    """Bad input or usage. The message names the file or node, and the cause."""


class OutOfMemory(RefnxError):
    """The job is too large for this machine, which says nothing about the model."""


class InternalError(Exception):
    """A bug in refnx. It is not a RefnxError, so nothing mistakes it for bad input or a verdict."""

    def __str__(self) -> str:
        return f"{super().__str__()}. This is a bug in refnx: please report it with this traceback"


def printable(text: object) -> str:
    """`text` with control and direction characters escaped, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def listed(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, quoted."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest or "none"


def one_of(name: str, value: object, *choices: object) -> None:
    # An array is not hashable, and would be compared element by element.
    if not isinstance(value, Hashable) or value not in choices:
        raise RefnxError(f"{name} must be one of {listed(choices, len(choices))}, not {value!r}")


def import_optional(module: str, package: str = "", needed_by: str = "it") -> Any:
    """`package` is the name to install, if that is not the module's."""
    try:
        return import_module(module)
    except ImportError as error:
        package, cause = package or module, "" if error.name == module else f" ({printable(error)})"
        raise RefnxError(f"{needed_by} needs {package}{cause}: pip install {package}") from None


def is_lfs_pointer(start: bytes) -> bool:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    return start.startswith(b"version https://git-lfs")


def refuse_lfs_pointer(start: bytes) -> None:
    if is_lfs_pointer(start):
        raise RefnxError(f"this is {LFS_POINTER}")


@contextmanager
def about(subject: object, *refusals: type[Exception]) -> Iterator[None]:
    """Begin the message of a RefnxError, or of a failure of the system, with `subject`.

    `refusals` are the exceptions by which a library rejects its input. Name them only around the
    library's own call: around our code they would report our bugs as the user's.
    """
    if isinstance(subject, os.PathLike):
        subject = printable(os.fspath(subject))
    try:
        yield
    except RefnxError as error:
        raise type(error)(f"{subject}: {error}") from None
    except OSError as error:
        raise RefnxError(f"{subject}: {printable(error.strerror or error)}") from error
    except MemoryError as error:
        raise OutOfMemory(f"{subject}: out of memory. {error}".strip()) from error
    except refusals as error:
        raise RefnxError(f"{subject}: {printable(error)}") from error


@contextmanager
def internal_errors(subject: object) -> Iterator[None]:
    """Raise InternalError for anything but bad input."""
    try:
        yield
    except RefnxError:
        raise
    except InternalError as error:
        error.args = (": ".join(map(str, (subject, *error.args))),)
        raise
    except Exception as error:
        raise InternalError(f"{subject}: {printable(repr(error))}") from error
