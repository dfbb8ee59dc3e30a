"""Rewrites the table in docs/reference/operators.md from the operators' docstrings.

Run it as `python -m tools.operator_table`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from refnx.operators.registry import OPERATORS, OPSETS, Operator

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "operators.md"
MARK = "<!-- `python -m tools.operator_table` writes everything below. -->\n"


def _recipe(version: Operator) -> str:
    text = " ".join((version.function.__doc__ or "").split()).replace("|", "\\|")
    # Two asterisks with no space beside them would be read as emphasis.
    return text.replace("**", "\\*\\*")


def _rows(domain: str) -> Iterator[tuple[str, str, str]]:
    """(operator, opsets, recipe). Versions follow each other from the newest."""
    known = OPSETS[domain]
    for name in sorted(name for own, name in OPERATORS if own == domain):
        last = known[-1]
        for recipe, versions in groupby(OPERATORS[domain, name], _recipe):
            first = max([*versions][-1].since, known[0])
            yield name, f"{first}-{last}" if first < last else str(first), recipe
            last = first - 1


def tables() -> str:
    lines = []
    for domain in OPSETS:
        rows = list(_rows(domain))
        lines += ["", f"## {domain or 'Standard'} operators", ""]
        lines += ["| operator | opsets | recipe |", "| --- | --- | --- |"]
        lines += [f"| {name} | {opsets} | {recipe or 'Exact.'} |" for name, opsets, recipe in rows]
    return "\n".join(lines) + "\n"


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
