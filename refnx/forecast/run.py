"""`refnx forecast` as a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from softfloat.protocol import Array
from softfloat.tensor_cores import TENSOR_CORES

from ..engines import make_engine
from ..errors import RefnxError, about
from ..inputs import FileName, InputSource, samples
from ..model.graph import Model
from ..model.sources import ModelSource, load_model
from ..reports.files import require_writable, write_report
from ..reports.outputs import OutputSummary, summarise
from ..reports.report import Report
from .diagnosis import diagnose
from .mixed import Mixed
from .repair import Repair, write_repair
from .search import search
from .subject import Subject
from .targets import TARGETS, WIDE, Target
from .wording import report_of

# A problem is what uses a tenth of the budget by itself, within these limits. Below the first, a
# few subnormals cost no more than any rounding does.
_NOTICEABLE = (1e-4, 1e-2)


@dataclass(frozen=True)
class Forecast:
    report: Report
    repair: Repair | None


def run_forecast(
    model: ModelSource,
    *,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    to: str = "fp16",
    gpu: str = "h100",
    budget: float = 1e-2,
    repair: FileName | None = None,
    json: FileName | None = None,
    html: FileName | None = None,
    threads: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Forecast:
    """What converting an f32 model will do to it. `progress` is told the number of runs so far.

    `repair` names a file for a mixed-precision model whose outputs' relative L2 is within `budget`.
    """
    target = _target(to, gpu)
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise RefnxError(f"the budget must be a positive number, not {budget!r}")
    require_writable(repair, json, html)
    loaded = load_model(model)
    _require_distinct(loaded, repair, json, html)
    read = [sample() for sample in samples(loaded, inputs, seed, dims or {})]
    runs = count(1)

    def tick() -> None:
        if progress:
            progress(next(runs))

    with about(loaded), np.errstate(all="ignore"):
        subject = Subject(loaded, [sample.feeds for sample in read], target, threads, tick)
        if not subject.narrowable:
            raise RefnxError(
                f"it has no f32 node that its opset allows in {to}, outside of subgraphs"
            )
        diagnosis = diagnose(subject, min(max(budget / 10, _NOTICEABLE[0]), _NOTICEABLE[1]))
        choice = search(subject, diagnosis.kept, budget)
        mixed = Mixed(subject, choice.kept)
        arithmetics = {"wide": "exact", "narrow": "stepwise", "tensor_cores": gpu}
        plain, outputs = _expected(subject, Mixed(subject, ()), arithmetics, threads)
        repaired = _expected(subject, mixed, arithmetics, threads)[0] if choice.kept else plain
    written = write_repair(subject, mixed, choice.error, budget, Path(repair)) if repair else None
    with np.errstate(all="ignore"):
        report = report_of(
            subject, diagnosis, choice, outputs, {"plain": plain, "repaired": repaired}, written,
            gpu=gpu, budget=budget, seeded=any(sample.rules for sample in read),
        )  # fmt: skip
    write_report(report, json=json, html=html)
    return Forecast(report, written)


def _target(to: str, gpu: str) -> Target:
    for what, name, known in (("type", to, TARGETS), ("GPU", gpu, TENSOR_CORES)):
        if name not in known:
            raise RefnxError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
    if TARGETS[to].format not in TENSOR_CORES[gpu].formats:
        raise RefnxError(f"the {gpu} has no tensor cores for {to}")
    return TARGETS[to]


def _require_distinct(model: Model, *paths: FileName | None) -> None:
    seen = {model.source.resolve()} if isinstance(model.source, Path) else set()
    for path in map(Path, filter(None, paths)):
        with about(path):
            if path.resolve() in seen:
                raise RefnxError("that would overwrite the model, or another result")
        seen.add(path.resolve())


def _expected(
    subject: Subject, mixed: Mixed, arithmetics: Mapping[str, str], threads: int | None
) -> tuple[dict[str, float], list[OutputSummary]]:
    """The error in each arithmetic, and the outputs of the first one's worst sample."""
    plan, errors, summaries = mixed.plan(), dict[str, float](), []
    for key, arithmetic in arithmetics.items():
        engine = make_engine("native", arithmetic, threads)
        runs = [subject.outputs(plan, index, engine) for index in range(len(subject.samples))]
        each = [subject.error(index, outputs) for index, outputs in enumerate(runs)]
        worst = each.index(max(each))
        if not errors and (outputs := runs[worst]):
            summaries = [
                _summary(subject, n, x, outputs[n]) for n, x in subject.expected[worst].items()
            ]
        errors[key] = each[worst]
    return errors, summaries


def _summary(subject: Subject, name: str, expected: Array, actual: Array) -> OutputSummary:
    """With ULPs of the narrow type, although the output comes back in f32."""
    summary = summarise(name, expected, actual)
    if expected.dtype != WIDE:
        return summary
    narrow = (subject.target.rounded(subject.engine, x) for x in (expected, actual))
    return replace(summary, max_ulps=summarise(name, *narrow).max_ulps)
