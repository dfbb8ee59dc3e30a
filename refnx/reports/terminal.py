"""A report in one screen of text."""

from rich.table import Table
from rich.text import Text

from ..errors import printable
from . import summary
from .content import Content

_STYLES = {"fault": "red", "range": "magenta", "precision": "yellow", "ok": "green"}
_MOST_LINES = 4


def screen(report: Content) -> Table:
    """For a rich console. Names are shown as text, never read as markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    verdict = summary.headline(report), f"bold {_STYLES.get(summary.colour(report), '')}"
    table.add_row("verdict", Text.assemble(verdict, f": {printable(summary.meaning(report))}"))
    for label, lines in summary.lead(report):
        table.add_row(Text(label), Text("\n".join(lines)))
    table.add_row()
    table.add_row("judged", Text(summary.tally(report)))
    for label, lines in summary.evidence(report):
        if len(lines) > _MOST_LINES + 1 and label != "notes":
            lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
        table.add_row(Text(label), Text("\n".join(lines)))
    return table
