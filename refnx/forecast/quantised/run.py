"""The steps of a forecast that has a baseline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from softfloat.protocol import Array

from ...arguments import FileName
from ...errors import RefnxError, about, listed
from ...graph.ir import Model
from ...reports.content import Content, name_of
from ..cheapest import Selection
from ..recording import Recording
from ..repair import Repair, write_like
from .pieces import Piece, Pieces
from .report import content_of
from .search import Trials, search
from .spliced import spliced

# A quantiser may fold constants, which changes the outputs by less than this.
_SAME_MODEL = 1e-4


def forecast_quantised(
    model: Model,
    baseline: Model,
    samples: Sequence[Mapping[str, Array]],
    *,
    budget: float,
    out: FileName | None,
    seeded: bool,
    threads: int | None,
    on_run: Callable[[], None],
) -> tuple[Content, Repair | None]:
    with about(f"baseline {baseline}"):
        _require_same_ports(model, baseline)
        original = Recording(baseline, samples, threads, on_run)
    with about(model):
        quantised = Recording(model, samples, threads, on_run)
        trials = Trials(Pieces(quantised, original))
        if not trials.pieces.quantised:
            raise RefnxError(
                f"it quantises no node of the baseline {baseline}. Give the quantised model as "
                "the model, and the one that the quantiser read as the baseline"
            )
        errors = [original.error(i, outputs) for i, outputs in enumerate(quantised.expected)]
        worst = errors.index(max(errors))
        selection = Selection[Piece](frozenset(), errors[worst], ())
        if errors[worst] > budget:
            _require_restorable(trials, worst, budget)
            selection = search(trials, worst, budget)
    repair = _write_repair(trials, selection, budget, Path(out)) if out else None
    return content_of(trials, selection, worst, repair, budget=budget, seeded=seeded), repair


def _require_same_ports(model: Model, baseline: Model) -> None:
    for what, ours, theirs in (
        ("inputs", model.graph.required_inputs(), baseline.graph.required_inputs()),
        ("outputs", model.graph.outputs, baseline.graph.outputs),
    ):
        wanted, found = ({port.name for port in ports} for ports in (ours, theirs))
        if wanted != found:
            raise RefnxError(
                f"its {what} are {listed(sorted(found))}, and the model's {listed(sorted(wanted))}"
            )


def _require_restorable(trials: Trials, sample: int, budget: float) -> None:
    """With every piece in floats, the model must be its baseline again."""
    if (error := trials.error(trials.pieces.quantised, [sample])) > max(budget, _SAME_MODEL):
        raise RefnxError(
            f"even with no node quantised, its outputs differ from the baseline's by {error:.2g}. "
            "Give the very file that the quantiser read as the baseline"
        )


def _write_repair(trials: Trials, selection: Selection[Piece], budget: float, out: Path) -> Repair:
    pieces = trials.pieces
    graph = spliced(pieces, selection.kept)
    write_like(replace(pieces.model.model, graph=graph, opsets=trials.opsets), out)
    kept = {node for piece in selection.kept for node in piece.originals}
    names = [name_of(node) for node in pieces.baseline.graph.nodes if node in kept]
    work, weights = trials.shares_quantised(selection.kept)
    return Repair(out, selection.error, selection.error <= budget, names, work, weights)
