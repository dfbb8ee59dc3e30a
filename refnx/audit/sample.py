"""The audit of one sample, as a report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from softfloat.protocol import Array

from ..errors import listed
from ..model.graph import Model, Node
from ..plan import Step
from ..reports.outputs import OutputSummary, summarise
from ..reports.pictures import pictures_of
from ..reports.report import FINDINGS, Chart, NodeReport, Report, Section
from .advice import advice_for
from .drift import drift, from_baseline, traced
from .dumps import foreign
from .walk import Outcome, Walk

_PICTURES = 6


def audited(
    model: Model, walk: Walk, baseline: Model | None, progress: Callable[[int, int], None] | None
) -> Report:
    plan, dump = walk.plan, walk.dump
    drawn = {name: dump.tensors[name] for name in plan.random_outputs if name in dump.tensors}
    reference = traced(plan, walk.engine, {**walk.feeds, **drawn})
    output_names = {port.name for port in plan.graph.outputs}
    outputs: list[OutputSummary] = []
    drifts: dict[Node, float | None] = {}

    def after(step: Step, actual: Mapping[str, Array]) -> None:
        _, expected = next(reference)
        drifts[step.node] = drift(expected, actual)
        outputs.extend(summarise(n, expected[n], x) for n, x in actual.items() if n in output_names)
        if progress:
            progress(len(drifts), len(plan.steps))

    walk.run(after)
    columns = {"error": "error added", "limit": "allowed", "drift": "drift"}
    series = {"error": "error that the node adds", "drift": "drift from the reference"}
    figures = {node: {"drift": distance} for node, distance in drifts.items()}
    sections = [Section("run", "run", _described(dump.record), dump.record)] * bool(dump.record)
    if baseline:
        distances, section = from_baseline(walk, baseline)
        sections.append(section)
        columns["baseline_drift"] = series["baseline_drift"] = "drift from the baseline"
        for node in figures:
            figures[node]["baseline_drift"] = distances.get(node)
    report = Report(
        command="audit",
        model=str(model),
        nodes=[_node(node, outcome, figures[node]) for node, outcome in walk.outcomes.items()],
        outputs=outputs,
        notes=_notes(model, walk),
        sections=sections,
        columns=columns | {"evidence": "evidence", "match": "match"},
        charts=[
            Chart("Relative L2 error along the graph", series, ("limit", "what rounding allows"))
        ],
    )
    return _with_pictures(report, walk)


def _name(node: Node) -> str:
    return node.name or next(iter(node.outputs), "")


def _node(node: Node, outcome: Outcome, drifts: Mapping[str, float | None]) -> NodeReport:
    finding, steps = outcome.finding, outcome.steps
    cause, *others = finding.causes or (None,)
    evidence = "weak" if finding.weak else "region" if len(steps) > 1 else "node" if steps else None
    ends_region, detail = len(steps) > 1 and steps[-1].node is node, finding.detail
    if ends_region:
        detail += f" This covers a region of {len(steps)} nodes, from {steps[0].node}."
    return NodeReport(
        name=_name(node),
        op=node.op,
        verdict=finding.verdict,
        cause=cause,
        other_causes=list(filter(None, others)),
        detail=detail.strip(),
        advice=advice_for(cause) if finding.verdict in FINDINGS else "",
        figures={
            "error": finding.error,
            "limit": finding.limit,
            **drifts,
            "evidence": evidence,
            "match": finding.match,
            "region": [_name(step.node) for step in steps] if ends_region else None,
        },
    )


def _with_pictures(report: Report, walk: Walk) -> Report:
    """For the first bad node, and the first of a few other kinds."""
    nodes, outcomes, kinds = list(report.nodes), list(walk.outcomes.values()), set()
    first = report.first_bad
    for index in sorted(range(len(nodes)), key=lambda index: nodes[index] is not first):
        node = nodes[index]
        kind = node.verdict, node.op, node.cause
        if node.verdict in FINDINGS and node.figures["error"] and kind not in kinds:
            region = walk.region(outcomes[index].target)
            nodes[index] = replace(node, pictures=pictures_of(region.expected, region.actual))
            kinds.add(kind)
        if len(kinds) == _PICTURES:
            break
    return replace(report, nodes=nodes)


def _described(record: Mapping[str, object]) -> list[str]:
    return [f"{record.get('runner')}: {record.get('device')}"]


def _notes(model: Model, walk: Walk) -> list[str]:
    notes, record, outcomes = [], walk.dump.record, walk.outcomes.values()
    if isinstance(changed := record.get("changed_by_exposing"), dict) and changed:
        name, summary = next(iter(changed.items()))
        notes.append(
            f"Exposing the intermediates changes output {name!r} ({summary}), so a plain run "
            "computes otherwise. Audit that too, with --keep outputs."
        )
    if isinstance(names := record.get("contradicted"), list) and names:
        notes.append(
            f"The dump contradicts itself: {listed(names, 3)} is not finite, but a later node "
            "read finite values."
        )
    if together := sum(len(outcome.steps) > 1 for outcome in outcomes):
        notes.append(
            f"The dump lacks tensors, so {together} nodes are judged in regions. That is weaker "
            "evidence, and cannot place an error within its region."
        )
    if limits := [each.finding.limit for each in outcomes if each.finding.weak]:
        limit = max(filter(None, limits), default=0)
        notes.append(
            f"For {len(limits)} nodes the evidence is weak: an honest replay stands in for "
            f"bounds, and a relative error of up to {limit:.1g} would pass unseen."
        )
    if unknown := foreign(model, walk.dump):
        notes.append(f"The model has no tensor {listed(unknown, 3)}, which the dump holds.")
    return notes
