"""The function under `refnx audit`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import FileName, Progress, checked_path, keeps_all, share_of
from ..errors import RefnxError, about
from ..execution.plan import Plan
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Model
from ..inputs.samples import InputSource, Sample, samples
from ..reports.files import require_writable, write_reports
from ..reports.report import AuditReport
from ..runners.capture import capture
from ..runners.registry import open_runner
from .baseline import open_baseline
from .dumps import Dump, in_memory, open_dumps
from .extract import require_empty, write_case
from .graph_audit import GraphAudit
from .merge_samples import merged, worst_of
from .sample_report import sample_report


class _Run(NamedTuple):
    sample: Sample
    dump: Dump
    # How many runs there are in all.
    total: int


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
    budget: float | None = None,
    threads: int | None = None,
    json: FileName | None = None,
    html: FileName | None = None,
    extract: FileName | None = None,
    progress: Progress | None = None,
) -> AuditReport:
    """Judge each node of a run: is its error rounding or a bug, and why?

    Args:
        model, inputs, seed, dims, threads, progress: As for `write_golden`. Inputs that the dump
            holds need not be given.
        outputs: The run's tensors: a file or folder, or arrays by name.
        on: In place of `outputs`, a runner to make the run on.
        keep: With `"outputs"`, the runner exposes no intermediate tensors.
        baseline: The f32 original, to show what the conversion loses, and where.
        budget: The relative L2 error that the outputs may have against the baseline, or without
            one against the reference. The report says whether they are `over_budget`.
        json, html: Files for the report.
        extract: A folder for the first bad node, as a model of its own.

    Returns:
        A report with the overall `verdict`, all `nodes`, the `findings` and the `first_bad` node.

    Example:
        >>> refnx.run_audit("resblock", on="fast", dims={"H": 4, "W": 4}).verdict
        'ok'
    """
    if (outputs is None) == (on is None):
        raise RefnxError("give either the outputs of a run, or a runner to run on")
    if not (expose := keeps_all(keep)) and on is None:
        raise RefnxError("keep is for a runner; a dump is audited with all that it holds")
    require_writable(json=json, html=html, sources=(model, baseline, inputs, outputs))
    if extract:
        require_empty(checked_path(extract, "extract"))
    loaded, original = load_model(model), open_baseline(baseline, budget)
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
    if outputs is None:
        runs = _made(loaded, samples(loaded, inputs, seed, dims or {}), str(on), expose, threads)
    else:
        runs = _read(loaded, open_dumps(loaded, outputs), inputs, seed, dims or {})
    contents, cases = [], {}
    with np.errstate(all="ignore"):
        for index, (sample, dump, total) in enumerate(runs):
            dump.require_inputs(sample.feeds)
            audit = GraphAudit(plan, sample.feeds, dump, threads)
            content = sample_report(loaded, audit, original, share_of(progress, index, total))
            if content.findings and sample.seed is not None and on is None:
                note = f"The inputs were drawn from seed {sample.seed}."
                note += " If the run had others, give them."
                content = replace(content, notes=[*content.notes, note])
            contents.append(content)
            if extract and content.first_bad is not None:
                cases[index] = audit.region_of(content.first_bad)
    if extract and cases:
        write_case(Path(extract), loaded, cases[worst_of(contents)])
    return write_reports(merged(contents, original, budget), json=json, html=html)


def _made(
    model: Model,
    pending: Sequence[Callable[[], Sample]],
    on: str,
    expose: bool,
    threads: int | None,
) -> Iterator[_Run]:
    with open_runner(on, model, threads=threads) as runner:
        for load in pending:
            sample = load()
            yield _Run(
                sample, in_memory(*capture(runner, sample.feeds, expose=expose)), len(pending)
            )


def _read(
    model: Model,
    dumps: Sequence[Dump],
    inputs: InputSource,
    seed: int | None,
    dims: Mapping[str, int],
) -> Iterator[_Run]:
    pending = samples(model, inputs, seed, dims) if inputs else []
    if pending and len(pending) != len(dumps):
        raise RefnxError(f"the inputs hold {len(pending)} samples, and the outputs {len(dumps)}")
    for index, dump in enumerate(dumps):
        load = pending[index] if pending else samples(model, dump.inputs_of(model), seed, dims)[0]
        yield _Run(load(), dump, len(dumps))
