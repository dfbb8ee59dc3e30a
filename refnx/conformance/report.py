"""The table of a conformance run: for programs, for a terminal, and as a page."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from itertools import groupby
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ..errors import import_optional, printable

# From the mildest to the worst.
VERDICTS = ("unsupported", "ok", "unjudged", "precision", "range", "fault", "error")
FAILURES = VERDICTS[3:]
_STYLES = {"ok": "green", "precision": "yellow", "range": "magenta", "fault": "red", "error": "red"}


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """One form of an operator, on one kind of values. Users get these, so every field is public."""

    form: str
    values: str
    opset: int | None
    verdict: str
    cause: str | None = None
    match: str | None = None
    widened: bool = False
    # Whether it gave the reference's bits, and its largest error.
    exact: bool = False
    ulps: float | None = None
    # As in an audit.
    error: float | None = None
    limit: float | None = None
    detectable_gain: float | None = None
    detail: str = ""
    # For a failure, its worst element in words.
    worst: str = ""


@dataclass(frozen=True, kw_only=True)
class Row:
    """An operator in one type, with the verdict of its worst case. Every field is public."""

    operator: str
    type: str
    verdict: str
    cause: str | None
    # Whether the runner cast the operands to f32 and ran its f32 kernel.
    widened: bool
    arithmetic: str
    # The order of its additions, for the operators that are probed for one.
    order: str | None = None
    detail: str
    reproducer: str | None = None
    cases: Sequence[CaseResult]


class ConformanceReport:
    """What a runner computes. `rich.print` shows it as the command does."""

    def __init__(self, rows: Sequence[Row], run: Mapping[str, Any]) -> None:
        self.rows, self.run = list(rows), dict(run)
        self.failures = [row for row in rows if row.verdict in FAILURES]
        self.verdict = max((row.verdict for row in rows), key=VERDICTS.index)

    def json(self) -> str:
        """The text that `--json` writes."""
        content = {
            "format": 1,
            "command": "conformance",
            "verdict": self.verdict,
            "counts": self._counts(),
            "run": self.run,
            "rows": [asdict(row, dict_factory=_plain) for row in self.rows],
        }
        return json.dumps(content, indent=1, allow_nan=False) + "\n"

    def html(self) -> str:
        """The page that `--html` writes."""
        jinja2 = import_optional("jinja2", needed_by="an HTML report")
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters.update(printable=printable, shown=_verdict_text)
        template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
        rows = sorted(self.rows, key=lambda row: -VERDICTS.index(row.verdict))
        page: str = template.render(report=self, rows=rows, summary=list(self._summary()))
        return page

    def _counts(self) -> dict[str, dict[str, int]]:
        """For each type, how many operators have each verdict, and how many of them are widened."""
        counts: dict[str, dict[str, int]] = {}
        for type in dict.fromkeys(row.type for row in self.rows):
            rows = [row for row in self.rows if row.type == type]
            verdicts = Counter(row.verdict for row in rows)
            counts[type] = {verdict: verdicts[verdict] for verdict in (*VERDICTS[1:], VERDICTS[0])}
            counts[type]["widened"] = sum(row.widened for row in rows)
        return counts

    def _summary(self) -> Iterator[tuple[str, str]]:
        versions = "".join(f"; {name} {version}" for name, version in self.run["versions"].items())
        yield "runner", printable(f"{self.run['runner']}: {self.run['device']}{versions}")
        for type, counts in self._counts().items():
            widened = counts.pop("widened")
            tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
            yield type, tally + f". {widened} ran in f32, between casts" * bool(widened)
        if folder := self.run["reproducers"]:
            command = "--model CASE/model.onnx --inputs CASE/test_data_set_0"
            yield (
                "reproduce",
                printable(
                    f"refnx audit --on {self.run['runner']} {command}, for each CASE in {folder}"
                ),
            )

    def __repr__(self) -> str:
        tally = f"{len(self.failures)} of {len(self.rows)} rows fail"
        return f"<Conformance of {self.run['runner']}: {self.verdict} ({tally})>"

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        """Failures come last, where a terminal leaves them in view."""
        ran = [row for row in self.rows if row.verdict != "unsupported"]
        table = Table("operator", "type", "verdict", "arithmetic", box=None, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for row in sorted(ran, key=lambda row: VERDICTS.index(row.verdict)):
            lines = [row.arithmetic, row.order and f"order: {row.order}", row.detail]
            lines.append(row.reproducer and f"reproducer: {row.reproducer}")
            verdict = Text(_verdict_text(row), _STYLES.get(row.verdict, ""))
            text = Text("\n".join(printable(line) for line in lines if line))
            table.add_row(row.operator, row.type, verdict, text)
        if ran:
            yield from (table, "")
        summary = Table.grid(padding=(0, 2))
        summary.add_column(style="dim", no_wrap=True)
        summary.add_column(overflow="fold")
        for label, line in (*self._unsupported(), *self._summary()):
            summary.add_row(label, Text(line))
        yield summary

    def _unsupported(self) -> Iterator[tuple[str, str]]:
        """The operators that lack the same types share a line."""
        lacking: dict[str, list[str]] = {}
        rows = (row for row in self.rows if row.verdict == "unsupported")
        for operator, own in groupby(rows, lambda row: row.operator):
            lacking.setdefault(", ".join(row.type for row in own), []).append(operator)
        for types, operators in lacking.items():
            yield "unsupported", f"in {types}: {' '.join(operators)}"


def _verdict_text(row: Row | CaseResult) -> str:
    return row.verdict + ", widened" * row.widened


def _plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity or NaN, so they become the strings "inf" and "nan"."""
    return {
        key: str(x) if isinstance(x, float) and not math.isfinite(x) else x for key, x in fields
    }
