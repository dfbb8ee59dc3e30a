"""A quantised model's forecast as a report. Its nodes are the baseline's, which users exclude."""

from collections.abc import Iterator
from dataclasses import asdict

from ...graph.ir import Node
from ...reports.content import FAR, Chart, Content, NodeReport, Section, constant_nodes, name_of
from ...reports.outputs import error_text, summarise
from ..cheapest import Part, Selection
from ..repair import Repair, outcome_text
from .pieces import Piece
from .search import Trials

_ADVICE = "Leave it unquantised, as --repair does, or allow a larger --budget."
_COSTLY = "its quantisation is among the costliest, and the budget has no room for it"
_READER = "it reads a float convolution or Gemm that ONNX Runtime would otherwise quantise again"


def content_of(
    trials: Trials,
    selection: Selection[Piece],
    worst: int,
    repair: Repair | None,
    *,
    budget: float,
    seeded: bool,
) -> Content:
    model, baseline = trials.pieces.model, trials.pieces.baseline
    before = baseline.error(worst, model.expected[worst])
    kept = {node for piece in selection.kept for node in piece.originals}
    parts = {n: part for part in selection.parts for piece in part.nodes for n in piece.originals}
    reasons = dict.fromkeys(kept, _COSTLY)
    reasons |= {node: _READER for piece in selection.added for node in piece.originals}
    nodes = [_node(n, parts.get(n), reasons.get(n), bool(repair)) for n in baseline.graph.nodes]
    metrics, actual = baseline.model.output_metrics, model.expected[worst]
    settings = {"baseline": str(baseline.model), "budget": budget, "samples": len(model.samples)}
    errors = {"plain": {"wide": before}, "repaired": {"wide": selection.error}}
    over = "take the outputs over" if before > budget else "keep the outputs within"
    limit = (budget, f"the outputs' budget of {budget:g}")
    chart = Chart("What each node's quantisation alone costs", {"error_alone": "loss"}, limit=limit)
    return Content(
        command="forecast",
        model=str(model.model),
        nodes=nodes,
        outputs=[summarise(n, x, actual[n], metrics) for n, x in baseline.expected[worst].items()],
        constant_nodes=constant_nodes(baseline.plan),
        meaning=f"its quantised nodes {over} the budget of {budget:g}",
        advice=_next_step(trials, selection, repair, budget),
        notes=list(_notes(kept, seeded)),
        sections=[
            Section(data={"settings": settings, "expected_error": errors}),
            Section("costliest nodes", list(_costliest(selection))),
            _repair(repair, budget),
        ],
        columns={"error_alone": "loss at the outputs"},
        charts=[chart] if selection.parts else [],
    )


def _node(node: Node, part: Part[Piece] | None, reason: str | None, repaired: bool) -> NodeReport:
    alone = part.error if part and len(part.nodes) == 1 else None
    figures = {"error_alone": alone, "kept_because": reason if repaired else None}
    if reason != _COSTLY or not part:
        return NodeReport(name=name_of(node), op=node.op, verdict="ok", figures=figures)
    company = f"in a group of {len(part.nodes)}" if alone is None else "alone"
    return NodeReport(
        name=name_of(node),
        op=node.op,
        verdict="precision",
        cause="quantisation",
        detail=f"Quantised {company}, it moves the outputs by {error_text(part.error)}.",
        advice=_ADVICE,
        figures=figures,
    )


def _costliest(selection: Selection[Piece]) -> Iterator[str]:
    for part in sorted(selection.parts, key=lambda part: -part.error)[:4]:
        first, others = part.nodes[0].originals[-1], len(part.nodes) - 1
        more = f" and {others} more" * bool(others)
        yield f"{error_text(part.error)}  {name_of(first)} ({first.op}){more}"


def _next_step(
    trials: Trials, selection: Selection[Piece], repair: Repair | None, budget: float
) -> str:
    error, (_, weights) = error_text(selection.error), trials.shares_quantised(selection.kept)
    looser = f" A --budget of {FAR:g} is a cosine of 0.995." * (budget < FAR)
    if selection.error > budget:
        return f"Allow a larger --budget: the best model found is off by {error}.{looser}"
    if not selection.kept:
        return "Nothing here. Audit it on your device."
    step = f"Use {repair.path}," if repair else "Add --repair OUT.onnx, for a model"
    if weights is not None and weights < 1 / 2:
        return f"{step} whose error is {error}. But most of its weights are floats.{looser}"
    return f"{step} whose error is {error}. Then audit it on your device."


def _repair(repair: Repair | None, budget: float) -> Section:
    if repair is None:
        return Section(data={"repair": None})
    shares = {"weights": repair.narrow_weights, "multiply-adds": repair.narrow_work}
    still = " and ".join(f"{x:.1%} of the {name}" for name, x in shares.items() if x is not None)
    lines = [
        f"wrote {repair.path}, with {len(repair.kept)} more of its nodes in floats",
        still and f"{still} stay quantised",
        outcome_text(repair, budget),
    ]
    return Section("repair", lines, {"repair": asdict(repair) | {"path": str(repair.path)}})


def _notes(kept: set[Node], seeded: bool) -> Iterator[str]:
    if seeded:
        yield "Inputs came from a seed, and the scales from real data: pass some with --inputs."
    if unnamed := sum(not node.name for node in kept):
        yield f"nodes_to_exclude goes by names, which {unnamed} of these nodes lack."
