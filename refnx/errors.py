"""The errors that users see, and the means to show foreign names in them safely."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class RefnxError(Exception):
    """Bad input or usage. The message names the file or node, and the cause."""


class EngineDisagreement(RefnxError):
    """The native engine and the soft one gave different bits: a fault in refnx or the machine."""


def printable(text: object) -> str:
    """`text` with control and direction characters escaped, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def listed(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, quoted."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest or "none"


def refuse_lfs_pointer(start: bytes) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    if start.startswith(b"version https://git-lfs"):
        raise RefnxError("this is a Git LFS pointer; fetch the file with `git lfs pull`")


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Turn what bad input raises into a RefnxError that begins with `subject`."""
    if isinstance(subject, os.PathLike):
        subject = printable(os.fspath(subject))
    try:
        yield
    except RefnxError as error:
        raise type(error)(f"{subject}: {error}") from None
    except OSError as error:
        raise RefnxError(f"{subject}: {printable(error.strerror or error)}") from error
    except MemoryError as error:
        raise RefnxError(f"{subject}: out of memory. {error}".strip()) from error
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise RefnxError(f"{subject}: {printable(error)}") from error
