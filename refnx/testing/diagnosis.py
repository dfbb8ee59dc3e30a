"""Why a kernel failed, if it is only narrower than declared: what the audit makes of its result."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..judging.bounds.precision import spacing
from ..judging.bounds.scores import is_attention
from ..judging.causes import flushed_subnormals
from ..judging.evidence import CLOSE, Evidence
from ..judging.finding import Finding
from ..judging.fits import FEWEST
from ..judging.habits import stepped
from ..judging.kernel_model import SHORT_NAMES, WINOGRAD_TILES, KernelModel
from ..judging.ladder import judge
from ..judging.region import Region
from ..judging.replay import replay
from ..operators.traits import Trait
from .systematic import is_one_product

Option = tuple[str, Any]

# The accumulator of Ada's and Hopper's fp8 tensor cores.
FP8 = "fp8"
FLUSHING: Option = ("flush_to_zero", True)
_WINOGRAD: list[Option] = [("algorithm", name) for name in WINOGRAD_TILES]
# For each of the audit's causes, the options that may describe it, the tightest first.
_OPTIONS: dict[str, list[Option]] = {
    "winograd": _WINOGRAD,
    "fp8-accumulation": [("accumulator", FP8)],
    **{f"{name}-operands": [("operands", format.name)] for format, name in SHORT_NAMES.items()},
    **{
        f"{name}-accumulation": [("accumulator", format.name)]
        for format, name in SHORT_NAMES.items()
    },
}
# The bits of fewer elements could match a replay by chance.
_FEWEST_CONFIRMED = 8


class Diagnosis(NamedTuple):
    lines: list[str]
    # One with which the failing cases pass.
    option: Option | None = None


def spelled(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def diagnose(region: Region, passes: Callable[[Option], bool]) -> Diagnosis:
    """`passes` says whether the failing cases pass with one more option."""
    if not region.format or not region.steps:
        return Diagnosis([])
    lines, candidates = [], list(_tight_options(region))
    if region.expected.size >= _FEWEST_CONFIRMED:
        finding = judge(region)
        confirmed = bool(finding.causes) and finding.match in ("bit-exact", "close")
        lines = [f"cause: {finding.causes[0]}. {finding.detail}"] if confirmed else []
        if confirmed or region.expected.size >= FEWEST:
            candidates += _wide_options(finding, region, confirmed)
    return Diagnosis(lines, next(filter(passes, candidates), None))


def _tight_options(region: Region) -> Iterator[Option]:
    """These allow little more than what they describe, so passing with one is evidence enough."""
    if _shows_flushing(region):
        yield FLUSHING
    if region.narrow and any(is_attention(step) for step in region.steps):
        yield "scores", region.coarsest.name


def _shows_flushing(region: Region) -> bool:
    """Whether a replay that flushes explains some error of several ULPs.

    f16's subnormals are large, so the option's bounds would also cover small errors of any kind.
    """
    assert region.format
    expected, actual = (x.astype(np.float64) for x in (region.expected, region.actual))
    errors = np.abs(actual - expected)
    large = errors > 2 * spacing(np.abs(expected), region.format)
    replays = (replay(each.model, region).astype(np.float64) for each in flushed_subnormals(region))
    if any((large & (np.abs(actual - each) < CLOSE * errors)).any() for each in replays):
        return True
    if not (region.narrow and is_one_product(region) and large.any()):
        return False
    # No replay flushes the terms of a sum, so there the bounds of a direct one decide.
    evidence, sums = Evidence(region), KernelModel(accumulator=region.coarsest)
    flushing = replace(sums, flush_inputs=True, flush_results=True)
    return not evidence.weak and evidence.within_bounds(flushing, region)


def _wide_options(finding: Finding, region: Region, confirmed: bool) -> Iterator[Option]:
    """None for a fault, which an option's wide bounds would only hide."""
    if finding.verdict != "fault" and region.narrow:
        model = stepped(region)
        if Evidence(region).share_left(replay(model, region), model) < CLOSE:
            yield "steps", region.coarsest.name
    # Outside a product, many a small bug has errors like those of narrow arithmetic.
    if finding.verdict == "precision" and (confirmed or is_one_product(region)):
        for cause in finding.causes:
            yield from _OPTIONS.get(cause, [])
    if finding.verdict == "ok" and not finding.weak:
        # What an audit allows any kernel, and a gate only one that declares it.
        yield "elementary", "absolute"
        if region.count(Trait.CONVOLUTION) and not region.narrow:
            yield from _WINOGRAD
