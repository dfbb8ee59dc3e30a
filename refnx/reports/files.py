"""Writing a report's files, each whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about, import_optional
from ..storage.atomic import write_file
from ..storage.manifest import NAME, SAMPLES
from .content import Content
from .html import html as html_of
from .report import AuditReport


def require_writable(
    *others: FileName | None,
    json: FileName | None,
    html: FileName | None,
    sources: Iterable[object],
) -> None:
    """Call it before the work, so that a mistyped path costs nothing and destroys nothing.

    `sources` are the arguments that say what is read: models, inputs and dumps.
    """
    taken = {os.path.realpath(path) for source in sources for path in _files_of(source)}
    for path in (checked_path(x, "a file to write") for x in (json, html, *others) if x):
        with about(path):
            if path.is_dir():
                raise RefnxError("it is a folder, where a file's name is needed")
            # A pipe or a device.
            if path.exists() and not path.is_file():
                continue
            real = Path(os.path.realpath(path))
            if not real.parent.is_dir():
                raise RefnxError("its folder does not exist")
            if not os.access(real.parent, os.W_OK):
                raise RefnxError("its folder cannot be written to")
            if str(real) in taken:
                raise RefnxError("that would overwrite a file that is read, or another result")
            taken.add(str(real))
    if html:
        import_optional("jinja2", needed_by="an HTML report")


def _files_of(source: object) -> Iterator[str]:
    """The files that an argument may stand for, with a model's usual weights and a manifest."""
    if isinstance(source, list | tuple):
        for item in source:
            yield from _files_of(item)
    elif isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        for name in (text, os.path.expanduser(text.partition("=")[2]), text.rpartition("#")[0]):
            beside = (f"{name}.data", f"{name}_data", f"{name}/{NAME}", f"{name}/{SAMPLES}")
            yield from filter(os.path.isfile, (name, *beside)) if name else ()


def write_reports(content: Content, *, json: FileName | None, html: FileName | None) -> AuditReport:
    """The report for the caller, once the files that were asked for are written."""
    for path, render in ((json, Content.json), (html, html_of)):
        if path:
            write_file(Path(path), render(content).encode())
    return AuditReport(content)
