"""The function under `refnx audit`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arguments import FileName, Progress, checked_path, keeps_all, require_switches, share_of
from ..engines.native import NativeEngine
from ..errors import RefnxError, about, listed
from ..execution.plan import Plan
from ..frontends.sources import ModelSource, load_model
from ..graph.ir import Model
from ..inputs.decoding import gathered, open_decoding
from ..inputs.samples import InputSource, Sample, samples
from ..inputs.unsuitable_inputs import about_seeded
from ..reports.content import Content
from ..reports.files import require_writable, write_reports
from ..reports.report import AuditReport
from ..runners.base import Runner
from ..runners.capture import capture
from ..runners.registry import open_searching
from .baseline import open_baseline, require_budget
from .bisection import Bisection
from .captures.run import audit_capture, capture_among
from .dumps import Dump, in_memory
from .dumps.files import OutputSource, inputs_of, open_dumps, require_inputs, require_same_sizes
from .dumps.names import NameMap, read_name_map
from .dumps.values import match_values
from .dumps.walk import Walk
from .extract import require_empty, write_case
from .graph_audit import GraphAudit
from .matching_report import with_matching
from .merge_samples import merged, worst_of
from .region_report import with_regions
from .sample_report import sample_report
from .tokens import TokenComparison


class _Run(NamedTuple):
    sample: Sample
    dump: Dump
    # How many runs there are in all.
    total: int


def run_audit(
    model: ModelSource | None = None,
    *,
    outputs: OutputSource | None = None,
    names: FileName | NameMap | None = None,
    on: str | None = None,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    prompt: str | None = None,
    steps: int | None = None,
    keep: str = "all",
    bisect: bool = False,
    skip_failing: bool = False,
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
        prompt, steps: As for `write_golden`, with the run's own tokens and caches fed back. The
            report says where the reference would first have chosen another token.
        outputs: The run's tensors: a file or folder, `NAME=FILE`, arrays by name, or a list of
            those. Names and layouts that are not the model's are matched where that is unambiguous.
            Or a folder from `refnx.torch.capture`, which needs no model.
        names: From names in the dump to the model's, or to None for a tensor to leave out; or a
            JSON file of that.
        on: In place of `outputs`, a runner to make the run on.
        keep: With `"outputs"`, the runner exposes no intermediate tensors.
        bisect: Audit the runner's plain run, and narrow a bad region down by further runs that
            each expose a few tensors.
        skip_failing: Leave the nodes that the runner fails on unjudged, and audit the rest.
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
    require_switches(bisect=bisect, skip_failing=skip_failing)
    if folder := capture_among(outputs):
        others = {"model": model, "names": names, "on": on, "inputs": inputs, "seed": seed}
        others |= {"baseline": baseline, "dims": dims or None, "keep": keep != "all" or None}
        others |= {"bisect": bisect or None, "skip_failing": skip_failing or None}
        others |= {"prompt": prompt, "steps": steps}
        if given := [name for name, value in others.items() if value is not None]:
            raise RefnxError(
                f"a capture holds its own graph and inputs, so leave out {listed(given)}"
            )
        files = {"json": json, "html": html, "extract": extract}
        return audit_capture(folder, budget=budget, threads=threads, progress=progress, **files)
    if model is None:
        raise RefnxError("give the model; only a folder from refnx.torch.capture needs none")
    if (outputs is None) == (on is None):
        raise RefnxError("give either the outputs of a run, or a runner to run on")
    if not (expose := keeps_all(keep)) and on is None:
        raise RefnxError("keep is for a runner; a dump is audited with all that it holds")
    if bisect and on is None:
        raise RefnxError("bisect runs the model again, so it needs a runner in place of outputs")
    if skip_failing and on is None:
        raise RefnxError("skip_failing is for a runner; a dump records what its run skipped")
    if names is not None and outputs is None:
        raise RefnxError("names is for a dump; a runner gives the model's own")
    require_writable(json=json, html=html, sources=(model, baseline, inputs, outputs, names))
    if extract:
        require_empty(checked_path(extract, "extract"))
    require_budget(budget)
    loaded = load_model(model)
    original = open_baseline(loaded, baseline)
    with about(loaded):
        plan = Plan(loaded.graph, loaded.opsets)
    decoding = open_decoding(loaded, prompt, steps)
    gather = partial(gathered, loaded, decoding)
    tokens = decoding and TokenComparison(decoding)
    contents, cases, bisection = [], {}, None
    with np.errstate(all="ignore"), ExitStack() as stack:
        if outputs is None:
            pending = gather(inputs, seed, dims)
            runner = stack.enter_context(
                open_searching(str(on), loaded, threads, skip=skip_failing)
            )
            runs = _made(runner, pending, expose=expose and not bisect)
            bisection = Bisection(runner, plan, threads) if bisect else None
        else:
            dumps = open_dumps(loaded, outputs, read_name_map(loaded, names))
            if decoding and not inputs and prompt is None:
                inputs = inputs_of(loaded, dumps[0], dims or {})
            pending = gather(inputs, seed, dims) if inputs or decoding else []
            runs = _read(loaded, dumps, pending, seed, dims or {})
        for index, (sample, dump, total) in enumerate(runs):
            share = share_of(progress, index, total)
            if bisection:
                dump = bisection.dump(sample.feeds, dump, share_of(share, 0, 2))
                share = share_of(share, 1, 2)
            if dump.unmatched:
                match_values(Walk(plan, sample.feeds, dump, NativeEngine(threads=threads)))
                dump.require_computed(plan.graph)
            audit = GraphAudit(plan, sample.feeds, dump, threads)
            with about_seeded(loaded, sample):
                content = sample_report(loaded, audit, original, share)
            require_same_sizes(loaded, audit.walk, seeded=sample.seed is not None)
            content = with_regions(content, audit, bisection.unsplit if bisection else None)
            if on is None:
                content = _with_seed(with_matching(content, audit), sample)
            contents.append(content)
            if tokens:
                tokens.add(audit)
            if extract and content.first_bad is not None:
                cases[index] = audit.region_of(content.first_bad)
    if extract and cases:
        write_case(Path(extract), loaded, cases[worst_of(contents)])
    content = merged(contents, original, budget)
    if tokens:
        content = tokens.added_to(content)
    if bisection:
        content = replace(content, sections=[bisection.section, *content.sections])
    return write_reports(content, json=json, html=html)


def _made(
    runner: Runner, pending: Sequence[Callable[[], Sample]], *, expose: bool
) -> Iterator[_Run]:
    for load in pending:
        sample = load()
        with about_seeded(runner.model, sample):
            dump = in_memory(*capture(runner, sample.feeds, expose=expose))
        yield _Run(sample, dump, len(pending))


def _read(
    model: Model,
    dumps: Sequence[Dump],
    pending: Sequence[Callable[[], Sample]],
    seed: int | None,
    dims: Mapping[str, int],
) -> Iterator[_Run]:
    if pending and len(pending) != len(dumps):
        raise RefnxError(f"the inputs hold {len(pending)} samples, and the outputs {len(dumps)}")
    for index, dump in enumerate(dumps):
        load = (
            pending[index]
            if pending
            else samples(model, inputs_of(model, dump, dims), seed, dims)[0]
        )
        require_inputs(dump, (sample := load()).feeds)
        yield _Run(sample, dump, len(dumps))


def _with_seed(content: Content, sample: Sample) -> Content:
    if not content.findings or sample.seed is None:
        return content
    note = f"The inputs were drawn from seed {sample.seed}. If the run had others, give them."
    return replace(content, notes=[*content.notes, note])
