"""Whether a model of a kernel explains a region's result.

It must hold every element within its error bound, and leave no structure that it does not predict.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..operators.traits import Trait
from .bounds.bounded import DEVIATIONS, Bounded
from .bounds.comparison import compare, shares_of
from .bounds.precision import spacing
from .bounds.sampled import TooCostly
from .element_errors import ElementErrors
from .fits import FEWEST, Fit, independent_count, significant_fits
from .kernel_model import KernelModel, Order
from .metrics import norm
from .region import Region
from .region_bounds import RegionBounds
from .replay import replay

# How many stretches each give their worst elements, and how many places are drawn. The later pairs
# serve where each element depends on very many others, to keep within the budget of elements.
_SAMPLES, _BUDGET = ((4, 24), (2, 2), (1, 0)), 1 << 21
# How many times the error of a correct replay another correct run may have. It is more in f32,
# where elementary functions and the order of sums matter more than the storing of results.
# Measured on whole models: f32 runtimes use up to 0.13 of that, int8 0.7, and WebGPU's f16 0.8.
_NARROW_MARGIN, _MARGIN = 4, 16
# The same for replays with flips at quantisation steps, which have more flips than real runs do.
_FLIP_MARGIN = 2
# Where a model's bounds are loose, one element may err this many times as much as those around it
# (twice the deviations that a bound allows), and one part this many times as much as the others.
# Both are chosen, and checked against the real runs in the tests.
_OUTLIER, _PART = 16, 4
# The error that f32 polynomials may share over a range of inputs: the bounds' absolute tier.
_POLYNOMIAL = 2.0**-20
# What an f32 accumulator leaves in a sum of thousands of terms, which shows where they cancel.
_WIDE_SUMS = 2.0**-18
# A replay confirms its model if it leaves less than this share of the error. One of another cause
# leaves all of the error or more.
CLOSE = 1 / 8


@dataclass(frozen=True)
class Check:
    # The share of what is allowed that the run takes. Over 1 fails.
    used: float
    # The relative L2 error that is allowed, if it is known.
    limit: float | None
    # The fits that the model does not predict, the largest first.
    fits: list[Fit]
    # The flat place of the worst element, and the bounds at `Evidence.places`.
    place: int | None = None
    bounds: Bounded | None = None
    # Whether an element differs that has no finite bound.
    unbounded: bool = False

    @property
    def passed(self) -> bool:
        return self.used <= 1 and not self.fits and not self.unbounded


class Evidence:
    """A region's errors, with the elements and the fits on which every model is tested."""

    def __init__(self, region: Region) -> None:
        self.region = region
        # Kernels differ in what they make of a NaN or infinity, which an earlier node answers for.
        given = (region.inputs[name] for name in region.computed)
        inherited = np.isnan(region.expected).any() and not all(
            np.isfinite(x).all() for x in given if x.dtype in FORMAT_OF
        )
        self.errors = ElementErrors(region.expected, region.actual, lenient=bool(inherited))
        self.unit = 2.0**-region.coarsest.precision
        # A systematic error this small is put down to one rounded constant or polynomial.
        self.floor = max(self.unit, _POLYNOMIAL)
        self.fits: list[Fit] = []
        # In a region without bounds, the largest error that passes.
        self.largest_error = np.inf
        # Random flat places, and after them in `places` the suspects and the fits' samples.
        self.drawn = self.places = np.zeros(0, int)
        # The check of a correctly rounded kernel, and whether a replay stood in for its bounds.
        bounded = self._by_bounds() if region.shallow else None
        self.weak = not bounded or self._says_little(bounded)
        self.correct = self._by_replay() if self.weak or not bounded else bounded

    def check(
        self, model: KernelModel, region: Region | None = None, *, predicted: Array | None = None
    ) -> Check:
        """For a shallow region, or one that ends as this does. `predicted` is the model's replay.

        Worst-case bounds in a narrow type would excuse gross errors. So beyond what a correctly
        rounded kernel may do, the run's own errors set the scale: nothing may stand out from them.
        """
        bounds = RegionBounds(model, region or self.region).at(self.places)
        # The bounds of inputs held wider are those of one rounding, and so are tight.
        tight = model == KernelModel(storage=F32) and not region
        check = self._check(bounds)
        if model.variance != "two-pass":
            # Its bounds are those of f32, and each row's error is a gain of its own.
            return check
        sizes = np.abs(self.errors.errors.flat[self.places])
        # Winograd's are measured on a replay, tile by tile, and so hold single elements tightly.
        # So do those of a fused formula in f32, whose polynomials err most at a few inputs.
        formula = (
            region and not region.narrow and region.count(Trait.ELEMENTWISE) == len(region.steps)
        )
        loose = not tight and not model.winograd and not formula
        if loose and predicted is not None:
            sizes = self._unshared(predicted, self.places)
        outliers = np.nan_to_num(sizes / self.outlier_limits()).max(initial=0) if loose else 0.0
        doubted = (f for f in self.fits if not tight or (f.whole and not self.shares_inputs))
        failed = {*check.fits, *(f for f in doubted if not self._within_scatter(f, predicted))}
        fits = [fit for fit in self.fits if fit in failed]
        return replace(check, used=max(check.used, outliers), fits=fits)

    def within_bounds(self, model: KernelModel, region: Region) -> bool:
        """The test of the elements alone."""
        return self.by_bounds_of(model, region).used <= 1

    def by_bounds_of(self, model: KernelModel, region: Region) -> Check:
        return self._check(RegionBounds(model, region).at(self.places))

    def share_left(self, result: Array, model: KernelModel) -> float:
        """How much of the error a replay leaves, overall or at worst, beyond one last place.

        It is -1 if the replay has the run's bits.
        """
        before, after = self.errors, ElementErrors(result, self.region.actual)
        if not after.count:
            return -1.0
        format = model.result or self.region.format
        assert format
        step = 2.0**-format.fraction_bits * after.magnitudes
        if format.precision < F32.precision:
            step = np.maximum(step, spacing(0.0, format)) + _WIDE_SUMS * before.scales
        old, new = (np.maximum(np.abs(side.errors) - step, 0) for side in (before, after))
        if norm(old) < norm(before.errors) / 2:
            # Most of the error is within one last place, so what counts is how many elements match.
            return after.count / before.count if new.max() <= old.max() / 8 else np.inf
        # One operand that was rounded the other way at a tie leaves a few errors of fair size.
        share = max(norm(new) / norm(old), new.max() / old.max() / 4)
        return float(share) if np.isfinite(share) and np.isfinite(old).all() else np.inf

    def stands_out(self, predicted: Array) -> bool:
        """For a model with no bounds: whether a fit or an element stands out from the rest."""
        places = self.errors.suspects(1)
        outlier = self._unshared(predicted, places) > self._outlier_limits(places)
        return bool(outlier.any()) or not all(self._within_scatter(f, predicted) for f in self.fits)

    def _unshared(self, predicted: Array, places: Array) -> Array:
        """An error stands out only by what the model's own replay does not share."""
        own = self.errors.errors.flat[places]
        shared = ElementErrors(self.region.expected, predicted).errors.flat[places]
        return np.asarray(np.fmin(np.abs(own), np.abs(own - shared)))

    def like_replays(self, results: Sequence[Array]) -> Check:
        """Against correct runs whose errors no bound follows, since they came by whole steps."""
        ours = self.errors
        theirs = [ElementErrors(self.region.expected, x, lenient=True) for x in results]
        margin = _FLIP_MARGIN * (1 + DEVIATIONS / np.sqrt(ours.errors.size))
        limit = margin * max(each.relative for each in theirs)
        largest = 2 * margin * max(np.abs(each.errors).max() for each in theirs)
        if not 0 < limit < np.inf:
            return Check(np.inf, None, [])
        used = max(ours.relative / limit, np.abs(ours.errors).max() / largest)
        self.largest_error = float(largest + np.abs(ours.errors).max())
        return Check(float(used), float(limit), [])

    def ulps(self) -> tuple[float, float]:
        """The root mean square and the largest error, in ULPs of the larger of an element and the
        root mean square of its tensor."""
        values = self.errors.values
        sizes = np.maximum(np.abs(values), norm(values) / np.sqrt(values.size))
        ulps = self.errors.errors / spacing(sizes, self.region.coarsest)
        return float(norm(ulps) / np.sqrt(ulps.size)), float(np.abs(ulps).max())

    def outlier_limits(self) -> Array:
        """At `places`."""
        assert self.correct.bounds
        return np.asarray(2 * self.correct.bounds.likely + self._outlier_limits(self.places))

    def _outlier_limits(self, places: Array) -> Array:
        errors = self.errors
        if errors.errors.size < FEWEST:
            return np.full(places.shape, np.inf)
        scaled = _OUTLIER * errors.around(places) + self.floor
        return np.asarray(scaled * errors.scales_at(places))

    def _within_scatter(self, fit: Fit, predicted: Array | None) -> bool:
        allowed = fit.chance + self.floor * fit.magnitude
        allowed += fit.scatter * (1 if fit.whole else _PART)
        if self.correct.bounds:
            allowed += self._allowed(fit, self.correct.bounds)
        if abs(fit.size) > allowed and predicted is not None:
            # Small terms that vanish in a narrow sum are a systematic loss, which a replay shows.
            size, scatter = fit.measure(ElementErrors(self.region.expected, predicted))
            if size * fit.size > 0 and fit.scatter > scatter / FEWEST:
                allowed += 2 * abs(size)
        return abs(fit.size) <= allowed

    def _allowed(self, fit: Fit, bounds: Bounded) -> float:
        # In a region of several nodes, the reference has roundings of its own.
        sorter = np.argsort(self.places)
        at = sorter[np.searchsorted(self.places, fit.places, sorter=sorter)]
        return min(len(self.region.steps), 2) * fit.allowed(Bounded(*(x[at] for x in bounds)))

    def _by_bounds(self) -> Check | None:
        region, errors = self.region, self.errors
        exact = not errors.count and region.exact
        bounds = None if exact else RegionBounds(KernelModel(), region)
        for stretches, draws in _SAMPLES:
            self.drawn = errors.drawn(draws)
            self.fits = significant_fits(errors, self.unit, self.drawn) if draws else []
            # A rounding that went the other way is no suspect, and must not crowd those out.
            whole = bounds and bounds.whole
            suspects = np.flatnonzero(errors.errors) if whole else errors.suspects(stretches)
            self.places = np.concatenate([self.drawn, suspects, *(f.places for f in self.fits)])
            if not bounds:
                values = errors.values.flat[self.places].astype(np.float64)
                return Check(0, 0, [], None, Bounded.of(Bounded(values).records()))
            lone = len(region.steps) == 1 and not draws
            try:
                return self._check(bounds.at(self.places, np.inf if lone else _BUDGET))
            except TooCostly:
                continue
        return None

    def _check(self, bounds: Bounded) -> Check:
        actual = self.region.actual.flat[self.places]
        # What equals the reference is right, even where that overflowed.
        wrong = self.errors.errors.flat[self.places] != 0
        shares = np.where(wrong, shares_of(actual, bounds), 0)
        # The tests of a whole tensor need places that were chosen without bias.
        draws = max(self.drawn.size - 1, 0)
        fair = np.flatnonzero(np.isfinite(actual[:draws] + bounds.value[:draws]))
        sample = Bounded(*(field[fair] for field in bounds))
        overall = compare(actual[fair], sample).used if wrong.any() else {"size": 0, "bias": 0}
        return Check(
            float(max(shares.max(), overall["size"], overall["bias"])),
            float(norm(sample.likely) / norm(sample.value)) if sample.value.any() else None,
            [f for f in self.fits if abs(f.size) > f.chance + self._allowed(f, bounds)],
            int(self.places[shares.argmax()]),
            bounds,
            bool(np.isinf(bounds.likely[wrong]).any()),
        )

    def _says_little(self, check: Check) -> bool:
        """Whether bounds through several nodes, or round a loop, have grown too wide to use."""
        if check.used > 1 or check.fits or check.limit is None:
            return False
        if len(self.region.steps) > 1:
            return check.unbounded or not check.limit**2 <= self.unit
        step = self.region.steps[0]
        return not check.limit <= 0.01 and bool(Trait.RECURRENT in step.traits or step.bodies)

    def _by_replay(self) -> Check:
        """Against the error of one correct run, which is weaker evidence than a bound."""
        region, unit = self.region, self.unit
        if region.narrow:
            centre, correct = replay(KernelModel(storage=F32), region), region.expected
        else:
            centre, correct = region.expected, replay(KernelModel(order=Order.SEQUENTIAL), region)
        ours, theirs = (ElementErrors(centre, x, lenient=True) for x in (region.actual, correct))
        chance = 1 + DEVIATIONS / np.sqrt(ours.errors.size)
        margin = chance * (_NARROW_MARGIN if region.narrow else _MARGIN)
        if theirs.relative * margin > 0.5 and ours.relative < unit * margin:
            # The reference has left the range of its types, and the run has not.
            self.largest_error = float(unit * margin * norm(ours.values))
            return Check(0, unit * margin, [])
        limit = margin * max(theirs.relative, unit)
        largest = 2 * margin * max(np.abs(theirs.errors).max(), unit * np.abs(theirs.values).max())
        used = max(ours.relative / limit, np.abs(ours.errors).max() / largest)
        self.largest_error = float(largest + np.abs(ours.errors).max())
        # Errors that have passed through many nodes are correlated, and only gross fits count.
        self.fits = [fit for fit in significant_fits(ours, unit, ours.drawn(1)) if fit.whole]
        typical = _NARROW_MARGIN * max(theirs.relative, self.floor)
        fits = [f for f in self.fits if abs(f.size) > f.chance + f.scatter + typical * f.magnitude]
        return Check(float(used), float(limit), fits)

    @property
    def confirmed(self) -> Check:
        """The check that stands for a replay's match."""
        return Check(0, None, [], None, self.correct.bounds)

    @property
    def shares_inputs(self) -> bool:
        """Whether so many elements read each value of a computed input that its error is a fit."""
        sizes = (self.region.inputs[name].size for name in self.region.computed)
        return any(size * FEWEST < self.errors.errors.size for size in sizes)

    @cached_property
    def fittable(self) -> bool:
        """Whether a gain would show in a fit, with room for the count to change under it."""
        return bool(self.drawn.size) and independent_count(self.errors.values) >= 2 * FEWEST
