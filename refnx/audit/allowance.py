"""Whether a region's error is within what honest rounding allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from softfloat.formats import Format
from softfloat.protocol import Array, Tensor

from ..engines.native import NativeEngine
from ..judging.bounds.bounded import Bounded, finite_size
from ..judging.bounds.derive import rescales
from ..judging.bounds.engine import BoundsEngine
from ..judging.bounds.judge import judge
from ..judging.bounds.sampled import Branching, Tape, TooCostly
from ..judging.kernel_model import Assumptions
from .deviation import Deviation, norm
from .engines import Wide
from .regions import Region

# How many stretches each give their suspects, and how many places are drawn. The later pairs
# serve where each element depends on very many.
_SAMPLES = ((6, 24), (2, 2), (1, 0))
_BUDGET = 1 << 21
# Through more products or nodes than these, bounds grow too wide to say anything.
_MOST_PRODUCTS, _MOST_STEPS = 2, 48
# Their recipes use tables that are rounded once, and kernels an FFT or an f32 cosine. Both err in
# proportion to the whole result, even where an element is exactly zero.
_SPECTRAL = ("DFT", "STFT", "Window")
# How many times the error of an honest replay another honest run may have. It is more in f32,
# where elementary functions and the order of sums matter more than the storing of results.
_NARROW_MARGIN, _MARGIN = 4, 16


@dataclass(frozen=True)
class Check:
    # The share of the allowance that the run takes. Over 1 fails.
    used: float
    # The relative L2 error that is allowed, if it is known.
    limit: float | None = None
    # The flat place of the worst element.
    place: int | None = None
    # The share of comparisons that were too close to call.
    undecided: float = 0.0

    @property
    def passed(self) -> bool:
        return self.used <= 1


def by_bounds(
    region: Region,
    deviation: Deviation,
    *,
    blur: Format | None = None,
    accumulator: str = "float32",
    tape: Callable[[BoundsEngine], Tape] = Tape,
) -> Check | None:
    """None if the region is too deep for bounds, or they do not cover its kernels.

    With `blur`, inputs may have been rounded to that type, or held wider if it is their own.
    """
    lone = len(region.steps) == 1
    if region.products > _MOST_PRODUCTS or len(region.steps) > _MOST_STEPS:
        return None
    if region.count(*_SPECTRAL):
        return None
    assumptions = Assumptions(elementary="absolute", order="usual", accumulator=accumulator)
    engine = BoundsEngine(assumptions, rescaled=rescales(step.node for step in region.steps))

    def blurred(name: str, x: Tensor) -> Tensor:
        assert blur
        assert isinstance(x.engine, Tape | BoundsEngine)
        wider = x.format == blur and name in region.computed
        return x.engine.blur(x, blur) if wider or blur.precision < x.format.precision else x

    recorder, alter = tape(engine), blurred if blur else None
    try:
        # Only the bounds engine itself makes room for another order of a running sum.
        if region.count("CumSum") or not region.format:
            raise Branching
        y = region.value(recorder, alter)
    except Branching:
        y = region.value(engine, alter)
    if not isinstance(y, Tensor):
        return Check(np.inf, undecided=engine.undecided)
    for stretches, draws in _SAMPLES:
        drawn = np.random.default_rng(0).choice(y.size, min(draws, y.size), replace=False)
        places = np.concatenate([drawn, deviation.suspects(stretches)])
        try:
            if y.engine is engine:
                bounds = Bounded.of(y.data.flat[places])
            else:
                bounds = recorder.bounds(y, places, np.inf if lone and not draws else _BUDGET)
        except TooCostly:
            continue
        if blur and (region.sums or blur != region.format):
            # A sum may be stored so before and after its scaling, and equal terms round alike.
            bounds = bounds.plus(3 * assumptions.precision(blur).unit * finite_size(bounds.value))
        return _held(region, deviation, bounds, places, drawn.size, engine.undecided)
    return None


def _held(
    region: Region, deviation: Deviation, bounds: Bounded, places: Array, draws: int, close: float
) -> Check:
    """The tests of a whole tensor apply only to the first `draws` places, which are unbiased."""
    actual = region.actual.flat[places]
    each = judge(actual, bounds)
    # What equals the reference is right, even where that overflowed.
    shares = np.where(deviation.errors.flat[places] == 0, 0, each.shares)
    fair = np.flatnonzero(np.isfinite(actual[:draws] + bounds.value[:draws]))
    sample = Bounded(*(field[fair] for field in bounds))
    overall = judge(actual[fair], sample).used
    used = max(shares.max(), overall["size"], overall["bias"])
    limit = float(norm(sample.likely) / norm(sample.value)) if sample.value.any() else None
    return Check(float(used), limit, int(places[shares.argmax()]), close)


def by_replay(region: Region) -> Check:
    """Against the error of one honest run, which is weaker evidence than a bound."""
    if region.narrow:
        centre, honest = region.replay(Wide(threads=region.threads)), region.expected
    else:
        centre = region.expected
        honest = region.replay(NativeEngine("stepwise", threads=region.threads))
    ours, theirs = (Deviation(centre, x, lenient=True) for x in (region.actual, honest))
    unit, count = 2.0**-region.coarsest.precision, ours.errors.size
    margin = (_NARROW_MARGIN if region.narrow else _MARGIN) * (1 + 8 / np.sqrt(count))
    if theirs.relative * margin > 0.5 and ours.relative < unit * margin:
        # The reference has left the range of its types, and the run has not.
        return Check(0, unit * margin)
    limit = margin * max(theirs.relative, unit)
    largest = 2 * margin * max(np.abs(theirs.errors).max(), unit * np.abs(theirs.values).max())
    used = max(ours.relative / limit, np.abs(ours.errors).max() / largest)
    return Check(float(used), float(limit))
