"""What a report says of a bad region: where its errors lie, and which tensors to dump next."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from softfloat.protocol import Array

from ..errors import listed
from ..execution.executor import Step
from ..judging.element_errors import ElementErrors
from ..judging.region import Region
from ..reports.content import Content, NodeReport
from .graph_audit import GraphAudit, NodeResult

# A row is wrong if its error is within this factor of the worst row's.
_ROW_RANGE = 16
# Wrong inputs spoil much of a row. A few wrong elements are no sign of them.
_SPREAD = 1 / 8


def with_regions(content: Content, audit: GraphAudit, unsplit: Step | None) -> Content:
    """`unsplit` ends a region that more runs have failed to narrow."""
    nodes = [replace(node, figures={**node.figures, "dump_next": None}) for node in content.nodes]
    for index, step in enumerate(audit.plan.steps):
        result = audit.results[step.node]
        if len(result.steps) > 1 and result.finding.verdict in ("precision", "fault"):
            nodes[index] = _blamed(nodes[index], result, audit, splittable=step is not unsplit)
    return replace(content, nodes=nodes)


def _blamed(
    node: NodeReport, result: NodeResult, audit: GraphAudit, *, splittable: bool
) -> NodeReport:
    advice = [node.advice] if node.verdict == "precision" and node.cause else []
    confirmed = result.finding.match in ("bit-exact", "close")
    if not confirmed and result.target not in audit.walk.misshapen:
        region = audit.region(result.target)
        fed = _batched_inputs(region, audit.feeds)
        if fed and (rows := _wrong_rows(region, result.finding.limit or 0.0)):
            which = f"row{'s' * (len(rows) > 1)} {listed(rows)}"
            detail = f"Of the batch of {len(region.actual)}, the errors lie in {which} alone."
            advice = [
                f"Kernels treat rows alike, so first check {which} of {listed(fed, 4)} as fed."
            ]
            node = replace(node, cause=None, other_causes=[], detail=f"{detail} {node.detail}")
    cuts = audit.cuts(result)
    names = [name for place in cuts.dividing(2) if splittable for name in cuts.tensors(place)]
    if names:
        advice.append(
            f"To halve the region, dump {listed(names, 4)} too, or use --on with --bisect."
        )
    else:
        advice.append("--extract DIR writes the region as a model that shows the error.")
    figures = {**node.figures, "dump_next": names or None}
    return replace(node, advice=" ".join(advice), figures=figures)


def _batched_inputs(region: Region, feeds: Mapping[str, Array]) -> list[str]:
    """The model's inputs that the region reads, and that have the first axis of its result."""
    batch = region.actual.shape[:1]
    return [n for n, x in feeds.items() if batch and n in region.inputs and x.shape[:1] == batch]


def _wrong_rows(region: Region, limit: float) -> list[int]:
    """Along the first axis, if the other rows are within `limit`."""
    rows = [ElementErrors(*pair) for pair in zip(region.expected, region.actual, strict=True)]
    errors = np.array([row.relative for row in rows])
    wrong = errors > limit
    if wrong.all() or not wrong.any() or errors[~wrong].max() * _ROW_RANGE > errors[wrong].min():
        return []
    spoilt = [np.mean(~(np.abs(row.scaled) <= limit)) for row in rows]
    return np.flatnonzero(wrong).tolist() if np.array(spoilt)[wrong].min() >= _SPREAD else []
