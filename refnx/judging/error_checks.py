"""Whether a region's error is within what a model of its kernel allows."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softfloat.formats import F32
from softfloat.protocol import Array, Tensor

from ..operators.traits import Trait
from .bounds.bounded import Bounded, finite_size
from .bounds.comparison import compare
from .bounds.derive import bounded_step, engine_for
from .bounds.engine import BoundsEngine
from .bounds.sampled import Branching, Tape, TooCostly
from .element_errors import ElementErrors
from .kernel_model import KernelModel, Order
from .metrics import norm
from .region import Region
from .replay import ReplayEngine, replay, with_variance

# How many stretches each give their suspects, and how many places are drawn. The later pairs
# serve where each element depends on very many.
_SAMPLES = ((6, 24), (2, 2), (1, 0))
_BUDGET = 1 << 21
# Through more products or nodes than these, bounds grow too wide to say anything.
_MOST_PRODUCTS, _MOST_STEPS = 2, 48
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


class _KernelTape(Tape):
    """Follows the model's algorithms. Winograd may err a few times as much as its replay."""

    def __init__(self, engine: BoundsEngine, region: Region) -> None:
        super().__init__(engine)
        self._reduce = with_variance(engine.model, super().reduce)
        replayed = ReplayEngine(engine.model, region.threads)
        if engine.model.winograd:
            replayed.run(region)
        self._errors = iter(replayed.winograd_errors)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        return self._reduce(name, *rows)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        y, errors = super().matmul(a, b, bias, depth_axes), next(self._errors, None)
        if errors is None:
            return y
        near = np.pad(np.abs(errors), [(0, 0), (3, 3), (3, 3)])
        for axis in (1, 2):
            near = reduce(np.maximum, np.moveaxis(sliding_window_view(near, 7, axis), -1, 0))
        return self.with_error(y, 4 * near)


def by_bounds(region: Region, deviation: ElementErrors, model: KernelModel) -> Check | None:
    """None if the region is too deep for bounds, or they do not cover its kernels."""
    lone, storage = len(region.steps) == 1, model.storage
    if region.products > _MOST_PRODUCTS or len(region.steps) > _MOST_STEPS:
        return None
    if region.count(Trait.SPECTRAL):
        return None
    engine = engine_for(replace(model, absolute_functions=True, order=Order.USUAL), region.steps)

    def store(name: str, x: Tensor) -> Tensor:
        assert isinstance(x.engine, Tape | BoundsEngine)
        wider = x.format == storage and name in region.computed
        changed = storage and (wider or storage.precision < x.format.precision)
        return x.engine.held_as(x, storage) if storage and changed else x

    recorder = _KernelTape(engine, region)
    try:
        # Only the bounds engine itself makes room for another order of a running sum.
        if region.count(Trait.RUNNING_SUM) or not region.format:
            raise Branching
        y = region.evaluate(recorder, store)
    except Branching:
        y = region.evaluate(engine, store, bounded_step)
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
        if storage and (region.sums or storage != region.format):
            # A sum may be stored so before and after its scaling, and equal terms round alike.
            bounds = bounds.plus(3 * engine.precision(storage).unit * finite_size(bounds.value))
        return _check_sample(region, deviation, bounds, places, drawn.size, engine.undecided)
    return None


def _check_sample(
    region: Region,
    deviation: ElementErrors,
    bounds: Bounded,
    places: Array,
    draws: int,
    close: float,
) -> Check:
    """The tests of a whole tensor apply only to the first `draws` places, which are unbiased."""
    actual = region.actual.flat[places]
    each = compare(actual, bounds)
    # What equals the reference is right, even where that overflowed.
    shares = np.where(deviation.errors.flat[places] == 0, 0, each.shares)
    fair = np.flatnonzero(np.isfinite(actual[:draws] + bounds.value[:draws]))
    sample = Bounded(*(field[fair] for field in bounds))
    overall = compare(actual[fair], sample).used
    used = max(shares.max(), overall["size"], overall["bias"])
    limit = float(norm(sample.likely) / norm(sample.value)) if sample.value.any() else None
    return Check(float(used), limit, int(places[shares.argmax()]), close)


def by_replay(region: Region) -> Check:
    """Against the error of one honest run, which is weaker evidence than a bound."""
    if region.narrow:
        centre, honest = replay(KernelModel(storage=F32), region), region.expected
    else:
        centre = region.expected
        honest = replay(KernelModel(order=Order.SEQUENTIAL), region)
    ours, theirs = (ElementErrors(centre, x, lenient=True) for x in (region.actual, honest))
    unit, count = 2.0**-region.coarsest.precision, ours.errors.size
    margin = (_NARROW_MARGIN if region.narrow else _MARGIN) * (1 + 8 / np.sqrt(count))
    if theirs.relative * margin > 0.5 and ours.relative < unit * margin:
        # The reference has left the range of its types, and the run has not.
        return Check(0, unit * margin)
    limit = margin * max(theirs.relative, unit)
    largest = 2 * margin * max(np.abs(theirs.errors).max(), unit * np.abs(theirs.values).max())
    used = max(ours.relative / limit, np.abs(ours.errors).max() / largest)
    return Check(float(used), float(limit))
