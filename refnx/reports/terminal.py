"""A report in one screen of text."""

from collections import Counter
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from ..errors import printable
from .content import Content

_STYLES = {"fault": "red", "range": "magenta", "precision": "yellow", "ok": "green"}
_MOST_LINES = 4


def headline(report: Content) -> str:
    counts = report.counts
    parts = (f"{n} {verdict}" for verdict, n in counts.items() if n or verdict == "unjudged")
    return f"{len(report.nodes)} node{'s' * (len(report.nodes) != 1)}: {', '.join(parts)}"


def rows(report: Content) -> list[tuple[str, list[str]]]:
    """The summary under the verdict, as lines under labels. The HTML begins with the same."""
    found: list[tuple[str, Sequence[str]]] = []
    if report.first_bad is not None:
        bad = report.nodes[report.first_bad]
        also = f" (also fits: {', '.join(bad.other_causes)})" if bad.other_causes else ""
        kinds = Counter((n.verdict, n.op, n.cause) for n in report.findings if n is not bad)
        found += [
            ("first bad node", [f"{bad.name} ({bad.op})"]),
            ("cause", [f"{bad.cause or 'unknown'}{also}", bad.detail]),
            ("what to do", [bad.advice]),
            ("others", [_kind(*kind, count) for kind, count in kinds.most_common()]),
        ]
    found.append(("end to end", [line for output in report.outputs for line in output.lines()]))
    found += [(section.title, section.lines) for section in report.sections]
    found.append(("notes", report.notes))
    return [(label, [*map(printable, filter(None, x))]) for label, x in found if any(x)]


def summary(report: Content) -> Table:
    """For a rich console. Names are shown as text, never read as markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    style = f"bold {_STYLES.get(report.verdict, '')}"
    table.add_row("verdict", Text.assemble((report.verdict, style), f"  ({headline(report)})"))
    for label, lines in rows(report):
        if len(lines) > _MOST_LINES + 1 and label != "notes":
            lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
        table.add_row(Text(label), Text("\n".join(lines)))
    return table


def _kind(verdict: str, op: str, cause: str | None, count: int) -> str:
    return f"{count} {op}: {verdict}" + (f", {cause}" if cause else "")
