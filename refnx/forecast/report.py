"""A forecast's results as a report."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ..execution.plan import Plan
from ..graph.ir import Node
from ..operators.traits import Trait
from ..reports.content import Content, NodeReport, Section, constant_nodes, name_of
from ..reports.outputs import OutputSummary, error_text
from .charts import charts_of, peaks_beside_masks
from .diagnosis import Diagnosis
from .integer_flips import flipping_constant
from .kept_reasons import reasons_kept
from .profile import Profile
from .range_hazards import MOST_CONFIRMED, Hazard, output_error
from .repair import Repair, outcome_text
from .search import SearchResult

_UNTRIED = f" It was not tried alone, after {MOST_CONFIRMED} findings of its kind."
_ADVICE = {
    "overflow": "Keep it in f32 with the nodes that read the large values, as --repair does.",
    "underflow": "Keep it in f32 with the nodes that read the small values, as --repair does.",
    "integer-flip": "Keep the nodes that lead to the decision in f32, as --repair does.",
    "rounding": "Keep it in f32, as --repair does, or allow a larger --budget.",
}


def content_of(
    profile: Profile,
    diagnosis: Diagnosis,
    selection: SearchResult,
    outputs: Sequence[OutputSummary],
    expected: Mapping[str, Mapping[str, float]],
    repair: Repair | None,
    *,
    gpu: str,
    budget: float,
    seeded: bool,
) -> Content:
    target = profile.type_name
    harmless = " This does not affect the outputs."
    details = {s: _detail(profile, s, diagnosis) for s in (*diagnosis.problems, *diagnosis.close)}
    details |= {s: _detail(profile, s, diagnosis) + _UNTRIED for s in diagnosis.untried}
    details |= {s: _detail(profile, s, diagnosis) + harmless for s in diagnosis.insignificant}
    by_node = defaultdict(list)
    for hazard in details:
        by_node[hazard.node].append(hazard)
    rounding = selection.kept - diagnosis.kept if selection.before > budget else ()
    reasons = reasons_kept(profile, diagnosis, selection, repair.kept) if repair else {}
    nodes, untried = [], {hazard.node for hazard in diagnosis.untried}
    for node in profile.model.graph.nodes:
        report = _node(profile, diagnosis, node, {s: details[s] for s in by_node[node]}, rounding)
        if node in untried and report.verdict == "ok":
            report = replace(report, verdict="unjudged")
        nodes.append(replace(report, figures={**report.figures, "kept_because": reasons.get(node)}))
    labels = {"wide": "wide accumulator", "narrow": f"{target} accumulator", "tensor_cores": gpu}
    lines = [
        f"{name}: " + ", ".join(f"{labels[key]} {error_text(x)}" for key, x in errors.items())
        for name, errors in list(expected.items())[: 2 if selection.kept else 1]
    ]
    close = sorted(diagnosis.close, key=lambda hazard: -profile.peak([hazard.tensor]))
    settings = {"to": target, "gpu": gpu, "budget": budget, "samples": len(profile.samples)}
    sections = [
        Section(data={"settings": settings}),
        _causes(profile, diagnosis, selection, details),
        Section(
            "close to overflow",
            [f"{name_of(s.node)} ({s.node.op}): {details[s]}" for s in close],
            {"close": [name_of(hazard.node) for hazard in close]},
        ),
        Section("relative L2", lines, {"expected_error": expected}),
        _repair(repair, target, budget),
    ]
    beside_masks = peaks_beside_masks(profile)
    content = Content(
        command="forecast",
        model=str(profile.model),
        nodes=nodes,
        outputs=outputs,
        constant_nodes=constant_nodes(Plan(profile.model.graph, profile.model.opsets)),
        notes=list(_notes(profile, diagnosis, expected["repaired"], budget, seeded)),
        sections=sections,
        columns={"peak": "largest value", "headroom": "headroom", "error": "relative L2"},
        charts=charts_of(profile, beside_masks, budget),
        mask_nodes=beside_masks.keys(),
    )
    meaning = {
        "range": f"{target} cannot hold this model's values",
        "precision": f"rounding to {target} takes the outputs over the budget of {budget:g}",
        "ok": f"in {target}, the outputs stay within the budget of {budget:g}",
    }.get(content.verdict, "")
    return replace(content, meaning=meaning, advice=_next_step(content, selection, repair, budget))


def _next_step(
    content: Content, selection: SearchResult, repair: Repair | None, budget: float
) -> str:
    error = error_text(selection.error)
    if selection.error > budget:
        return f"Allow a larger --budget or keep f32: the best mixed model found is off by {error}."
    if repair:
        return f"Use {repair.path}, whose error is {error}. Then audit it on your GPU."
    if content.findings:
        return f"Add --repair OUT.onnx, for a mixed-precision model whose error is {error}."
    return "Convert it, as --repair OUT.onnx does. Then audit it on your GPU."


def _detail(profile: Profile, hazard: Hazard, diagnosis: Diagnosis) -> str:
    name, weights = hazard.tensor, profile.graph.weights
    peak = profile.peak([name])
    largest, normal = profile.limits.largest, profile.limits.smallest_normal
    what = "Its result" if name in hazard.node.outputs else f"Its input {name!r}"
    what = f"The constant {name!r}" if name in weights else what
    if hazard.cause == "close":
        return f"{what} reaches {peak:.5g}, a headroom of {largest / peak:.2f}×."
    if hazard.cause == "overflow":
        text = f"{what} reaches {peak:.5g}, and {profile.type_name} ends at {largest:.5g}."
    elif hazard.cause == "underflow" and name in weights and weights[name].size == 1:
        text = f"{_rounding_of(profile, name)}."
    elif hazard.cause == "underflow":
        text = f"{what} has values below {normal:.2g}, which lose bits or vanish."
    else:
        text = f"{100 * min(diagnosis.errors[name], 1):.2g}% of its results change."
        if hazard in diagnosis.problems and (constant := flipping_constant(profile, hazard)):
            text += f" {_rounding_of(profile, constant)}, which is enough to flip them."
    return text


def _rounding_of(profile: Profile, name: str) -> str:
    before, after = profile.graph.weights[name].item(), profile.narrow_weight(name).item()
    return f"The constant {name!r} goes from {before:.7g} to {after:.7g}"


def _node(
    profile: Profile,
    diagnosis: Diagnosis,
    node: Node,
    details: Mapping[Hazard, str],
    rounding: Collection[Node],
) -> NodeReport:
    alone = {s: diagnosis.problems[s] for s in details if s in diagnosis.problems}
    causes = list(dict.fromkeys(s.cause for s in sorted(alone, key=lambda s: -alone[s])))
    verdict, detail = "range" if alone else "ok", " ".join(details.values())
    if node in rounding and not alone:
        verdict, causes = "precision", ["rounding"]
        detail += " Its rounding is among those that take the outputs over the budget."
    if node.subgraphs():
        verdict, detail = "unjudged", "Subgraphs are left in f32."
    peak = profile.peak(node.outputs) if profile.in_f32(node.outputs) else None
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
            "headroom": profile.limits.largest / peak if peak else None,
            "error": max(errors, default=None) if peak is not None or any(errors) else None,
            "error_alone": max(alone.values(), default=None),
        },
    )


def _causes(
    profile: Profile, diagnosis: Diagnosis, selection: SearchResult, details: Mapping[Hazard, str]
) -> Section:
    """Problems of one cause and operator are measured together. An error over 1 counts as 1."""
    groups = defaultdict(list)
    for hazard in diagnosis.problems:
        groups[hazard.cause, hazard.node.op].append(hazard)
    causes: list[dict[str, Any]] = []
    for (cause, op), group in groups.items():
        worst = max(group, key=diagnosis.problems.__getitem__)
        error = diagnosis.problems[worst]
        error = output_error(profile, group) if len(group) > 1 and error < math.inf else error
        names = list(dict.fromkeys(name_of(hazard.node) for hazard in group))
        where = f"{len(names)} {op} nodes, such as " if len(names) > 1 else f"{op} "
        text = f"{cause} at {where}{name_of(worst.node)}. {details[worst]}"
        causes.append({"cause": cause, "op": op, "nodes": names, "error": error, "detail": text})
    text = "rounding in all the other nodes"
    error = selection.before
    causes.append({"cause": "rounding", "op": None, "nodes": [], "error": error, "detail": text})
    causes.sort(key=lambda cause: -cause["error"])
    total = sum(min(cause["error"], 1) ** 2 for cause in causes)
    for entry in causes:
        entry["share"] = min(entry["error"], 1) ** 2 / total if total else 0.0
    lines = [f"{c['share']:.0%} (alone: {error_text(c['error'])}) {c['detail']}" for c in causes]
    return Section("share of error", lines if groups else [], {"causes": causes})


def _repair(repair: Repair | None, target: str, budget: float) -> Section:
    if repair is None:
        return Section(data={"repair": None})
    wrote = f"wrote {repair.path}, with {len(repair.kept)} of its nodes in f32"
    if repair.narrow_work is not None:
        wrote += f" and {repair.narrow_work:.1%} of the multiply-adds in {target}"
    data = asdict(repair) | {"path": str(repair.path)}
    return Section("repair", [wrote, outcome_text(repair, budget)], {"repair": data})


def _notes(
    profile: Profile, diagnosis: Diagnosis, errors: Mapping[str, float], budget: float, seeded: bool
) -> Iterator[str]:
    target = profile.type_name
    if seeded:
        yield "Inputs came from a seed. Real ones may give other ranges: pass some with --inputs."
    if any(Trait.QUANTISATION in traits for traits in profile.traits.values()):
        yield f"This is about {target}. For what its quantisation costs, give --baseline."
    if errors["wide"] <= budget < errors["narrow"]:
        yield f"A GPU that accumulates in {target} will exceed the budget of {budget:g}."
    if count := len({hazard.node for hazard in diagnosis.untried}):
        yield f"{count} more nodes may have such problems. The repair keeps them in f32 too."
    if count := len({hazard.node for hazard in diagnosis.insignificant}):
        yield f"Overflows or flips do no harm in {count} of the nodes, as with masks."
    left = (n for n in profile.graph.nodes if n not in profile.convertible)
    if ops := Counter(n.op for n in left if profile.in_f32([*n.reads(), *n.outputs])):
        kinds = ", ".join(f"{count} {op}" for op, count in ops.most_common())
        yield f"These cannot be converted to {target} in this model, and stay f32: {kinds}."
