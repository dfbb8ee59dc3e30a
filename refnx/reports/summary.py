"""The words of a report: the verdict, what it means for the outputs, the next step, the evidence.

The terminal and the HTML page show the same.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from ..errors import printable
from .content import FAR, VERDICTS, Content, NodeReport, Table
from .outputs import OutputSummary

Rows: TypeAlias = list[tuple[str, list[str]]]

_MEANINGS = {
    "fault": "the run has a result that no correct kernel gives",
    "range": "the kernels are right, but a type cannot hold the model's values",
    "precision": "the run computes less precisely than the model's types promise",
    "ok": "each node that was judged is right, to within rounding",
    "unjudged": "the dump holds too little to tell whether the run is right",
}


def headline(report: Content) -> str:
    """The verdict, which is about the nodes, with what the outputs add to it."""
    if not (warning := _warning(report)):
        return report.verdict
    return f"{report.verdict}, {'but' if report.verdict == 'ok' else 'and'} {warning}"


def colour(report: Content) -> str:
    """The verdict whose colour the headline takes. It is never green over ruined outputs."""
    return "fault" if _warning(report) and not report.findings else report.verdict


def meaning(report: Content) -> str:
    if report.verdict == "ok" and _warning(report):
        return report.meaning or "no node is wrong on its own inputs"
    return report.meaning or _MEANINGS[report.verdict]


def tally(report: Content) -> str:
    counts = report.counts
    parts = (f"{n} {verdict}" for verdict, n in counts.items() if n or verdict == "unjudged")
    return f"{len(report.nodes)} node{'s' * (len(report.nodes) != 1)}: {', '.join(parts)}"


def lead(report: Content) -> Rows:
    effects = [*_effects(report), *(section.effect for section in report.sections)]
    return _printable([("outputs", effects), ("what to do", _advice(report))])


def evidence(report: Content) -> Rows:
    found: list[tuple[str, Iterable[str]]] = []
    if report.first_bad is not None:
        bad = report.nodes[report.first_bad]
        also = f" (also fits: {', '.join(bad.other_causes)})" if bad.other_causes else ""
        kinds = Counter((n.verdict, n.op, n.cause) for n in report.findings if n is not bad)
        found += [
            (f"first bad {'region' if _region(report, bad) else 'node'}", [label(report, bad)]),
            ("cause", [f"{bad.cause or 'unknown'}{also}", bad.detail]),
            ("others", [_kind(*kind, count) for kind, count in kinds.most_common()]),
        ]
    found.append(("to the baseline", _lines(report.baseline_outputs or ())))
    found.append((f"to {_reference(report)}", _lines(report.outputs)))
    found += [(section.title, section.lines) for section in report.sections]
    found += [("kept because", _reasons(report)), ("notes", report.notes)]
    return _printable(found)


def tables(report: Content) -> list[Table]:
    kept = [(n.name, n.op, n.figures["kept_because"]) for group in _kept(report) for n in group]
    why = Table("Why the repair keeps each node", ["name", "op", "reason"], kept)
    found = (*(section.table for section in report.sections), why)
    return [table for table in found if table and table.rows]


def label(report: Content, node: NodeReport) -> str:
    if region := _region(report, node):
        return f"{len(region)} nodes, {region[0]} to {region[-1]}"
    return f"{node.name} ({node.op})"


def _region(report: Content, node: NodeReport) -> list[str]:
    """A region's last node carries its verdict, but is no likelier to be wrong than the others.

    An overflow is the node's own, and constants cannot be to blame.
    """
    constants = {report.nodes[index].name for index in report.constant_nodes}
    region = [name for name in node.figures.get("region") or () if name not in constants]
    return region if len(region) > 1 and node.verdict != "range" else []


def _compared(report: Content) -> tuple[Sequence[OutputSummary], str]:
    """The outputs that matter most to the user, and what they are measured against."""
    if report.baseline_outputs is not None:
        return report.baseline_outputs, "the baseline"
    return report.outputs, _reference(report)


def _reference(report: Content) -> str:
    return "the original" if report.command == "forecast" else "the reference"


def _warning(report: Content) -> str:
    outputs, against = _compared(report)
    if report.over_budget:
        return "over the budget" if outputs else "the budget cannot be checked"
    far = outputs and report.budget is None and report.loss > FAR
    # A finding has raised the alarm already, and a forecast has a budget of its own.
    quiet = report.command == "audit" and not report.findings
    return f"the outputs are far from {against}" if far and quiet else ""


def _effects(report: Content) -> Iterator[str]:
    outputs, against = _compared(report)
    if not outputs:
        if report.command == "audit":
            yield f"The dump holds no output to compare with {against}."
        return
    worst = max(outputs, key=lambda output: (output.loss, output.both_non_finite or 0))
    prefix = "Converted as it is, " if report.command == "forecast" else ""
    budget = "" if report.budget is None else f" The budget is {report.budget:g}."
    if report.verdict == "range" and against == "the reference":
        same = "The reference has the same types"
        yield f"They may be ruined. {same}, so only {report.wider} can tell."
        if not (worst.loss or worst.both_non_finite or budget):
            return
    yield f"{prefix}{worst.effect(against)}{budget}"


def _advice(report: Content) -> list[str]:
    if report.advice:
        return [report.advice]
    own = [] if report.first_bad is None else [report.nodes[report.first_bad].advice]
    if found := list(filter(None, [*own, *(section.advice for section in report.sections)])):
        return found
    if report.verdict == "unjudged" or not _compared(report)[0]:
        return ["Dump more of the tensors, the model's outputs among them, and audit again."]
    if _warning(report) and report.baseline_outputs is None:
        return ["Give the f32 original as --baseline, to see whether the outputs have suffered."]
    if _warning(report):
        return ["Look for where the drift begins, in the chart that --html draws."]
    if report.command == "audit" and report.baseline_outputs is None:
        return [
            "Nothing. If this model was converted from another, --baseline shows what that cost."
        ]
    return ["Nothing."]


def _lines(outputs: Sequence[OutputSummary]) -> list[str]:
    return [line for x in sorted(outputs, key=lambda x: -x.loss) for line in x.lines()]


def _kept(report: Content) -> list[list[NodeReport]]:
    """The nodes that a repair keeps, by their reason: findings first, and constants last."""
    constants, groups = set(report.constant_nodes), defaultdict(list)
    nodes = report.nodes
    for index in sorted(
        range(len(nodes)), key=lambda i: (-VERDICTS.index(nodes[i].verdict), i in constants)
    ):
        if reason := nodes[index].figures.get("kept_because"):
            groups[reason].append(nodes[index])
    return list(groups.values())


def _reasons(report: Content) -> Iterator[str]:
    for first, *more in _kept(report):
        others = f" and {len(more)} more" if more else ""
        yield f"{first.name}{others}: {first.figures['kept_because']}"


def _kind(verdict: str, op: str, cause: str | None, count: int) -> str:
    return f"{count} {op}: {verdict}" + (f", {cause}" if cause else "")


def _printable(rows: Iterable[tuple[str, Iterable[str]]]) -> Rows:
    shown = ((title, [printable(line) for line in lines if line]) for title, lines in rows)
    return [(title, lines) for title, lines in shown if lines]
