"""The report that users hold. Every name here without an underscore is public."""

from rich.table import Table

from .content import Content
from .summary import headline, tally
from .terminal import screen


class AuditReport:
    """What an audit or a forecast found. `rich.print` shows it as the command does."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self.verdict = content.verdict
        self.nodes = list(content.nodes)
        self.findings = content.findings
        self.first_bad = None if content.first_bad is None else self.nodes[content.first_bad]
        self.notes = list(content.notes)
        self.over_budget = content.over_budget

    def json(self) -> str:
        """The text that `--json` writes."""
        return self._content.json()

    def __repr__(self) -> str:
        return f"<Report: {headline(self._content)} ({tally(self._content)})>"

    def __rich__(self) -> Table:
        return screen(self._content)
