"""Which nodes of a converted model cost the outputs their accuracy.

A node's own error says little of that: a mask hides a total loss of the scores beside it, and a
Softmax forgives a large offset. So the error that a node adds is put into the baseline's run, and
the outputs show the loss. A large model is tried in groups of nodes, and the worst are halved.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array, Engine

from ..errors import OutOfMemory, RefnxError, log
from ..execution.executor import Executed, Inputs, Step, execute
from ..graph.ir import Node
from ..graph.values import TENSORS, to_array, to_value
from ..operators.traits import Trait
from ..reports.outputs import loss_of
from .alignment import Alignment, Pair, converts

_MOST_NODES, _MOST_RUNS = 8, 256
# The search begins with this many groups. In larger ones, costly nodes would hide one another.
_GROUPS = 128


@dataclass(frozen=True)
class Loss:
    # The node of the converted model that carries it.
    node: Node
    # The baseline's nodes that it stands for, in graph order.
    originals: Sequence[Node]
    # The relative L2 error of the worst output, when nothing else is converted.
    alone: float
    # Whether that is the harm of values that leave the range of their type here.
    overflows: bool


class Ranking(NamedTuple):
    losses: list[Loss]
    # The loss of all the nodes that are not among them, together.
    rest: float


class _Group(NamedTuple):
    loss: float
    # The baseline's names for the tensors at which the errors begin.
    sources: Sequence[str]


def rank_losses(
    alignment: Alignment,
    engine: Engine,
    feeds: Mapping[str, Array],
    baseline_feeds: Mapping[str, Array],
) -> Ranking:
    """The costliest nodes that the search finds, worst first."""
    trials = _Trials(alignment, engine, feeds, baseline_feeds)
    sources = sorted(trials.errors, key=lambda name: _role(alignment.baseline.producers[name].node))
    size = max(math.ceil(len(sources) / _GROUPS), 1)
    if len(sources) > _GROUPS / 4:
        log.warning("ranking %d nodes by their loss, with a run for each or each few", len(sources))
    pending = [trials.measure(sources[i : i + size]) for i in range(0, len(sources), size)]
    found = list[_Group]()
    while pending and trials.count < _MOST_RUNS:
        pending.remove(group := max(pending, key=lambda group: group.loss))
        if group.loss <= (found[-1].loss if len(found) == _MOST_NODES else 0):
            break
        while (middle := len(group.sources) // 2) > 0:
            halves = map(trials.measure, (group.sources[middle:], group.sources[:middle]))
            other, group = sorted(halves, key=lambda half: half.loss)
            pending.append(other)
        if group.loss:
            found = sorted([*found, group], key=lambda group: -group.loss)[:_MOST_NODES]
    named = {group.sources[0] for group in found}
    rest = trials.measure([name for name in sources if name not in named]).loss
    return Ranking([trials.described(group.sources[0], group.loss) for group in found], rest)


def _role(node: Node) -> tuple[str, str]:
    """The same node of each layer tends to fare alike, so the halving keeps those together."""
    return node.op, re.sub(r"\d+(?=\D)", "", node.name)


class _Trials:
    """Runs of the baseline with the errors of some nodes. Only what they reach is run again."""

    def __init__(
        self,
        alignment: Alignment,
        engine: Engine,
        feeds: Mapping[str, Array],
        baseline_feeds: Mapping[str, Array],
    ) -> None:
        self._alignment, self._engine, self.count = alignment, engine, 0
        plan = alignment.baseline
        self._given = {**plan.graph.weights, **baseline_feeds}
        run = list(plan.execute(engine, baseline_feeds))
        self._values = {name: x for executed in run for name, x in executed.outputs.items()}
        pairs = list(alignment.pairs(engine, feeds, iter(run)))
        self._reset = {pair.original for pair in pairs if pair.reset}
        self._overflows = self._first_overflows({p.original for p in pairs if p.overflows})
        # By their source: the tensor itself, or the first that overflowed on the way to it.
        self.errors: dict[str, list[Pair]] = defaultdict(list)
        for pair in pairs:
            if pair.reset and not np.array_equal(pair.computed, pair.expected, equal_nan=True):
                self.errors[self._overflows.get(pair.original, pair.original)].append(pair)

    def _first_overflows(self, overflowing: Collection[str]) -> dict[str, str]:
        """For each tensor that an overflow reaches, where that began."""
        first: dict[str, str] = {}
        for step in self._alignment.baseline.steps:
            read = () if Trait.READS_SHAPE in step.traits else step.inputs
            arriving = [first[name] for name in read if name in first and name not in self._reset]
            for name in step.node.outputs:
                if arriving or name in overflowing:
                    first[name] = arriving[0] if arriving else name
        return first

    def measure(self, sources: Sequence[str]) -> _Group:
        self.count += 1
        names = {port.name for port in self._alignment.baseline.graph.outputs}
        pairs = {pair.original: pair for source in sources for pair in self.errors[source]}
        try:
            losses = [
                loss_of(to_array(self._values[name]), to_array(value))
                for executed in self._run(pairs)
                for name, value in executed.outputs.items()
                if name in names and isinstance(value, TENSORS)
            ]
        except OutOfMemory:
            raise
        except RefnxError:
            # The errors have changed a shape or an index.
            return _Group(math.inf, sources)
        return _Group(max(losses, default=0.0), sources)

    def _run(self, pairs: Mapping[str, Pair]) -> Iterator[Executed]:
        changed = set(pairs)

        def untouched(step: Step) -> bool:
            return changed.isdisjoint(step.inputs) and changed.isdisjoint(step.node.outputs)

        def with_error(name: str, value: Any, _: Inputs) -> Any:
            if name not in self._given:
                changed.add(name)
            if (pair := pairs.get(name)) is None or value.shape != pair.expected.shape:
                return value
            x, theirs = to_array(value), pair.expected
            ours = pair.computed.astype(x.dtype)
            moved = np.where(x == theirs, ours, np.where(ours == theirs, x, x + (ours - theirs)))
            return to_value(self._engine, moved)

        steps = self._alignment.baseline.steps
        return execute(
            steps, self._engine, self._given, values=self._values, skip=untouched,
            replace=with_error,
        )  # fmt: skip

    def described(self, name: str, loss: float) -> Loss:
        alignment = self._alignment
        step = alignment.converted.producers[name]
        while converts(step) and step.inputs[0] in alignment.converted.producers:
            step = alignment.converted.producers[step.inputs[0]]
        if name in self._overflows:
            return Loss(step.node, [alignment.baseline.producers[name].node], loss, overflows=True)
        needed, originals = {name}, []
        for each in reversed(alignment.baseline.steps):
            if needed.intersection(each.node.outputs):
                originals.append(each.node)
                needed.update(alignment.varying.intersection(each.inputs) - self._reset)
        return Loss(step.node, originals[::-1], loss, overflows=False)
