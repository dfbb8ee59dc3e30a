"""A run against the model that its own was converted from: what is lost, and where."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine

from ..errors import RefnxError, about, listed
from ..execution.counterparts import with_names_of
from ..execution.executor import Executed, Inputs
from ..execution.plan import Plan
from ..frontends.sources import ModelSource, load_model
from ..graph.feeds import checked_feeds
from ..graph.ir import Model, Node
from ..graph.values import dtype_of, to_value
from ..inputs.type_conversion import to_input_type
from ..reports.content import FAR, Content, Section, Table, name_of
from ..reports.outputs import OutputSummary, error_text, summarise
from .alignment import Alignment
from .drift import drift
from .graph_audit import GraphAudit
from .losses import Loss, Ranking, rank_losses

_REPAIR_FLOATS = "Keep the costliest nodes in f32. refnx forecast --repair on the baseline does so."
_REPAIR_INT8 = "Leave the costliest nodes unquantised. refnx forecast --baseline --repair does so."


@dataclass(frozen=True)
class _Sample:
    outputs: Sequence[OutputSummary]
    aligned: int
    alignment: Alignment
    engine: Engine
    feeds: Mapping[str, Array]
    baseline_feeds: Mapping[str, Array]

    @property
    def loss(self) -> float:
        return max((output.loss for output in self.outputs), default=0.0)


class Baseline:
    """Give it each sample's audit in turn, and then the merged report."""

    def __init__(self, model: Model) -> None:
        self._model, self._count = model, 0
        self._worst: tuple[int, _Sample] | None = None
        with about(f"baseline {model}"):
            self._plan = Plan(model.graph, model.opsets)

    def drifts(self, audit: GraphAudit) -> dict[Node, float]:
        """How far the run's tensor of each node that aligns is from the baseline's."""
        graph, dumped = self._model.graph, audit.dump.tensors
        alignment, drifts, outputs = Alignment(audit.plan, self._plan), {}, list[OutputSummary]()
        shared = {p.name for p in graph.outputs if p.name in audit.plan.producers} & set(dumped)

        drawn = {*self._plan.random_outputs} & {*audit.plan.random_outputs} & set(dumped)

        def as_drawn(name: str, value: Any, _: Inputs) -> Any:
            if name in drawn and (array := audit.read(name)).shape == value.shape:
                return to_value(audit.engine, array.astype(dtype_of(value)))
            return value

        def watched(feeds: Mapping[str, Array]) -> Iterator[Executed]:
            for executed in self._plan.execute(audit.engine, feeds, replace=as_drawn):
                outputs.extend(
                    summarise(name, array, audit.read(name), self._model.output_metrics)
                    for name, array in executed.arrays().items()
                    if name in shared
                )
                yield executed

        with about(f"baseline {self._model}"):
            ports = (port for port in graph.inputs if port.name in audit.feeds)
            feeds = {port.name: to_input_type(port, audit.feeds[port.name]) for port in ports}
            feeds = checked_feeds(graph, feeds)
            run = watched(feeds)
            for pair in alignment.pairs(audit.engine, audit.feeds, run):
                actual = {pair.name: audit.read(pair.name)} if pair.name in dumped else {}
                if (distance := drift({pair.name: pair.expected}, actual)) is not None:
                    drifts[audit.plan.producers[pair.name].node] = distance
            deque(run, maxlen=0)
            if not drifts and not outputs:
                names = listed(dumped, 4)
                raise RefnxError(f"it computes no tensor with the name and shape of one in {names}")
        sample = _Sample(outputs, len(drifts), alignment, audit.engine, audit.feeds, feeds)
        if self._worst is None or sample.loss > self._worst[1].loss:
            self._worst = self._count, sample
        self._count += 1
        return drifts

    def added_to(self, content: Content) -> Content:
        """With the sample that is furthest from the baseline, ranked if it is too far."""
        assert self._worst
        index, sample = self._worst
        outputs = [replace(x, sample=index if self._count > 1 else None) for x in sample.outputs]
        ranking = None
        if sample.loss > (content.budget or FAR):
            with about(f"baseline {self._model}"), np.errstate(all="ignore"):
                ranking = rank_losses(
                    sample.alignment, sample.engine, sample.feeds, sample.baseline_feeds
                )
        losses = ranking.losses if ranking else []
        data = {
            "model": str(self._model),
            "aligned": sample.aligned,
            "outputs": [output.data() for output in outputs],
            "losses": [{"nodes": list(map(name_of, x.originals)), "loss": x.alone} for x in losses],
            "other_loss": ranking.rest if ranking else None,
        }
        alone = {loss.node: loss.alone for loss in reversed(losses)}
        nodes = [
            replace(report, figures={**report.figures, "loss": alone.get(node)})
            for node, report in zip(
                sample.alignment.converted.graph.nodes, content.nodes, strict=True
            )
        ]
        section = _section(ranking, sample) if ranking else Section()
        if section.lines and content.verdict == "ok":
            content = replace(content, meaning="the kernels are right, and the model itself is off")
        return replace(
            content,
            nodes=nodes,
            baseline_outputs=outputs,
            sections=[replace(section, data={"baseline": data}), *content.sections],
            columns={"loss": "loss at the outputs", **content.columns},
        )


def require_budget(budget: float | None) -> None:
    if budget is not None and not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise RefnxError(f"the budget must be a positive number, not {budget!r}")


def open_baseline(model: Model, source: ModelSource | None) -> Baseline | None:
    return None if source is None else Baseline(with_names_of(load_model(source), model))


def _section(ranking: Ranking, sample: _Sample) -> Section:
    explained = math.hypot(ranking.rest, *(loss.alone for loss in ranking.losses))
    if explained < min(sample.loss, 1) / 3:
        effect = f"The conversion accounts for only about {explained:.2g}; the run adds the rest."
        return Section(effect=effect)
    rows = [(loss.alone, _label(loss)) for loss in ranking.losses]
    rest = (ranking.rest, "all the other nodes together")
    lines = [f"{error_text(alone)}  {label}" for alone, label in rows[:4]]
    title = "What each node loses at the outputs, when nothing else is converted"
    table = Table(title, ["relative L2", "node of the baseline"], [*rows, rest])
    weights = sample.alignment.converted.graph.weights.values()
    quantised = any(x.itemsize == 1 and x.dtype != bool for x in weights)
    advice = _REPAIR_INT8 if quantised else _REPAIR_FLOATS
    return Section("costliest nodes", lines, advice=advice, table=table)


def _label(loss: Loss) -> str:
    first, *others = loss.originals
    label = f"{name_of(first)} ({first.op})"
    if len(others) > 1:
        return f"{len(loss.originals)} nodes, {name_of(first)} to {name_of(others[-1])}"
    if others:
        return f"{label}, with the {others[0].op} after it"
    return f"{label}, which overflows" if loss.overflows else label
