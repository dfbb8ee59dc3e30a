"""The verdict on one region."""

from dataclasses import dataclass, replace

import numpy as np

from softfloat.formats import F32

from ..graph.values import FORMAT_OF
from ..operators.traits import Trait
from .causes import narrow_accumulator, other_gelu, truncation
from .element_errors import ElementErrors
from .error_checks import Check, by_bounds, by_replay
from .error_location import locate
from .kernel_model import KernelModel
from .matching import ENOUGH, MATCHES, Match, matches
from .metrics import identical
from .region import Region


@dataclass(frozen=True)
class Finding:
    verdict: str
    detail: str = ""
    causes: tuple[str, ...] = ()
    # One of MATCHES, where a replay explains the error.
    match: str | None = None
    # The relative L2 error that the region adds, and what rounding may add.
    error: float | None = None
    limit: float | None = None
    # Whether an honest replay stood in for bounds.
    weak: bool = False


def judged(region: Region) -> Finding:
    if identical(region.expected, region.actual):
        return Finding("ok", error=0.0)
    if not region.format:
        return _of_integers(region)
    # Kernels differ in what they make of a NaN or infinity, which an earlier node answers for.
    given = (region.inputs[name] for name in region.computed)
    spoiled = np.isnan(region.expected).any() and not all(
        np.isfinite(x).all() for x in given if x.dtype in FORMAT_OF
    )
    deviation = ElementErrors(region.expected, region.actual, lenient=bool(spoiled))
    if not deviation.count:
        return Finding("ok", error=0.0)
    check = by_bounds(region, deviation, KernelModel())
    if weak := check is None or _says_little(region, check):
        check = by_replay(region)
    assert check
    finding = _finding(region, deviation, check)
    limit = finding.limit or check.limit
    return replace(finding, error=deviation.relative, limit=limit, weak=weak)


def _says_little(region: Region, check: Check) -> bool:
    if not check.passed or check.limit is None:
        return False
    if len(region.steps) > 1:
        return check.limit**2 > 2.0**-region.coarsest.precision
    return check.limit > 0.5 and bool(region.count(Trait.RECURRENT) or region.steps[0].bodies)


def _finding(region: Region, deviation: ElementErrors, check: Check) -> Finding:
    if check.passed and len(region.steps) == 1 and (check.place is not None or not region.narrow):
        return Finding("ok")
    # These can be small enough to pass the allowances below.
    if region.narrow and deviation.count >= ENOUGH:
        found = matches(region, deviation, [narrow_accumulator, truncation, other_gelu])
        if found and found[0].kind in ("bit-exact", "close"):
            return _explained(region, deviation, found)
    if check.place is None and not (check.limit or 0) < 0.5:
        return Finding("unjudged", "Honest rounding could change this result altogether.")
    if check.passed:
        return Finding("ok")
    undecided = check.undecided
    if region.narrow and check.place is not None:
        steps = F32 if region.sums else region.coarsest
        wider = by_bounds(region, deviation, KernelModel(storage=region.coarsest, steps=steps))
        if wider and wider.passed:
            detail = "It is within bounds if its inputs were held wider than the dump shows"
            detail += "." if region.sums else ", or its steps taken in its own type."
            return Finding("ok", detail, limit=wider.limit)
        undecided = wider.undecided if wider else undecided
    if found := matches(region, deviation):
        return _explained(region, deviation, found)
    return _unexplained(deviation, replace(check, undecided=undecided))


def _explained(region: Region, deviation: ElementErrors, found: list[Match]) -> Finding:
    best = found[0]
    detail = f"A replay with {best.hypothesis.how} {MATCHES[best.kind]}."
    # Most runtimes flush f32, and it matters only to a tensor that lies mostly down there.
    rare = not region.narrow and deviation.relative < 2.0**-24 and deviation.errors.size >= 1024
    if best.kind in ("bit-exact", "close"):
        found = [match for match in found if match.kind in ("bit-exact", "close")]
    causes = (
        cause
        for match in found
        for cause in (match.hypothesis.cause, "overflow" * match.overflowed)
    )
    distinct = tuple(dict.fromkeys(filter(None, causes)))
    if best.hypothesis.cause == "flush-to-zero" and rare:
        return Finding("ok", detail, match=best.kind)
    if best.hypothesis.verdict == "ok":
        detail += f" It may instead be {' or '.join(distinct)}." if distinct else ""
        return Finding("ok", detail, match=best.kind)
    return Finding(best.hypothesis.verdict, detail, distinct, best.kind)


def _unexplained(deviation: ElementErrors, check: Check) -> Finding:
    count, cluster = deviation.where(check.place)
    if close := _close_call(count, deviation.errors.size, check.undecided):
        return close
    size = f"Its error is {check.used:.3g} times what rounding allows"
    if not np.isfinite(deviation.errors).all():
        size = "It and the reference disagree on what is infinite or NaN"
    elif not np.isfinite(check.used):
        size = "It differs where no rounding can occur"
    place = f"{count} of {deviation.errors.size} elements, {cluster.text}"
    detail = f"{size}, and no replay explains that. The large errors: {place}."
    return Finding("fault", detail, (cluster.cause,) if cluster.cause else ())


def _of_integers(region: Region) -> Finding:
    deviation = ElementErrors(*(x.astype(np.float64) for x in (region.expected, region.actual)))
    wrong = np.asarray(region.expected != region.actual)
    if region.expected.dtype == np.int64:
        # Exporters end open slices at the limits of int64, and runtimes cut those to int32's.
        endless = np.abs(region.expected.astype(np.float64)) >= 2.0**62
        wrong = wrong & ~(endless & (region.actual == region.expected.clip(-(2**31), 2**31 - 1)))
    count = deviation.count if "float" in region.expected.dtype.name else int(wrong.sum())
    check = by_bounds(
        region, deviation, KernelModel(storage=region.coarsest if region.narrow else None)
    )
    if not count:
        return Finding("ok", error=0.0)
    if check is None:
        finding = Finding("unjudged", "Its integers differ, as rounding before it can make them.")
    else:
        cluster = locate(wrong)
        detail = f"{count} of its {wrong.size} elements are wrong, {cluster.text}."
        fault = Finding("fault", detail, (cluster.cause,) if cluster.cause else ())
        finding = _close_call(count, wrong.size, check.undecided) or fault
    return replace(finding, error=deviation.relative)


def _close_call(count: int, size: int, undecided: float) -> Finding | None:
    """Where comparisons that rounding can tip are enough to account for the wrong elements."""
    if not undecided or count > max(4 * undecided * size, 1):
        return None
    detail = f"{count} of {size} elements differ, after comparisons that were too close to call."
    return Finding("ok" if count <= size / 50 else "unjudged", detail)
