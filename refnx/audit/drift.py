"""How far a run has moved from a run of the reference that started from the same inputs."""

from collections.abc import Mapping

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..execution.executor import Executed
from ..execution.plan import Plan
from ..graph.feeds import checked_feeds
from ..graph.ir import Model, Node
from ..graph.values import FORMAT_OF
from ..inputs.type_conversion import to_input_type
from ..judging.element_errors import ElementErrors
from ..reports.content import Section
from ..reports.outputs import OutputSummary, summarise
from .graph_audit import GraphAudit


def drift(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> float | None:
    """The largest relative L2 error among the floating-point tensors that both have alike."""
    pairs = ((expected[name], array) for name, array in actual.items() if name in expected)
    alike = (p for p in pairs if p[0].shape == p[1].shape and all(x.dtype in FORMAT_OF for x in p))
    return max((ElementErrors(*pair).relative for pair in alike), default=None)


def from_baseline(audit: GraphAudit, baseline: Model) -> tuple[dict[Node, float], Section]:
    """Each node's drift from the tensor of the same name in `baseline`, and a summary."""
    producers = {name: node for node in audit.plan.graph.nodes for name in node.outputs}
    graph, drifts, outputs = baseline.graph, {}, list[OutputSummary]()
    with about(f"baseline {baseline}"):
        ports = (port for port in graph.inputs if port.name in audit.feeds)
        feeds = checked_feeds(graph, {p.name: to_input_type(p, audit.feeds[p.name]) for p in ports})
        for made in map(Executed.arrays, Plan(graph, baseline.opsets).execute(audit.engine, feeds)):
            for name in [name for name in made if name in producers and name in audit.dump.tensors]:
                actual = audit.read(name)
                if (distance := drift(made, {name: actual})) is not None:
                    drifts[producers[name]] = distance
                if any(port.name == name for port in graph.outputs):
                    outputs.append(summarise(name, made[name], actual, baseline.output_metrics))
        if not drifts and not outputs:
            names = listed(audit.dump.tensors, 4)
            raise RefnxError(f"it computes no tensor with the name and shape of one in {names}")
    lines = [line for output in outputs for line in output.lines()]
    if drifts:
        worst = max(drifts, key=drifts.__getitem__)
        lines.append(f"{len(drifts)} nodes align; {worst} drifts most, by {drifts[worst]:.2g}")
    data = {"model": str(baseline), "aligned": len(drifts), "outputs": [o.data() for o in outputs]}
    return drifts, Section("baseline", lines, {"baseline": data})
