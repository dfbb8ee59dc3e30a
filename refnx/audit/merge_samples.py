"""From the audits of the samples to one report, with its nodes ranked by their errors."""

from collections.abc import Sequence
from dataclasses import replace

from ..reports.content import FINDINGS, VERDICTS, Content, NodeReport, Section
from ..reports.summary import label
from .baseline import Baseline


def worst_of(samples: Sequence[Content]) -> int:
    """The sample in which the merged report's first bad node was seen."""
    ranks = [(VERDICTS.index(each.verdict), -(each.first_bad or 0)) for each in samples]
    return ranks.index(max(ranks))


def merged(
    samples: Sequence[Content], baseline: Baseline | None = None, budget: float | None = None
) -> Content:
    """Each node as it fared worst, and the sections of the worst sample."""
    nodes, pictures = [], {}
    for index in range(len(samples[0].nodes)):
        source = max(samples, key=lambda sample: _badness(sample.nodes[index]))
        nodes.append(source.nodes[index])
        if index in source.pictures:
            pictures[index] = source.pictures[index]
    outputs = [
        replace(output, sample=index if len(samples) > 1 else None)
        for index, sample in enumerate(samples)
        for output in sample.outputs
    ]
    notes = list(dict.fromkeys(note for sample in samples for note in sample.notes))
    worst = replace(samples[worst_of(samples)], budget=budget)
    content = _ranked(replace(worst, nodes=nodes, outputs=outputs, notes=notes, pictures=pictures))
    return baseline.added_to(content) if baseline else content


def _badness(node: NodeReport) -> tuple[int, float]:
    # Among equal findings the first sample's stands, as in `worst_of`.
    error = 0 if node.verdict in FINDINGS else node.figures["error"] or 0
    return VERDICTS.index(node.verdict), error


def _ranked(content: Content) -> Content:
    errors = {i: error for i, node in enumerate(content.nodes) if (error := node.figures["error"])}
    masks = set(content.mask_nodes)
    order = sorted(errors, key=lambda index: -errors[index])
    ranks = {index: rank for rank, index in enumerate(order, 1)}
    nodes = [
        replace(node, figures={**node.figures, "rank": ranks.get(index)})
        for index, node in enumerate(content.nodes)
    ]
    lines = [f"{errors[index]:.1e}  {label(content, nodes[index])}" for index in order[:3]]
    unmasked = [node for index, node in enumerate(nodes) if index not in masks]
    sections = [Section("most error added", lines), _weakest(unmasked), *content.sections]
    return replace(content, nodes=nodes, sections=sections)


def _weakest(nodes: Sequence[NodeReport]) -> Section:
    gains = [(gain, node) for node in nodes if (gain := node.figures["detectable_gain"])]
    if not gains:
        return Section()
    gain, node = max(gains, key=lambda pair: pair[0])
    size = f"a gain under {100 * gain:.2g}%" if gain < 1 else "any gain"
    return Section("blind spot", [f"{size} may pass at {node.name} ({node.op}), the weakest node"])
