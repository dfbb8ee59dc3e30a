"""The audit of one sample, as a report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from softfloat.protocol import Array

from ..arguments import Progress
from ..execution.executor import Step
from ..graph.ir import Model, Node
from ..graph.values import FORMAT_OF
from ..judging.finding import Finding
from ..judging.metrics import masked
from ..reports.content import FINDINGS, Chart, Content, NodeReport, Section, constant_nodes, name_of
from ..reports.outputs import OutputSummary, summarise
from ..reports.pictures import Pictures, pictures_of
from ..runners.capture import warnings_of
from .advice import advice_for
from .baseline import Baseline
from .drift import drift
from .flips import flips_section
from .graph_audit import GraphAudit, NodeResult

_PICTURES = 6


def sample_report(
    model: Model, audit: GraphAudit, baseline: Baseline | None, progress: Progress | None
) -> Content:
    plan, dump = audit.plan, audit.dump
    drawn = {name: dump.tensors[name] for name in plan.random_outputs if name in dump.tensors}
    reference = plan.execute(audit.engine, {**audit.feeds, **drawn})
    output_names = {port.name for port in plan.graph.outputs}
    outputs: list[OutputSummary] = []
    drifts: dict[Node, float | None] = {}
    masks: list[int] = []

    def after(step: Step, actual: Mapping[str, Array]) -> None:
        expected = next(reference).arrays()
        if any(x.dtype in FORMAT_OF and masked(x).any() for x in actual.values()):
            masks.append(len(drifts))
        drifts[step.node] = drift(expected, actual)
        outputs.extend(
            summarise(n, expected[n], x, model.output_metrics)
            for n, x in actual.items()
            if n in output_names
        )
        if progress:
            progress(len(drifts), len(plan.steps))

    audit.run(after)
    more: dict[str, str] = {}
    figures = {node: {"drift": distance} for node, distance in drifts.items()}
    sections = [flips_section(audit)]
    if record := dump.record:
        line = f"{record.get('runner')}: {record.get('device')}"
        sections.append(Section("run", [line], {"run": record}))
    if len(drawn) < len(plan.random_outputs):
        effect = "The model draws random numbers that the dump lacks, so outputs may differ freely."
        sections.append(Section(effect=effect))
    if baseline:
        distances = baseline.drifts(audit)
        more["baseline_drift"] = "drift from the baseline"
        for node in figures:
            figures[node]["baseline_drift"] = distances.get(node)
    content = Content(
        command="audit",
        model=str(model),
        nodes=[_node(node, result, figures[node]) for node, result in audit.results.items()],
        outputs=outputs,
        output_nodes=[
            i for i, step in enumerate(plan.steps) if output_names.intersection(step.node.outputs)
        ],
        constant_nodes=constant_nodes(plan),
        mask_nodes=masks,
        notes=_notes(audit),
        sections=sections,
        columns=columns(more),
        charts=[replace(error_chart(more), instead=dict.fromkeys(masks))],
    )
    return replace(content, pictures=_pictures(content, audit))


def columns(drifts: Mapping[str, str] = {}) -> dict[str, str]:
    """`drifts` are further figures, with their labels."""
    errors = {"error": "error added", "limit": "allowed", "drift": "drift", **drifts}
    return errors | {"evidence": "evidence", "match": "match", "detectable_gain": "blind spot"}


def error_chart(drifts: Mapping[str, str] = {}) -> Chart:
    series = {"error": "error that the node adds", "drift": "drift from the reference", **drifts}
    return Chart("Relative L2 error along the graph", series, ("limit", "what rounding allows"))


def _node(node: Node, result: NodeResult, drifts: Mapping[str, float | None]) -> NodeReport:
    steps = result.steps
    evidence = "region" if len(steps) > 1 else "node" if steps else None
    report = node_report(name_of(node), node.op, result.finding, evidence, drifts)
    if len(steps) < 2 or steps[-1].node is not node:
        return report
    region = [name_of(step.node) for step in steps]
    return replace(report, figures={**report.figures, "region": region})


def node_report(
    name: str, op: str, finding: Finding, evidence: str | None, figures: Mapping[str, Any]
) -> NodeReport:
    cause, *others = finding.causes or (None,)
    return NodeReport(
        name=name,
        op=op,
        verdict=finding.verdict,
        cause=cause,
        other_causes=list(filter(None, others)),
        detail=finding.detail,
        advice=advice_for(cause) if finding.verdict in FINDINGS else "",
        figures={
            "error": finding.error,
            "limit": finding.limit,
            **figures,
            "evidence": "weak" if finding.weak else evidence,
            "match": finding.match,
            "detectable_gain": finding.blind_spot.gain,
            "detectable_element": finding.blind_spot.element,
            "region": None,
        },
    )


def _pictures(content: Content, audit: GraphAudit) -> dict[int, Pictures]:
    """For the first bad node, and the first of a few other kinds."""
    pictures, kinds, first = {}, set(), content.first_bad
    for index, node in sorted(enumerate(content.nodes), key=lambda item: item[0] != first):
        kind = node.verdict, node.op, node.cause
        if node.verdict in FINDINGS and node.figures["error"] and kind not in kinds:
            region = audit.region_of(index)
            pictures[index] = pictures_of(region.expected, region.actual)
            kinds.add(kind)
        if len(pictures) == _PICTURES:
            break
    return pictures


def _notes(audit: GraphAudit) -> list[str]:
    notes, results = warnings_of(audit.dump.record), audit.results.values()
    if together := sum(len(result.steps) > 1 for result in results):
        notes.append(
            f"The dump lacks tensors, so {together} nodes are judged in regions. That is weaker "
            "evidence, and cannot place an error within its region."
        )
    if limits := [each.finding.limit for each in results if each.finding.weak]:
        limit = max(filter(None, limits), default=0)
        notes.append(
            f"For {len(limits)} nodes the evidence is weak: a correct replay stands in for "
            f"bounds, and a relative error of up to {limit:.1g} would pass unseen."
        )
    return notes
