"""Tables and progress on a terminal. Names are shown as text, never read as markup."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..errors import printable

# Seconds before a bar appears on a terminal, and between lines in a log.
BAR_DELAY, LINE_INTERVAL = 1.0, 5.0


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first and last columns hold text, and the others numbers."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        textual = index in (0, len(headings) - 1)
        table.add_column(heading, justify="left" if textual else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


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
