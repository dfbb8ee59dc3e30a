"""Results that are not floats. An element may differ only where a close call went the other way."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array
from softfloat.rounding import Rounding

from ..operators.traits import Trait
from .blind_spot import BlindSpot
from .causes import CAUSES, Hypothesis
from .element_errors import ElementErrors
from .error_location import locate
from .finding import Finding
from .kernel_model import KernelModel, Order
from .quantisation import grid_reach, near_thresholds, rounds_ties_away, rounds_to_grid
from .region import Region
from .region_bounds import branches
from .replay import replay
from .undefined_conversions import undefined_elements


def judge_integers(region: Region, wider: Callable[[], Iterable[Region]] = tuple) -> Finding:
    """Also for booleans, and floats of 8 bits or fewer. `wider` is as for `ladder.judge`."""
    wrong, blind = differing(region.expected, region.actual), BlindSpot()
    if "int" in region.expected.dtype.name:
        flips = region.count(Trait.DISCONTINUOUS) or region.count(Trait.CAST)
        blind = BlindSpot(element=2.0 if flips else 1.0)
    if not wrong.any():
        return Finding("ok", error=0.0, blind_spot=blind)
    expected, actual = (x.astype(np.float64) for x in (region.expected, region.actual))
    error = ElementErrors(expected, actual).relative
    detail = f"{wrong.sum()} of {wrong.size} elements differ, each next to a threshold"
    ok = Finding("ok", f"{detail}.", error=error, blind_spot=blind)
    left, certain = wrong, False
    if region.shallow:
        far = wrong & ~near_thresholds(region)
        # A kernel that always breaks ties its own way is worth naming.
        if not far.any() and not rounds_ties_away(region):
            return ok
        left, certain = _unexplained(region, far if far.any() else wrong)
        if not left.any():
            return ok
        for fused in wider() if rounds_to_grid(region) else ():
            if near_thresholds(fused).all():
                how = f"of one kernel, fused from {fused.steps[0].node} on"
                return replace(ok, detail=f"{detail} {how}.", match="bounded")
    if finding := next(_explanations(region, left), None):
        return replace(finding, error=error)
    if not certain:
        detail = "Its integers differ, as rounding before it can make them."
        return Finding("unjudged", detail, error=error)
    cluster = locate(left)
    detail = f"{left.sum()} of its {left.size} elements are wrong, {cluster.text}."
    return Finding("fault", detail, (cluster.cause,) if cluster.cause else (), error=error)


def _explanations(region: Region, wrong: Array) -> Iterator[Finding]:
    """Of the elements that no close call explains."""
    hypotheses = [each for cause in CAUSES for each in cause(region)]
    for hypothesis in hypotheses:
        if not differing(
            replay(hypothesis.model, hypothesis.variant or region), region.actual
        ).any():
            yield _found(hypothesis, "matches it bit for bit", "bit-exact")
    reach = grid_reach(region) if region.shallow and rounds_to_grid(region) else 0
    if reach > float(np.finfo(np.float32).max) / 2 and _saturated(region, wrong):
        detail = f"Its scale makes the integers span {reach:.3g}, at the limit of f32, where a"
        detail += f" kernel's own constants overflow. {wrong.sum()} elements saturated wrongly."
        yield Finding("range", detail, ("grid-overflow",))
    if "int" in region.expected.dtype.name and undefined_elements(region)[wrong].all():
        detail = f"{wrong.sum()} elements differ, each from a NaN or a float beyond the integer"
        detail += " type. ONNX defines no result for those, so runtimes disagree."
        yield Finding("range", detail, ("undefined-conversion",))
    if not region.shallow or not rounds_to_grid(region):
        return
    fits = "matches it, but for values next to a threshold"
    for hypothesis in (h for h in hypotheses if h.variant or h.model.saturated_pairs):
        if near_thresholds(hypothesis.variant or region, hypothesis.model).all():
            yield _found(hypothesis, fits, "close")
    for when, zero_first in (("before", False), ("after", True)):
        model = KernelModel(rounding=Rounding.TOWARD_ZERO)
        if near_thresholds(region, model, zero_first=zero_first).all():
            how = f"results cut toward zero {when} the zero point is added"
            yield _found(Hypothesis("truncation", how, model), fits, "close")


def _found(hypothesis: Hypothesis, fits: str, match: str) -> Finding:
    detail = f"{hypothesis.seen} A replay with {hypothesis.how} {fits}.".strip()
    return Finding(hypothesis.verdict, detail, tuple(filter(None, [hypothesis.cause])), match)


def _saturated(region: Region, wrong: Array) -> bool:
    limits = ml_dtypes.iinfo(region.actual.dtype)
    return bool(np.isin(region.actual[wrong].astype(int), (limits.min, limits.max)).all())


def differing(expected: Array, actual: Array) -> Array:
    wrong = np.asarray((expected != actual) & ((expected == expected) | (actual == actual)))
    if expected.dtype == np.int64:
        # Exporters end open slices at the limits of int64, and runtimes cut those to int32's.
        endless = np.abs(expected.astype(np.float64)) >= 2.0**62
        wrong = wrong & ~(endless & (actual == expected.clip(-(2**31), 2**31 - 1)))
    return wrong


def _unexplained(region: Region, wrong: Array) -> tuple[Array, bool]:
    """Those of `wrong` that no branch gives, and whether all the branches of one were tried."""
    unsure = np.asarray(False)
    # Rounding is monotonic, so it can also give whatever lies between its extremes.
    monotonic = region.steps[-1].traits & (Trait.QUANTISATION | Trait.CAST)
    low = high = region.expected.astype(np.float64)
    for model in _models(region):
        for y, exhaustive in branches(model, region):
            wrong = wrong & differing(y, region.actual)
            unsure = unsure | (not exhaustive) & differing(y, region.expected)
            if monotonic and region.expected.itemsize < 8:
                low, high = np.fmin(low, y.astype(np.float64)), np.fmax(high, y.astype(np.float64))
                actual = region.actual.astype(np.float64)
                wrong = wrong & ~((low <= actual) & (actual <= high))
            if not wrong.any():
                return wrong, True
    return wrong, bool((wrong & ~unsure).any())


def _models(region: Region) -> Iterator[KernelModel]:
    """Those of rungs 1 and 2."""
    model = KernelModel(order=Order.USUAL, absolute_functions=True)
    yield model
    if region.holds_wider or region.storage:
        yield replace(model, storage=region.storage or F32)
