"""The function under `refnx audit`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..inputs import FileName, InputSource, samples
from ..model.graph import Model
from ..model.sources import ModelSource, load_model
from ..plan import Plan
from ..reports.files import require_writable, write_report
from ..reports.report import VERDICTS, NodeReport, Report, Section
from ..runners.choice import open_runner
from ..runners.dump import capture
from .dumps import Dump, in_memory, open_dumps
from .extract import require_empty, write_case
from .regions import Region
from .sample import audited
from .walk import Walk

_Run = tuple[dict[str, Array], Dump, list[str]]


def run_audit(
    model: ModelSource,
    *,
    outputs: FileName | Mapping[str, ArrayLike] | None = None,
    on: str | None = None,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    keep: str = "all",
    baseline: ModelSource | None = None,
    threads: int | None = None,
    json: FileName | None = None,
    html: FileName | None = None,
    extract: FileName | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Judge each node of a run: one whose tensors are `outputs`, or one made `on` a runner.

    Inputs that the dump holds need not be given. With `keep="outputs"` a runner runs only as it
    would in use. `json` and `html` are files to write, and `extract` a folder for the bad node.
    """
    if (outputs is None) == (on is None):
        raise RefnxError("give either the outputs of a run, or a runner to run on")
    if keep not in ("outputs", "all"):
        raise RefnxError(f"keep must be 'outputs' or 'all', not {keep!r}")
    require_writable(json, html)
    if extract:
        require_empty(Path(extract))
    loaded, original = load_model(model), None if baseline is None else load_model(baseline)
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
    if outputs is None:
        runs = _made(loaded, str(on), inputs, seed, dims or {}, keep, threads)
    else:
        runs = _read(loaded, outputs, inputs, seed, dims or {})
    reports, cases = [], dict[int, Region]()
    with np.errstate(all="ignore"):
        for feeds, dump, notes in runs:
            dump.require_inputs(feeds)
            walk = Walk(plan, feeds, dump, threads)
            report = audited(loaded, walk, original, progress)
            reports.append(
                replace(report, notes=[*report.notes, *notes] if report.findings else report.notes)
            )
            if extract and (bad := report.first_bad):
                index = next(i for i, node in enumerate(report.nodes) if node is bad)
                cases[id(bad)] = walk.region(walk.outcomes[plan.steps[index].node].target)
    report = _joined(reports)
    if extract and report.first_bad:
        write_case(Path(extract), loaded, cases[id(report.first_bad)])
    report = _ranked(report)
    write_report(report, json=json, html=html)
    return report


def _made(
    model: Model,
    on: str,
    inputs: InputSource,
    seed: int | None,
    dims: Mapping[str, int],
    keep: str,
    threads: int | None,
) -> Iterator[_Run]:
    pending = samples(model, inputs, seed, dims)
    with open_runner(on, model, threads=threads) as runner:
        for load in pending:
            feeds = load().feeds
            yield feeds, in_memory(*capture(runner, feeds, expose=keep == "all")), []


def _read(
    model: Model,
    outputs: FileName | Mapping[str, ArrayLike],
    inputs: InputSource,
    seed: int | None,
    dims: Mapping[str, int],
) -> Iterator[_Run]:
    dumps = open_dumps(model, outputs)
    given = samples(model, inputs, seed, dims) if inputs else []
    if given and len(given) != len(dumps):
        raise RefnxError(f"the inputs hold {len(given)} samples, and the outputs {len(dumps)}")
    for index, dump in enumerate(dumps):
        ports = (port for port in model.graph.inputs if port.name in dump.tensors and not given)
        held = {port.name: dump.tensors.read_as(port.name, port.dtype, None) for port in ports}
        sample = (given[index] if given else samples(model, held, seed, dims)[0])()
        note = f"The inputs were drawn from seed {sample.seed}. If the run had others, give them."
        yield sample.feeds, dump, [note] * (sample.seed is not None)


def _joined(reports: Sequence[Report]) -> Report:
    """Of several samples: each node as it fared worst, and the sections of the worst sample."""
    if len(reports) == 1:
        return reports[0]

    def badness(node: NodeReport) -> tuple[int, float]:
        rank = VERDICTS.index(node.verdict)
        # Among findings the first sample's stands, which is the one that was kept to extract.
        return rank, 0 if node.advice else node.figures["error"] or 0

    nodes = [max(row, key=badness) for row in zip(*(r.nodes for r in reports), strict=True)]
    outputs = [
        replace(output, name=f"{index}: {output.name}")
        for index, report in enumerate(reports)
        for output in report.outputs
    ]
    notes = list(dict.fromkeys(note for report in reports for note in report.notes))
    worst = max(reports, key=lambda report: VERDICTS.index(report.verdict))
    return replace(worst, nodes=nodes, outputs=outputs, notes=notes)


def _ranked(report: Report) -> Report:
    erring = (i for i, node in enumerate(report.nodes) if node.figures["error"])
    order = sorted(erring, key=lambda index: -report.nodes[index].figures["error"])
    ranks = {index: rank for rank, index in enumerate(order, 1)}
    nodes = [
        replace(node, figures={**node.figures, "rank": ranks.get(index)})
        for index, node in enumerate(report.nodes)
    ]
    top = [nodes[index] for index in order[:10]]
    lines = [f"{node.figures['error']:.1e}  {node.name} ({node.op})" for node in top[:3]]
    section = Section("largest_errors", "most error added", lines, [node.name for node in top])
    return replace(report, nodes=nodes, sections=[section, *report.sections])
