"""Whether flips at quantisation steps explain how far a run's outputs are from the reference's."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..execution.executor import Inputs
from ..graph.ir import Node
from ..judging.element_errors import ElementErrors
from ..judging.quantisation import on_grid
from ..operators.traits import Trait
from ..reports.content import FINDINGS, Section, name_of
from .graph_audit import GraphAudit

# Outputs this close differ by no more than rounding in f32 does.
_NOISE = 1e-5
# The flips explain the difference if no more than this share of it is left without them.
_LEFT = 1 / 8


class _Difference(NamedTuple):
    """Of a quantised tensor from the reference's."""

    node: Node
    tensor: str
    changed: int
    size: int
    # The most by which an element differs.
    steps: int


def flips_section(audit: GraphAudit) -> Section:
    """Only a run with no finding is explained, and only by the integers that it shows."""
    rounding = (step for step in audit.plan.steps if Trait.DISCONTINUOUS in step.traits)
    names = ((step, name) for step in rounding for name in step.node.outputs)
    shown = (on_grid(step, audit.read(name)) for step, name in names if name in audit.dump.tensors)
    findings = (result.finding.verdict in FINDINGS for result in audit.results.values())
    if audit.plan.is_random or not any(shown) or any(findings):
        return Section()
    error, spread = _compared(audit, ())
    if not spread or not _NOISE < error < np.inf:
        return Section()
    # Now each tensor differs only by what happened since the integers before it.
    left, flips = _compared(audit, {each.tensor for each in spread})
    if not left <= _LEFT * error or any(each.steps > 1 for each in flips):
        return Section()
    first, last, count = spread[0], spread[-1], sum(each.changed for each in flips)
    effect = (
        f"Flips at quantisation steps explain the difference of {error:.2g} from the reference. "
        f"They begin at {first.node}, and later layers magnify them."
    )
    lines = [
        f"first at {first.node}, where {first.changed:,} of {first.size:,} values differ",
        f"{count:,} values in all lie next to a threshold, and round the other way",
        f"by {last.node}, {last.changed:,} of {last.size:,} differ, by up to {last.steps}",
    ]
    data = {"first": name_of(first.node), "count": count, "error": error, "left": left}
    return Section("flips", lines, {"flips": data}, effect=effect)


def _compared(audit: GraphAudit, taken: Collection[str]) -> tuple[float, list[_Difference]]:
    """The error of the worst output, and the quantised tensors that differ, where the reference
    goes on from the run's values of the tensors in `taken`."""

    def from_run(name: str, value: Any, _: Inputs) -> Any:
        return audit.read(name) if name in taken else value

    outputs, error, found = {port.name for port in audit.plan.graph.outputs}, 0.0, []
    for executed in audit.plan.execute(audit.engine, audit.feeds, replace=from_run):
        for name, array in executed.arrays().items():
            quantised = on_grid(executed.step, array)
            if name not in audit.dump.tensors or not (quantised or name in outputs):
                continue
            if (actual := audit.read(name)).shape != array.shape:
                return np.inf, []
            if name in outputs:
                pair = (x.astype(np.float64) for x in (array, actual))
                error = max(error, ElementErrors(*pair).relative)
            if quantised and (computed := executed.computed[name]).tobytes() != actual.tobytes():
                steps = np.abs(computed.astype(np.int32) - actual.astype(np.int32))
                sizes = int(np.count_nonzero(steps)), steps.size, int(steps.max())
                found.append(_Difference(executed.step.node, name, *sizes))
    return error, found
