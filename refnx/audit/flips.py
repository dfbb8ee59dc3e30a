"""Whether flips at quantisation steps explain how far a run's outputs are from the reference's."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..execution.executor import Inputs
from ..graph.ir import Node
from ..graph.values import to_value
from ..judging.element_errors import ElementErrors
from ..judging.quantisation import on_grid
from ..operators.traits import Trait
from ..reports.content import FINDINGS, Section, name_of
from .graph_audit import GraphAudit

# Outputs this close differ by no more than rounding in f32 does.
_NOISE = 1e-5
# The flips explain the difference if no more than this share of it is left without them.
_LEFT = 1 / 8


class _Flips(NamedTuple):
    node: Node
    tensor: str
    changed: int
    size: int


def flips_section(audit: GraphAudit) -> Section:
    """Only a run whose kernels are all right is explained, and only by tensors that it shows."""
    nothing, steps = Section(data={"flips": None}), audit.plan.steps
    rounding = (s for s in steps if Trait.DISCONTINUOUS in s.traits and s.node.outputs)
    if (
        audit.plan.is_random
        or not any(step.node.outputs[0] in audit.dump.tensors for step in rounding)
        or any(result.finding.verdict in FINDINGS for result in audit.results.values())
    ):
        return nothing
    error, flips = _compared(audit, ())
    # A tensor that ends a deep region has come by many steps, and may differ for any reason.
    flips = [f for f in flips if audit.results[f.node].finding.verdict == "ok"]
    if not flips or not _NOISE < error < np.inf:
        return nothing
    left, _ = _compared(audit, {each.tensor for each in flips})
    if not left <= _LEFT * error:
        return nothing
    first, last = flips[0], flips[-1]
    effect = (
        f"Flips at quantisation steps explain the difference of {error:.2g} from the reference: "
        f"{first.changed:,} of the {first.size:,} values of {first.node} round the other way, "
        "and later layers magnify that. Any two correct runtimes can differ so."
    )
    lines = [
        f"they begin at {first.node}, with {first.changed:,} of {first.size:,} values",
        f"{len(flips)} tensors differ; in the last, {last.changed:,} of {last.size:,} values",
        f"given the run's integers, the reference's outputs differ by {left:.2g}",
    ]
    data = {
        "first": name_of(first.node),
        "changed": first.changed,
        "size": first.size,
        "tensors": len(flips),
        "error": error,
        "left": left,
    }
    return Section("flips", lines, {"flips": data}, effect=effect)


def _compared(audit: GraphAudit, taken: Collection[str]) -> tuple[float, list[_Flips]]:
    """The error of the worst output, and the quantised tensors that differ, if the reference takes
    those tensors from the run."""

    def from_run(name: str, value: Any, _: Inputs) -> Any:
        return to_value(audit.engine, audit.read(name)) if name in taken else value

    outputs, error, flips = {port.name for port in audit.plan.graph.outputs}, 0.0, []
    for executed in audit.plan.execute(audit.engine, audit.feeds, replace=from_run):
        for name, expected in executed.arrays().items():
            quantised = on_grid(executed.step, expected)
            if name not in audit.dump.tensors or not (quantised or name in outputs):
                continue
            if (actual := audit.read(name)).shape != expected.shape:
                return np.inf, []
            if name in outputs:
                pair = (x.astype(np.float64) for x in (expected, actual))
                error = max(error, ElementErrors(*pair).relative)
            if quantised and (changed := int(np.count_nonzero(expected != actual))):
                flips.append(_Flips(executed.step.node, name, changed, actual.size))
    return error, flips
