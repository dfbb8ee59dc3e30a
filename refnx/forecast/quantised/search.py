"""Choosing the pieces of a quantised model to leave in floats."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from softfloat.protocol import Array, Engine

from ...execution.executor import Inputs, Step, Values
from ...execution.plan import Plan
from ...graph.ir import Node
from ...operators.registry import Scope
from ...operators.traits import Trait
from ..cheapest import Choice, Selection, cheapest
from .pieces import Piece, Pieces
from .spliced import spliced

_SPLITS = 160
# What it costs to keep all the pieces, beside 1 for all the weights and 1 for all the products.
_COST_OF_NODES = 0.2


class Trials:
    """Runs of the quantised model with some pieces in floats, against the baseline's."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self._baseline = pieces, pieces.baseline
        self.opsets = {**self._baseline.model.opsets, **pieces.model.model.opsets}
        self._dequantised: dict[Node, Values] = {}
        weights, work = self._baseline.graph.weights, self._baseline.multiply_adds
        # For each piece, how many of the baseline's weights and multiply-adds it has.
        self.sizes = {
            piece: sum(weights[n].size for x in piece.originals for n in x.inputs if n in weights)
            for piece in pieces.quantised
        }
        self.work = {p: sum(work[node] for node in p.originals) for p in pieces.quantised}

    def outputs(
        self, kept: Collection[Piece], samples: Sequence[int]
    ) -> list[dict[str, Array] | None]:
        plan = Plan(spliced(self.pieces, kept), self.opsets)
        runs = ((i, self._baseline.run(plan, i, compute=self._compute)) for i in samples)
        return [self._baseline.outputs(i, run) for i, run in runs]

    def error(self, kept: Collection[Piece], samples: Sequence[int] | None = None) -> float:
        """That of the worst output in the worst sample."""
        samples = samples or range(len(self._baseline.samples))
        return max(map(self._baseline.error, samples, self.outputs(kept, samples)))

    def shares_quantised(self, kept: Collection[Piece]) -> tuple[float | None, float | None]:
        """Of all the baseline's multiply-adds, and of its weights, if it has any."""
        still = [piece for piece in self.pieces.quantised if piece not in kept]
        weights = self._baseline.graph.weights
        names = {name for piece in still for node in piece.originals for name in node.inputs}
        sizes = {name: x.size for name, x in weights.items() if self._baseline.is_float(name)}
        work, size = self._baseline.multiply_adds.total(), sum(sizes.values())
        return (
            sum(self.work[piece] for piece in still) / work if work else None,
            sum(sizes.get(name, 0) for name in names) / size if size else None,
        )

    def _compute(self, step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
        """Weights are dequantised once for all the runs."""
        weights = self.pieces.model.graph.weights
        if Trait.QUANTISATION not in step.traits or not weights.keys() >= set(step.inputs):
            return step.run(engine, inputs, scope)
        if step.node not in self._dequantised:
            self._dequantised[step.node] = step.run(engine, inputs, scope)
        return self._dequantised[step.node]


def search(trials: Trials, worst_sample: int, budget: float) -> Selection[Piece]:
    free, sizes, work = trials.pieces.quantised, trials.sizes, trials.work
    all_sizes, all_work = max(sum(sizes.values()), 1), max(sum(work.values()), 1)
    each = _COST_OF_NODES / len(free)
    in_roles = sorted(free, key=_role)
    choice = Choice(
        groups=[list(group) for _, group in groupby(in_roles, key=lambda piece: _role(piece)[0])],
        costs={p: sizes[p] / all_sizes + work[p] / all_work + each for p in free},
        computing=[p for p in free if work[p] or sizes[p] > all_sizes / 10] or free,
        error_alone=lambda some: trials.error(set(free) - set(some), [worst_sample]),
        error_with=lambda kept: trials.error(trials.pieces.with_readers(kept)),
    )
    found = cheapest(choice, budget, _SPLITS)
    kept = trials.pieces.with_readers(found.kept)
    return replace(found, kept=kept, added=kept - found.kept)


def _role(piece: Piece) -> tuple[str, str]:
    """The same node of each layer tends to fare alike, so the halving keeps those together."""
    node = piece.originals[0]
    return node.op, re.sub(r"\d+(?=\D)", "", node.name)
