"""Tables and progress. Names are shown as text, never read as markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ..errors import printable

# Seconds before a bar appears on a terminal, and between lines in a log.
BAR_DELAY, LINE_INTERVAL = 1.0, 5.0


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
def showing_progress() -> Iterator[Callable[[int, int | None], None]]:
    """Progress on standard error, once a job proves long: in nodes, or with no total in runs."""
    console, shown = Console(stderr=True), time.monotonic()
    columns = (bars.BarColumn(), bars.MofNCompleteColumn(), "nodes", bars.TimeElapsedColumn())
    bar = bars.Progress(*columns, console=console, transient=True)
    task = bar.add_task("")

    def report(done: int, total: int | None) -> None:
        nonlocal shown
        waited = time.monotonic() - shown
        if total and console.is_terminal and waited >= BAR_DELAY:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif waited >= LINE_INTERVAL:
            text = f"{done} of {total} nodes" if total else f"run {done} of the model"
            print(f"refnx: {text}", file=sys.stderr)
            shown += waited

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
