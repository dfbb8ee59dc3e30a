"""Which nodes of a quantised model do the work of which nodes of its baseline."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...execution.executor import Step
from ...graph.ir import Node
from ...operators.quantised import is_quantised_on_loading
from ...operators.traits import Trait
from ..recording import Recording
from .tensors import Versions, shared_tensors


@dataclass(frozen=True, eq=False)
class Piece:
    """What computes some shared tensors from others, in each model. Mostly it is one node."""

    steps: Sequence[Step]
    originals: Sequence[Node]
    # By the name under which the quantised model's steps read each.
    reads: Mapping[str, Versions]
    makes: Sequence[Versions]

    @property
    def inputs_on_grids(self) -> list[Versions]:
        return [
            each
            for name, each in self.reads.items()
            if name in each.integers or name in each.dequantised
        ]


class Pieces:
    """As in ONNX Runtime's quantiser, each of the `quantised` pieces puts its inputs and results
    on grids. The `followers`, such as a Reshape, pass a grid on. Other pieces ask for none."""

    def __init__(self, model: Recording, baseline: Recording) -> None:
        self.model, self.baseline = model, baseline
        tensors = shared_tensors(model, baseline)
        self.versions = {name: each for each in tensors for name in each.names}
        self.by_original = {each.original: each for each in tensors}
        made = defaultdict(list)
        for each in tensors:
            if each.source in model.plan.producers and each.original in baseline.plan.producers:
                made[model.plan.producers[each.source]].append(each)
        self.all = [self._piece(makes) for makes in made.values()]
        self.followers = [piece for piece in self.all if self._follows(piece)]
        followers = set(self.followers)
        chosen = {p for p in self.all if p not in followers and self._is_quantised(p)}
        # Whatever else is on a grid was put there for the pieces beside it.
        others = {each for each in tensors if each.dequantised} - self.on_grids(chosen)
        chosen |= {p for p in self.all if others.intersection([*p.makes, *p.inputs_on_grids])}
        self.quantised = [piece for piece in self.all if piece in chosen]
        self.followers = [piece for piece in self.followers if piece not in chosen]

    def on_grids(self, quantised: Iterable[Piece]) -> set[Versions]:
        """The tensors that are quantised when those pieces are."""
        found = {each for p in quantised for each in (*p.inputs_on_grids, *p.makes)}
        for piece in self.followers:
            if found.issuperset(piece.inputs_on_grids):
                found.update(piece.makes)
        return found

    def with_readers(self, kept: Collection[Piece]) -> frozenset[Piece]:
        """Those, and the readers of each that would otherwise be quantised again on loading."""
        kept = set(kept)
        for piece in self.quantised:
            if piece not in kept or not any(map(is_quantised_on_loading, piece.originals)):
                continue
            on_grids = self.on_grids(p for p in self.quantised if p not in kept)
            ends = [*piece.inputs_on_grids[:1], *piece.makes]
            if all(each.grid and each in on_grids for each in ends):
                kept.update(p for p in self.quantised if set(piece.makes) & set(p.inputs_on_grids))
        return frozenset(kept)

    def _piece(self, makes: Sequence[Versions]) -> Piece:
        steps = _steps_behind(self.model, [each.source for each in makes], self.versions)
        originals = _steps_behind(self.baseline, [x.original for x in makes], self.by_original)
        read = (name for step in steps for name in step.inputs if name in self.versions)
        reads = {name: self.versions[name] for name in read}
        return Piece(steps, [step.node for step in originals], reads, makes)

    def _follows(self, piece: Piece) -> bool:
        inputs, weights = piece.inputs_on_grids, self.model.graph.weights
        if len(inputs) != 1 or len(piece.steps) != 1 or self._has_integer_weights(piece):
            return False
        grids = [each.grid for each in (*inputs, *piece.makes)]
        values = {grid and tuple(weights[name].item() for name in grid) for grid in grids}
        return len(values) == 1 and None not in values

    def _is_quantised(self, piece: Piece) -> bool:
        names = (name for step in piece.steps for name in step.node.outputs)
        if self._has_integer_weights(piece) or any(map(self._is_integers, names)):
            return True
        floats = [n for step in piece.steps for n in step.inputs if self.model.is_float(n)]
        dequantised = (n in piece.reads and n in piece.reads[n].dequantised for n in floats)
        product = any(Trait.PRODUCT in step.traits for step in piece.steps)
        rounded = product or all(each.dequantised for each in piece.makes)
        return bool(floats) and all(dequantised) and rounded

    def _has_integer_weights(self, piece: Piece) -> bool:
        weights = self.model.graph.weights
        return any(n in weights and self._is_integers(n) for s in piece.steps for n in s.inputs)

    def _is_integers(self, name: str) -> bool:
        """Whether it stands for floats. The baseline may have bytes of its own, as an image."""
        return self.model.is_narrow(name) and not self.baseline.is_narrow(name)


def _steps_behind(run: Recording, names: Collection[str], shared: Container[str]) -> list[Step]:
    """Those that compute the tensors from weights and other shared ones, the earliest first."""
    producers = run.plan.producers
    steps = list(dict.fromkeys(producers[name] for name in names))
    seen = set(steps)
    for step in steps:
        for name in step.inputs:
            if name not in shared and (earlier := producers.get(name)) and earlier not in seen:
                seen.add(earlier)
                steps.append(earlier)
    return steps[::-1]
