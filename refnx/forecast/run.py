"""The function under `refnx forecast`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from softfloat.formats import BF16, F16
from softfloat.tensor_cores import TENSOR_CORES

from ..arguments import FileName
from ..errors import RefnxError, about, one_of
from ..execution.counterparts import with_names_of
from ..frontends.sources import ModelSource, load_model
from ..inputs.decoding import gathered, open_decoding
from ..inputs.samples import InputSource
from ..judging.kernel_model import KernelModel
from ..reports.files import require_writable, write_reports
from ..reports.report import AuditReport
from .diagnosis import diagnose
from .expected_error import expected_errors
from .mixed_precision import MixedGraph
from .profile import Profile
from .quantised.run import forecast_quantised
from .repair import Repair, write_repair
from .report import content_of
from .search import search

# A problem is what uses a tenth of the budget by itself, within these limits. Below the first, a
# few subnormals cause no more error than any rounding does.
_SIGNIFICANT = (1e-4, 1e-2)
_TYPES = {"fp16": F16, "bf16": BF16}


@dataclass(frozen=True)
class Forecast:
    report: AuditReport
    repair: Repair | None


def run_forecast(
    model: ModelSource,
    *,
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    prompt: str | None = None,
    baseline: ModelSource | None = None,
    to: str = "fp16",
    gpu: str = "h100",
    budget: float = 1e-2,
    repair: FileName | None = None,
    json: FileName | None = None,
    html: FileName | None = None,
    threads: int | None = None,
    progress: Callable[[int, None], None] | None = None,
) -> Forecast:
    """Predict what converting an f32 model to a narrow type will do, and optionally repair it.

    Args:
        model, inputs, seed, dims, prompt, threads: As for `write_golden`. Real inputs are best.
        baseline: The float model that `model` was quantised from. The forecast is then of that
            quantisation, and the repair leaves some nodes unquantised.
        to: `"fp16"` or `"bf16"`.
        gpu: Whose tensor cores to emulate: a name in `softfloat.TENSOR_CORES`.
        budget: The relative L2 error that the outputs may have.
        repair: A file for a mixed-precision model that stays within the budget.
        json, html: Files for the report.
        progress: Called with the runs of the model so far, and None for their unknown total.

    Returns:
        The `report`, and the `repair` if one was asked for.

    Example:
        >>> refnx.run_forecast("resblock", dims={"H": 4, "W": 4}).report.verdict
        'ok'
    """
    one_of("the type", to, *_TYPES)
    one_of("the GPU", gpu, *TENSOR_CORES)
    if _TYPES[to] not in TENSOR_CORES[gpu].formats:
        raise RefnxError(f"the {gpu} has no tensor cores for {to}")
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise RefnxError(f"the budget must be a positive number, not {budget!r}")
    if baseline is not None and (to, gpu) != ("fp16", "h100"):
        raise RefnxError("a quantised model has its own types, so --to and --gpu do not apply")
    require_writable(repair, json=json, html=html, sources=(model, baseline, inputs))
    loaded = load_model(model)
    read = [
        sample()
        for sample in gathered(loaded, open_decoding(loaded, prompt, None), inputs, seed, dims)
    ]
    feeds = [sample.feeds for sample in read]
    seeded = prompt is None and any(sample.rules for sample in read)
    kernel, runs = KernelModel(storage=_TYPES[to]), count(1)

    def on_run() -> None:
        if progress:
            progress(next(runs), None)

    if baseline is not None:
        with np.errstate(all="ignore"):
            content, written = forecast_quantised(
                loaded, with_names_of(load_model(baseline), loaded), feeds,
                budget=budget, out=repair, seeded=seeded, threads=threads, on_run=on_run,
            )  # fmt: skip
        return Forecast(write_reports(content, json=json, html=html), written)
    with about(loaded), np.errstate(all="ignore"):
        profile = Profile(loaded, feeds, kernel, threads, on_run)
        if not profile.convertible:
            raise RefnxError(f"outside subgraphs, it has no f32 node that its opset allows in {to}")
        diagnosis = diagnose(profile, min(max(budget / 10, _SIGNIFICANT[0]), _SIGNIFICANT[1]))
        selection = search(profile, diagnosis.kept, budget)
        mixed = MixedGraph(profile, selection.kept)
        plain, outputs = expected_errors(profile, MixedGraph(profile, ()), gpu, threads)
        repaired = expected_errors(profile, mixed, gpu, threads)[0] if selection.kept else plain
    written = write_repair(profile, mixed, selection.error, budget, repair) if repair else None
    with np.errstate(all="ignore"):
        content = content_of(
            profile, diagnosis, selection, outputs, {"plain": plain, "repaired": repaired}, written,
            gpu=gpu, budget=budget, seeded=seeded,
        )  # fmt: skip
    return Forecast(write_reports(content, json=json, html=html), written)
