"""Writing a report's files, each whole or not at all."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from ..errors import RefnxError, about
from ..golden.staging import PREFIX
from ..inputs import FileName
from .html import html as html_of
from .report import Report


def require_writable(*paths: FileName | None) -> None:
    """Call it before the work, so that a mistyped path costs nothing."""
    for path in map(Path, filter(None, paths)):
        with about(path):
            if path.is_dir():
                raise RefnxError("it is a folder, where a file's name is needed")
            if not path.parent.is_dir():
                raise RefnxError("its folder does not exist")


def write_report(
    report: Report, *, json: FileName | None = None, html: FileName | None = None
) -> None:
    for path, render in ((json, Report.json), (html, html_of)):
        if path:
            write_whole(Path(path), render(report).encode())


def write_whole(path: Path, content: bytes) -> None:
    with about(path):
        if path.exists() and not path.is_file():
            # A pipe or a device is written to, and never replaced.
            path.write_bytes(content)
            return
        path = path.resolve()
        partial = path.with_name(f"{PREFIX}{secrets.token_hex(6)}")
        try:
            partial.write_bytes(content)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
