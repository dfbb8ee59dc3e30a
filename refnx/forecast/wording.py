"""A forecast's results as a report."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..graph.ir import Node
from ..reports.content import Chart, Content, NodeReport, Section, name_of
from ..reports.outputs import OutputSummary
from .diagnosis import Diagnosis
from .flips import guilty_constant
from .repair import Repair
from .search import Selection
from .subject import Subject
from .suspects import Suspect, cost_of

_ADVICE = {
    "overflow": "Keep it in f32 with the nodes that read the large values, as --repair does.",
    "underflow": "Keep it in f32 with the nodes that read the small values, as --repair does.",
    "integer-flip": "Keep the nodes that lead to the decision in f32, as --repair does.",
    "rounding": "Keep it in f32, as --repair does, or allow a larger --budget.",
}


def content_of(
    subject: Subject,
    diagnosis: Diagnosis,
    selection: Selection,
    outputs: Sequence[OutputSummary],
    expected: Mapping[str, Mapping[str, float]],
    repair: Repair | None,
    *,
    gpu: str,
    budget: float,
    seeded: bool,
) -> Content:
    target = subject.target.name
    details = {
        suspect: _detail(subject, suspect, diagnosis)
        for suspect in (*diagnosis.problems, *diagnosis.close, *diagnosis.harmless)
    }
    by_node = defaultdict(list)
    for suspect in details:
        by_node[suspect.node].append(suspect)
    rounding = selection.kept - diagnosis.kept if selection.before > budget else ()
    nodes = [
        _node(subject, diagnosis, node, {s: details[s] for s in by_node[node]}, rounding)
        for node in subject.model.graph.nodes
    ]
    labels = {"wide": "wide accumulator", "narrow": f"{target} accumulator", "tensor_cores": gpu}
    lines = [
        f"{name}: " + ", ".join(f"{labels[key]} {_error(x)}" for key, x in errors.items())
        for name, errors in list(expected.items())[: 2 if selection.kept else 1]
    ]
    close = sorted(diagnosis.close, key=lambda suspect: -subject.peak([suspect.tensor]))
    settings = {"to": target, "gpu": gpu, "budget": budget, "samples": len(subject.samples)}
    sections = [
        Section(data={"settings": settings}),
        _causes(subject, diagnosis, selection, details),
        Section(
            "close to overflow",
            [f"{name_of(s.node)} ({s.node.op}): {details[s]}" for s in close],
            {"close": [name_of(suspect.node) for suspect in close]},
        ),
        Section("relative L2", lines, {"expected_error": expected}),
        _repair(repair, target, budget),
    ]
    return Content(
        command="forecast",
        model=str(subject.model),
        nodes=nodes,
        outputs=outputs,
        notes=list(_notes(subject, nodes, diagnosis, expected["repaired"], budget, seeded)),
        sections=sections,
        columns={"peak": "largest value", "headroom": "headroom", "error": "relative L2"},
        charts=[
            Chart("The largest value of each node in f32", {"peak": "largest value"}),
            Chart("The error of each node, once overflows are cured", {"error": "relative L2"}),
        ],
    )


def _error(error: float) -> str:
    return "not finite" if error == math.inf else f"{error:.2g}"


def _detail(subject: Subject, suspect: Suspect, diagnosis: Diagnosis) -> str:
    target, name, weights = subject.target, suspect.tensor, subject.graph.weights
    peak = subject.peak([name])
    what = "Its result" if name in suspect.node.outputs else f"Its input {name!r}"
    what = f"The constant {name!r}" if name in weights else what
    if suspect.cause == "close":
        return f"{what} reaches {peak:.5g}, a headroom of {target.largest / peak:.2f}×."
    if suspect.cause == "overflow":
        text = f"{what} reaches {peak:.5g}, and {target.name} ends at {target.largest:.5g}."
    elif suspect.cause == "underflow" and name in weights and weights[name].size == 1:
        text = f"{_rounding_of(subject, name)}."
    elif suspect.cause == "underflow":
        text = f"{what} has values below {target.smallest_normal:.2g}, which lose bits or vanish."
    else:
        text = f"{100 * min(diagnosis.errors[name], 1):.2g}% of its results change."
        if suspect in diagnosis.problems and (constant := guilty_constant(subject, suspect)):
            text += f" {_rounding_of(subject, constant)}, which is enough to flip them."
    if suspect not in diagnosis.problems:
        return f"{text} The outputs do not feel it."
    return text


def _rounding_of(subject: Subject, name: str) -> str:
    before, after = subject.graph.weights[name].item(), subject.narrow_weight(name).item()
    return f"The constant {name!r} goes from {before:.7g} to {after:.7g}"


def _node(
    subject: Subject,
    diagnosis: Diagnosis,
    node: Node,
    details: Mapping[Suspect, str],
    rounding: Collection[Node],
) -> NodeReport:
    costs = {s: diagnosis.problems[s] for s in details if s in diagnosis.problems}
    causes = list(dict.fromkeys(s.cause for s in sorted(costs, key=lambda s: -costs[s])))
    verdict, detail = "range" if costs else "ok", " ".join(details.values())
    if node in rounding and not costs:
        verdict, causes = "precision", ["rounding"]
        detail += " Its rounding is among those that take the outputs over the budget."
    if node.subgraphs():
        verdict, detail = "unjudged", "Subgraphs are left in f32."
    peak = subject.peak(node.outputs) if subject.wide(node.outputs) else None
    errors = [diagnosis.errors[name] for name in node.outputs if name in diagnosis.errors]
    return NodeReport(
        name=name_of(node),
        op=node.op,
        verdict=verdict,
        cause=next(iter(causes), None),
        other_causes=causes[1:],
        detail=detail.strip(),
        advice=_ADVICE[causes[0]] if causes else "",
        figures={
            "peak": peak,
            "headroom": subject.target.largest / peak if peak else None,
            "error": max(errors, default=None) if peak is not None or any(errors) else None,
            "error_alone": max(costs.values(), default=None),
        },
    )


def _causes(
    subject: Subject, diagnosis: Diagnosis, selection: Selection, details: Mapping[Suspect, str]
) -> Section:
    """Like problems are measured together. An error beyond 1 has lost all, and counts as 1."""
    groups = defaultdict(list)
    for suspect in diagnosis.problems:
        groups[suspect.cause, suspect.node.op].append(suspect)
    causes: list[dict[str, Any]] = []
    for (cause, op), group in groups.items():
        worst = max(group, key=diagnosis.problems.__getitem__)
        error = diagnosis.problems[worst]
        error = cost_of(subject, group) if len(group) > 1 and error < math.inf else error
        names = list(dict.fromkeys(name_of(suspect.node) for suspect in group))
        where = f"{len(names)} {op} nodes, such as " if len(names) > 1 else f"{op} "
        text = f"{cause} at {where}{name_of(worst.node)}. {details[worst]}"
        causes.append({"cause": cause, "op": op, "nodes": names, "error": error, "detail": text})
    text = "rounding in all the other nodes"
    causes.append(
        {"cause": "rounding", "op": None, "nodes": [], "error": selection.before, "detail": text}
    )
    causes.sort(key=lambda cause: -cause["error"])
    total = sum(min(cause["error"], 1) ** 2 for cause in causes)
    for entry in causes:
        entry["share"] = min(entry["error"], 1) ** 2 / total if total else 0.0
    lines = [f"{c['share']:.0%} (alone: {_error(c['error'])}) {c['detail']}" for c in causes]
    return Section("share of error", lines if groups else [], {"causes": causes})


def _repair(repair: Repair | None, target: str, budget: float) -> Section:
    if repair is None:
        return Section(data={"repair": None})
    wrote = f"wrote {repair.path}, with {len(repair.kept)} of its nodes in f32"
    if repair.narrow_work is not None:
        wrote += f" and {repair.narrow_work:.1%} of the products' work in {target}"
    if repair.met:
        result = f"its error of {repair.error:.2g} meets the budget of {budget:g}"
    else:
        result = f"the budget of {budget:g} cannot be met: the best found is {_error(repair.error)}"
    return Section(
        "repair", [wrote, result], {"repair": asdict(repair) | {"path": str(repair.path)}}
    )


def _notes(
    subject: Subject,
    nodes: Sequence[NodeReport],
    diagnosis: Diagnosis,
    errors: Mapping[str, float],
    budget: float,
    seeded: bool,
) -> Iterator[str]:
    target = subject.target.name
    if seeded:
        yield "Inputs came from a seed. Real ones may give other ranges: pass some with --inputs."
    if errors["wide"] <= budget < errors["narrow"]:
        yield f"A GPU that accumulates in {target} will exceed the budget of {budget:g}."
    if count := len({suspect.node for suspect in diagnosis.harmless}):
        yield f"Overflows or flips do no harm in {count} of the nodes, as with masks."
    left = (n for n in subject.graph.nodes if n not in subject.narrowable)
    if ops := Counter(n.op for n in left if subject.wide([*n.reads(), *n.outputs])):
        kinds = ", ".join(f"{count} {op}" for op, count in ops.most_common())
        yield f"These cannot be converted to {target} in this model, and stay f32: {kinds}."
