"""All that a report holds, as plain data, and its JSON."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..execution.plan import Plan
from ..execution.varying import varying_tensors
from ..graph.ir import Node
from .outputs import OutputSummary
from .pictures import Pictures

FORMAT = 1
# From the mildest to the worst.
VERDICTS = ("unjudged", "ok", "precision", "range", "fault")
FINDINGS = VERDICTS[2:]
# Without a budget, outputs are called far off beyond this relative L2 error: a cosine of 0.995.
FAR = 0.1


@dataclass(frozen=True, kw_only=True)
class NodeReport:
    """Users get these, so every field is public."""

    name: str
    op: str
    verdict: str
    # The likeliest cause, and the others that fit.
    cause: str | None = None
    other_causes: Sequence[str] = ()
    # Whole sentences: what was seen, and what to do about it.
    detail: str = ""
    advice: str = ""
    # Further keys of the node in the JSON. A report's columns and chart name some of them.
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """For the HTML page, which has room for more than a few lines. Cells are text or numbers."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Section:
    """People see `lines`, if any, under `title`. The keys of `data` join those of the JSON."""

    title: str = ""
    lines: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    # Sentences for the top of the report: what this means for the outputs, and the next step.
    effect: str = ""
    advice: str = ""
    table: Table | None = None


@dataclass(frozen=True)
class Chart:
    """Figures of the nodes along the graph, on a logarithmic scale."""

    title: str
    # From a figure's key to its label. The first is drawn as dots in the colours of the verdicts.
    series: Mapping[str, str]
    # The key and label of a figure that is drawn as a band from below.
    band: tuple[str, str] | None = None
    # The value and label of a level that is drawn across the chart.
    limit: tuple[float, str] | None = None
    # By a node's index, what is drawn in place of its first figure. None draws nothing.
    instead: Mapping[int, float | None] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Content:
    """`nodes` are in graph order."""

    command: str
    model: str
    nodes: Sequence[NodeReport]
    outputs: Sequence[OutputSummary] = ()
    # The indices of the nodes that give the graph's outputs.
    output_nodes: Sequence[int] = ()
    # The indices of those that compute only constants and shapes, which pages fold away.
    constant_nodes: Collection[int] = ()
    # The indices of those whose results hold a mask, which hides any relative error beside it.
    mask_nodes: Collection[int] = ()
    # The same outputs against those of the model that this one was converted from.
    baseline_outputs: Sequence[OutputSummary] | None = None
    # The relative L2 error that the user allows them, or without a baseline allows `outputs`.
    budget: float | None = None
    # What the verdict means, and the next step, where the usual words for them do not fit.
    meaning: str = ""
    advice: str = ""
    # What shows the outputs in wider types.
    wider: str = "--baseline"
    # Sentences that qualify the verdict.
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
    # From a figure's key to its heading in the table of nodes.
    columns: Mapping[str, str] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    # For a few of the nodes, by their index.
    pictures: Mapping[int, Pictures] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        worst = max((node.verdict for node in self.nodes), key=VERDICTS.index, default="unjudged")
        blind = any(self.nodes[index].verdict == "unjudged" for index in self.output_nodes)
        return "unjudged" if worst == "ok" and blind else worst

    @property
    def counts(self) -> dict[str, int]:
        """How many nodes have each verdict, from the worst to the mildest."""
        counts = Counter(node.verdict for node in self.nodes)
        return {verdict: counts[verdict] for verdict in reversed(VERDICTS)}

    @property
    def findings(self) -> list[NodeReport]:
        return [node for node in self.nodes if node.verdict in FINDINGS]

    @property
    def first_bad(self) -> int | None:
        """The index of the first node that has the overall verdict, if that is a finding."""
        verdict = self.verdict
        return [n.verdict for n in self.nodes].index(verdict) if verdict in FINDINGS else None

    @property
    def loss(self) -> float:
        """What the budget limits: the error of the worst output. With none, it is infinite."""
        outputs = self.outputs if self.baseline_outputs is None else self.baseline_outputs
        return max((output.loss for output in outputs), default=math.inf)

    @property
    def over_budget(self) -> bool:
        return self.budget is not None and self.loss > self.budget

    def json(self) -> str:
        fields = ("name", "op", "verdict", "cause", "other_causes", "detail", "advice")
        content = {
            "format": FORMAT,
            "command": self.command,
            "model": self.model,
            "verdict": self.verdict,
            "counts": self.counts,
            "notes": self.notes,
            "over_budget": self.over_budget,
            "outputs": [output.data() for output in self.outputs],
            **{key: value for section in self.sections for key, value in section.data.items()},
            "nodes": [
                {**{name: getattr(node, name) for name in fields}, **node.figures}
                for node in self.nodes
            ],
        }
        return json.dumps(_plain(content), indent=1, allow_nan=False) + "\n"


def name_of(node: Node) -> str:
    return node.name or next(filter(None, node.outputs), "")


def constant_nodes(plan: Plan) -> list[int]:
    """The indices of the nodes that compute only constants and shapes."""
    varying = varying_tensors(plan.graph, plan.steps)
    return [i for i, node in enumerate(plan.graph.nodes) if varying.isdisjoint(node.outputs)]


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become the strings "inf" and "nan"."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
