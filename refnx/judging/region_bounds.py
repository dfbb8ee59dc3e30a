"""The error bounds that a KernelModel gives a region's result."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softfloat.formats import F32
from softfloat.protocol import Array, Tensor

from ..engines.native import NativeEngine
from ..operators.traits import Trait
from .bounds.bounded import Bounded, chosen, finite_size
from .bounds.comparison import shares_of
from .bounds.derive import bounded_step, engine_for
from .bounds.engine import BoundsEngine
from .bounds.sampled import Branching, Tape
from .kernel_model import KernelModel, Order
from .region import Region
from .replay import ReplayEngine, with_variance

# Enough for every choice in four decisions that are close calls, as two axes of a GridSample have.
_MOST_BRANCHES = 16
# Bounds of all elements take too long past this many.
_MANY = 1 << 18


class RegionBounds:
    """Bounds only the elements that are asked for, unless a recipe branches on values."""

    def __init__(self, model: KernelModel, region: Region) -> None:
        self._model = replace(model, absolute_functions=True, order=Order.USUAL)
        self._region = region
        self._tape = _KernelTape(engine_for(self._model, region.steps), region)
        # The bounds of all elements, each on the branch that fits it best.
        self.whole: Bounded | None = None
        try:
            # Only the bounds engine itself makes room for the algorithms of these.
            if (
                model.rounded_coordinates
                or region.count(Trait.RUNNING_SUM)
                or region.count(Trait.CUBIC_SAMPLING)
            ):
                raise Branching
            self._recorded = self._record()
        except Branching:
            self.whole = self._best_branches()
        weakref.finalize(self, self._tape.clear)

    def _record(self) -> Any:
        region, store = self._region, partial(_stored, self._model, self._region)
        try:
            return region.evaluate(self._tape, store)
        except Branching:
            if self._tape.elements < _MANY:
                raise
        # Attention asks which rows are all masked. That is no close call, so the reference can say.
        self._tape.clear()
        region.evaluate(reference := _InfinityTests(threads=region.threads))
        self._tape = _KernelTape(self._tape.engine, region, reference.answers)
        return region.evaluate(self._tape, store)

    def at(self, places: Array, budget: float = np.inf) -> Bounded:
        """Raises TooCostly if the elements at these flat places depend on more than `budget`."""
        if self.whole:
            bounds = Bounded(*(np.ravel(field)[places] for field in self.whole))
        else:
            bounds = self._tape.bounds(self._recorded, places, budget)
        if (storage := self._model.storage) and storage != F32:
            # A sum may be stored before and after its scaling, and equal terms round alike.
            bounds = bounds.plus(3 * 2.0**-storage.precision * finite_size(bounds.value))
        return bounds

    def _best_branches(self) -> Bounded:
        actual, best = self._region.actual.astype(np.float64), None
        settled = self._region.actual == self._region.expected
        for y, _ in branches(self._model, self._region):
            bounds = Bounded.of(y.data)
            if best:
                better = shares_of(actual, bounds) < shares_of(actual, best)
                bounds = chosen(better, bounds, best)
            best = bounds
            if (settled | (shares_of(actual, best) <= 1)).all():
                break
        return best or Bounded.of(
            Bounded(self._region.expected.astype(np.float64), np.inf, np.inf).records()
        )


def branches(model: KernelModel, region: Region) -> Iterator[tuple[Any, bool]]:
    """The result for each way in which the close calls may go, and whether those are all the ways.

    A close call is a comparison or a rounding whose input is within its error bound of a threshold.
    """
    for branch in count():
        engine = engine_for(model, region.steps)
        engine.branch = branch
        y = region.attempt(engine, partial(_stored, model, region), bounded_step)
        ways = np.inf if engine.ranked_close else 2**engine.close_calls
        if y is not None:
            yield y, ways <= _MOST_BRANCHES
        if branch + 1 >= min(ways, _MOST_BRANCHES):
            return


def _stored(model: KernelModel, region: Region, name: str, x: Any) -> Any:
    """A tensor, with room for the kernel to have read it in the model's `storage`."""
    if model.storage == F32:
        wider = name in region.computed and x.format.precision < F32.precision
        return x.engine.held_as(x, F32) if wider else x
    narrower = model.storage and model.storage.precision < x.format.precision
    return x.engine.held_as(x, model.storage) if narrower else x


class _InfinityTests(NativeEngine):
    """Keeps the result of each comparison with an infinity, and None for any other."""

    def __init__(self, threads: int | None) -> None:
        super().__init__(threads=threads)
        self.answers: list[Array | None] = []

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        result = super().compare(name, a, b)
        infinite = b.size == 1 and b.data.item() & b.format.magnitude_mask == b.format.infinity
        self.answers.append(result if infinite else None)
        return result


class _KernelTape(Tape):
    """Follows the model's algorithms. The noise of Winograd's is measured on a replay."""

    def __init__(
        self, engine: BoundsEngine, region: Region, answers: Iterable[Array | None] = ()
    ) -> None:
        super().__init__(engine)
        self._answers = iter(answers)
        self._reduce = with_variance(engine.model, super().reduce)
        self._errors: Iterator[Array | None] = iter(())
        if engine.model.winograd:
            replayed = ReplayEngine(engine.model, region.threads)
            replayed.run(region)
            self._errors = iter(replayed.winograd_errors)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        if (answer := next(self._answers, None)) is None:
            raise Branching
        return answer

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        return self._reduce(name, *rows)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        y, errors = super().matmul(a, b, bias, depth_axes), next(self._errors, None)
        if errors is None:
            return y
        # An error's size is its channel's times its place's. Other tiles put the worst elsewhere.
        squares = np.square(errors, dtype=np.float64).reshape(len(a.data), -1, *errors.shape[1:])
        channels = squares.mean((2, 3), keepdims=True)
        places = np.nan_to_num(squares / channels).mean(1, keepdims=True)
        places = np.pad(places, [(0, 0), (0, 0), (3, 3), (3, 3)])
        for axis in (2, 3):
            places = reduce(np.maximum, np.moveaxis(sliding_window_view(places, 7, axis), -1, 0))
        # Few channels may miss the worst place in a tile, which has about 8 times the mean square.
        places = np.maximum(places, 8 / squares.shape[1])
        # Doubled for other points and orders. The tests hold it against other kernels.
        return self.with_noise(y, 2 * np.sqrt(channels * places))
