"""The audit of a capture, as a report."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...arguments import FileName, Progress, checked_path, share_of
from ...errors import RefnxError
from ...execution.executor import execute
from ...execution.plan import Plan
from ...judging.finding import Finding
from ...reports.content import FINDINGS, Content, NodeReport, Section
from ...reports.files import require_writable, write_reports
from ...reports.outputs import OutputSummary, summarise
from ...reports.pictures import pictures_of
from ...reports.report import AuditReport
from ...storage.atomic import require_empty
from ...storage.captures import DATA, GRAPH, INDEX, Call, Capture, is_capture
from ..baseline import require_budget
from ..drift import drift
from ..sample_report import columns, error_chart, node_report
from .call_audit import CallAudit
from .scripts import write_script

_LOSS_SCALE = "Scale the loss, as torch.amp.GradScaler does, or train in bfloat16."


def capture_among(outputs: object) -> Path | None:
    items: Any = outputs if isinstance(outputs, list | tuple) else [outputs]
    found = list(filter(is_capture, items))
    if found and len(items) > 1:
        raise RefnxError("a capture is a whole run, so give it alone")
    return Path(found[0]) if found else None


def require_places(
    folder: Path | None, json: FileName | None, html: FileName | None, extract: FileName | None
) -> None:
    sources = [folder / name for name in (INDEX, GRAPH, DATA)] if folder else []
    require_writable(json=json, html=html, sources=sources)
    if extract:
        require_empty(checked_path(extract, "extract"))


def audit_capture(
    folder: Path,
    *,
    json: FileName | None = None,
    html: FileName | None = None,
    extract: FileName | None = None,
    budget: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> AuditReport:
    require_places(folder, json, html, extract)
    require_budget(budget)
    capture = Capture(folder)
    audit = CallAudit(capture, threads)
    with np.errstate(all="ignore"):
        audit.run(share_of(progress, 0, 1))
        content = replace(_content(audit), budget=budget)
        if (index := content.first_bad) is not None and (target := audit.targets.get(index)):
            expected, actual = audit.values_of(index, [target])[target], capture[target]
            if content.nodes[index].figures["error"] and expected.shape == actual.shape:
                content = replace(content, pictures={index: pictures_of(expected, actual)})
            if extract:
                write_script(Path(extract), audit, index, content.nodes[index])
    return write_reports(content, json=json, html=html)


def _content(audit: CallAudit) -> Content:
    capture = audit.capture
    drifts, outputs = _forward_pass(audit)
    pairs = enumerate(zip(capture.calls, audit.findings, strict=True))
    ends = set(capture.outputs.values())
    line = f"PyTorch {capture.run.get('torch')}: {capture.run.get('device')}"
    content = Content(
        command="audit",
        model=str(capture.run.get("model")),
        nodes=[_node(call, finding, drifts.get(index)) for index, (call, finding) in pairs],
        outputs=outputs,
        output_nodes=[i for i, call in enumerate(capture.calls) if ends.intersection(call.results)],
        wider="a run in f32",
        notes=_notes(audit),
        sections=[Section("run", [line], {"run": capture.run})],
        columns=columns(),
        charts=[error_chart()],
    )
    # The usual words speak of dumps and baselines.
    if content.verdict == "unjudged":
        meaning = "the run's last operators could not be judged"
        advice = "Give a plain twin of the model as spec=, so that its own kernels are judged."
        return replace(content, meaning=meaning, advice=advice)
    return content if content.findings else replace(content, advice="Nothing.")


def _forward_pass(audit: CallAudit) -> tuple[dict[int, float | None], list[OutputSummary]]:
    """The run against the reference alone, which takes over only what it cannot compute."""
    capture, graph = audit.capture, audit.plan.graph
    calls = (i for i, call in enumerate(capture.calls) if not call.backward and not call.twin)
    nodes = tuple(step.node for index in calls for step in audit.steps[index])
    labels = {tensor: name for name, tensor in capture.outputs.items()}
    drifts: dict[int, float | None] = {}
    outputs = []
    # It ends where the two part ways, as when they select other numbers of elements.
    with suppress(RefnxError, KeyError):
        steps = Plan(replace(graph, nodes=nodes), audit.opsets).steps
        for executed in execute(steps, audit.engine, audit.arrays):
            expected = executed.arrays()
            actual = {name: capture[name] for name in expected if name in capture}
            if (distance := drift(expected, actual)) is not None:
                index = int(executed.step.node.name)
                drifts[index] = max(distance, drifts.get(index) or 0)
            outputs += [
                summarise(labels[n], expected[n], x) for n, x in actual.items() if n in labels
            ]
    return drifts, outputs


def _node(call: Call, finding: Finding, distance: float | None) -> NodeReport:
    evidence = None if finding.verdict == "unjudged" else "region" if call.twin else "node"
    place = {"module": call.module, "source": call.line, "backward": call.backward}
    node = node_report(call.name, call.op, finding, evidence, {"drift": distance, **place})
    if call.backward and node.cause == "underflow":
        return replace(node, advice=_LOSS_SCALE)
    return replace(node, advice=node.advice.replace("writes a model", "writes a script"))


def _notes(audit: CallAudit) -> list[str]:
    pairs = list(zip(audit.capture.calls, audit.findings, strict=True))
    unjudged = Counter(call.op for call, finding in pairs if finding.verdict == "unjudged")
    notes = []
    if unjudged:
        kinds = ", ".join(f"{count} {op}" for op, count in unjudged.most_common(6))
        notes.append(f"Unjudged: {kinds}{', and others' * (len(unjudged) > 6)}.")
    weak = [f.limit or 0 for _, f in pairs if f.weak and f.verdict not in ("unjudged", *FINDINGS)]
    if weak and (limit := max(weak)) < math.inf:
        notes.append(
            f"For {len(weak)} nodes a correct replay stands in for bounds, and a relative error of "
            f"up to {limit:.1g} would pass unseen."
        )
    return notes
