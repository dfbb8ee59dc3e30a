"""Replays of the rounding to a grid of integers, in which close calls go either way.

A kernel folds scales and zero points into a multiplier and an offset, in f32 or in fixed point.
So it rounds numbers as large as the whole grid, however small the value that it quantises.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from softfloat.protocol import Array, Engine, Tensor
from softfloat.rounding import Rounding

from ..execution.executor import Inputs, Step, Values
from ..graph.ir import Node
from ..graph.values import FORMAT_OF, to_array
from ..operators.registry import Scope
from ..operators.traits import Trait
from .kernel_model import KernelModel
from .region import Region
from .replay import ReplayEngine, with_values

# How near a threshold a value may round either way, as a share of the whole grid: 2^-10 of a step
# in 8 bits. That is 64 roundings in f32, or a few of a multiplier with 20 bits.
REACH = 2.0**-18


def dequantises(step: Step) -> bool:
    return Trait.QUANTISATION in step.traits and Trait.DISCONTINUOUS not in step.traits


def quantises(step: Step) -> bool:
    return Trait.QUANTISATION | Trait.DISCONTINUOUS in step.traits


def on_grid(step: Step, result: Array) -> bool:
    """Whether the step gave that result by rounding to a grid of integers."""
    narrow = "int" in result.dtype.name and result.itemsize <= 2
    return narrow and Trait.DISCONTINUOUS in step.traits


def rounds_to_grid(region: Region) -> bool:
    return "int" in region.expected.dtype.name and any(
        on_grid(step, region.expected) for step in region.steps
    )


class _NudgingEngine(ReplayEngine):
    """Moves each value by `nudge` times REACH before it is rounded to a grid."""

    def __init__(
        self, model: KernelModel, threads: int | None, nudge: int, zero_first: bool = False
    ) -> None:
        super().__init__(model, threads)
        self._nudge, self._zero_first = nudge, zero_first
        self._node: Node | None = None
        # The first node in which that changed a result.
        self.first: Node | None = None

    def compute(self, step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
        self._node = step.node
        return super().compute(step, engine, inputs, scope)

    def round_to_grid(self, quotient: Tensor, zero: Array) -> Tensor:
        steps, offset = to_array(quotient).astype(np.float64), zero.astype(np.float64)
        if self._zero_first:
            steps, offset = steps + offset, 0 * offset
        nudged = steps + self._nudge * REACH * 2 ** ml_dtypes.iinfo(zero.dtype).bits
        whole = np.trunc if self.model.rounding == Rounding.TOWARD_ZERO else np.rint
        if self.first is None and (np.abs(whole(nudged) - whole(steps)) > 0).any():
            self.first = self._node
        return with_values(quotient, whole(nudged) + offset)


def near_thresholds(
    region: Region, model: KernelModel | None = None, *, zero_first: bool = False
) -> Array:
    """Which of the run's integers a replay gives, with its close calls taken one way or the other.

    With `zero_first`, the kernel adds the zero point before it rounds.
    """
    if not rounds_to_grid(region):
        return np.zeros(region.expected.shape, bool)
    engines = (
        _NudgingEngine(model or KernelModel(), region.threads, n, zero_first) for n in (-1, 1)
    )
    low, high = (engine.run(region) for engine in engines)
    return np.asarray((region.actual == low) | (region.actual == high))


def rounds_ties_away(region: Region) -> bool:
    """Whether that gives the run's integers, and adding an odd zero point first does not."""
    away = ReplayEngine(KernelModel(rounding=Rounding.NEAREST_AWAY), region.threads)
    if not np.array_equal(away.run(region), region.actual):
        return False
    zero_first = _NudgingEngine(KernelModel(), region.threads, 0, zero_first=True)
    return not np.array_equal(zero_first.run(region), region.actual)


class Flipped(NamedTuple):
    results: list[Array]
    # The first node that has a close call.
    first: Node


def flipped_replays(region: Region) -> Flipped | None:
    """With every close call taken down, and with every one up. None if there is none."""
    if not region.count(Trait.DISCONTINUOUS):
        return None
    engines = [_NudgingEngine(KernelModel(), region.threads, nudge) for nudge in (-1, 1)]
    results = [engine.run(region) for engine in engines]
    firsts = {engine.first for engine in engines}
    first = next((step.node for step in region.steps if step.node in firsts), None)
    return Flipped(results, first) if first else None


def grid_reach(region: Region) -> float:
    """The widest span of reals that the region's integers may stand for, by its largest scale."""
    scales = (x for x in region.inputs.values() if x.dtype in FORMAT_OF and x.size == 1)
    largest = max((abs(float(x.item())) for x in scales), default=0.0)
    return largest * (2.0 ** int(ml_dtypes.iinfo(region.expected.dtype).bits) - 1)
