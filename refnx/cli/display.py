"""The version, tables and progress. Names are shown as text, never read as markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ..engines.library import description
from ..errors import printable
from ..version import installed_version

# Seconds before a bar appears on a terminal, and between lines in a log.
BAR_DELAY, LINE_INTERVAL = 1.0, 5.0


def version() -> int:
    print(f"refnx {installed_version() or '(not installed)'}\n{description()}")
    return 0


def print_written(path: object, count: int = 1) -> None:
    print(f"wrote {f'{count} samples to ' * (count > 1)}{printable(path)}")


def show(content: RenderableType) -> None:
    Console(width=None if sys.stdout.isatty() else 1000).print(content)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first and last columns hold text, and the others numbers."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        textual = index in (0, len(headings) - 1)
        table.add_column(heading, justify="left" if textual else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    show(table)


@contextmanager
def showing_progress() -> Iterator[Callable[[int, int], None]]:
    """Progress through the nodes on standard error, once a run proves long."""
    console, shown = Console(stderr=True), time.monotonic()
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), "nodes", bars.TimeElapsedColumn())
    bar = bars.Progress(*columns, console=console, transient=True)
    task = bar.add_task("")

    def report(done: int, total: int) -> None:
        nonlocal shown
        waited = time.monotonic() - shown
        if console.is_terminal and waited >= BAR_DELAY:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif waited >= LINE_INTERVAL:
            print(f"refnx: {done} of {total} nodes", file=sys.stderr)
            shown += waited

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
