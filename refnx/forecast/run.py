"""The function under `refnx forecast`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from softfloat.tensor_cores import TENSOR_CORES

from ..errors import RefnxError, about
from ..frontends.sources import ModelSource, load_model
from ..inputs.samples import FileName, InputSource, samples
from ..reports.files import require_writable, write_reports
from ..reports.report import Report
from .diagnosis import diagnose
from .expected import expected
from .mixed import Mixed
from .repair import Repair, write_repair
from .search import search
from .subject import Subject
from .targets import TARGETS, Target
from .wording import content_of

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
    progress: Callable[[int, None], None] | None = None,
) -> Forecast:
    """What converting an f32 model will do to it.

    `repair` names a file for a mixed-precision model whose outputs' relative L2 is within `budget`.
    `progress` is called with the runs of the model so far, and None for their unknown total.
    """
    target = _target(to, gpu)
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise RefnxError(f"the budget must be a positive number, not {budget!r}")
    require_writable(repair, json=json, html=html, sources=(model, inputs))
    loaded = load_model(model)
    read = [sample() for sample in samples(loaded, inputs, seed, dims or {})]
    runs = count(1)

    def tick() -> None:
        if progress:
            progress(next(runs), None)

    with about(loaded), np.errstate(all="ignore"):
        subject = Subject(loaded, [sample.feeds for sample in read], target, threads, tick)
        if not subject.narrowable:
            raise RefnxError(
                f"it has no f32 node that its opset allows in {to}, outside of subgraphs"
            )
        diagnosis = diagnose(subject, min(max(budget / 10, _NOTICEABLE[0]), _NOTICEABLE[1]))
        selection = search(subject, diagnosis.kept, budget)
        mixed = Mixed(subject, selection.kept)
        plain, outputs = expected(subject, Mixed(subject, ()), gpu, threads)
        repaired = expected(subject, mixed, gpu, threads)[0] if selection.kept else plain
    written = (
        write_repair(subject, mixed, selection.error, budget, Path(repair)) if repair else None
    )
    with np.errstate(all="ignore"):
        content = content_of(
            subject, diagnosis, selection, outputs, {"plain": plain, "repaired": repaired}, written,
            gpu=gpu, budget=budget, seeded=any(sample.rules for sample in read),
        )  # fmt: skip
    return Forecast(write_reports(content, json=json, html=html), written)


def _target(to: str, gpu: str) -> Target:
    for what, name, known in (("type", to, TARGETS), ("GPU", gpu, TENSOR_CORES)):
        if name not in known:
            raise RefnxError(f"unknown {what} {name!r}; choose from {', '.join(known)}")
    if TARGETS[to].format not in TENSOR_CORES[gpu].formats:
        raise RefnxError(f"the {gpu} has no tensor cores for {to}")
    return TARGETS[to]
