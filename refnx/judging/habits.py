"""Rung 2 of the ladder: what correct kernels do that the types permit, at little cost."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from softfloat.formats import F16, F32, TF32
from softfloat.protocol import Array
from softfloat.rounding import Rounding

from ..operators.traits import Trait
from .bounds.bounded import DEVIATIONS
from .element_errors import ElementErrors
from .evidence import CLOSE, Check, Evidence
from .fits import tile_pattern
from .kernel_model import SHORT_NAMES, WINOGRAD_TILES, KernelModel
from .region import Region
from .replay import ReplayEngine, replay

# What a habit may cost, as `Evidence.ulps` counts it. Measured on WebGPU's and PyTorch's narrow
# kernels, erf apart: the root mean square reaches 0.8 ULPs, and the largest error 5.
TYPICAL_ULPS, LARGEST_ULPS = 2, 8
# The bounds of a fused kernel are not derived for an error of more units than this.
_MOST_UNITS = 256


class Habit(NamedTuple):
    """`how` completes the words "It is within its error bound"."""

    how: str
    check: Check


def wider_inputs(evidence: Evidence) -> Iterator[Habit]:
    if evidence.region.holds_wider:
        how = "if its inputs were held wider than the dump shows"
        yield Habit(how, evidence.check(KernelModel(storage=F32)))


def rounded_weights(evidence: Evidence) -> Iterator[Habit]:
    region = evidence.region
    if region.narrow and region.products and region.count(Trait.SCALES) and _costs_little(evidence):
        how = "if attention's weights are rounded before the second product"
        yield Habit(how, evidence.check(KernelModel(operands=region.coarsest)))


def steps_in_own_type(evidence: Evidence) -> Iterator[Habit]:
    region = evidence.region
    if not region.narrow:
        return
    model = stepped(region)
    how = f"if its steps, other than sums, are rounded to {SHORT_NAMES[region.coarsest]}"
    if _costs_little(evidence):
        yield Habit(how, evidence.check(model))
        if region.coarsest == F16 and region.count(Trait.NORMALISATION):
            yield Habit(how, evidence.check(with_wide_statistics(model)))
    # The usual formula for erf costs several ULPs, and so needs a replay's confirmation.
    if (
        region.count(Trait.ELEMENTWISE) == len(region.steps)
        and evidence.ulps()[1] <= 4 * LARGEST_ULPS
    ):
        for each in (model, replace(model, constant_rounding=Rounding.TOWARD_ZERO)):
            if evidence.share_left(replay(each, region), each) < CLOSE:
                yield Habit(how, evidence.confirmed)


def stepped(region: Region) -> KernelModel:
    interpolates = bool(region.count(Trait.INTERPOLATES))
    format = region.coarsest
    return KernelModel(steps=format, operands=format, rounded_coordinates=interpolates)


def with_wide_statistics(model: KernelModel) -> KernelModel:
    """A normalisation in f16 keeps its variance in f32. TF32 is f16 with the range for that."""
    return replace(model, steps=TF32)


def f32_coordinates(evidence: Evidence) -> Iterator[Habit]:
    if evidence.region.count(Trait.INTERPOLATES):
        model = KernelModel(rounded_coordinates=True)
        yield Habit("if its coordinates are rounded to f32", evidence.check(model))


def flushed_f32(evidence: Evidence) -> Iterator[Habit]:
    """Most runtimes flush f32, which costs nothing unless the whole tensor is that small."""
    if not evidence.region.narrow and _costs_little(evidence):
        model = KernelModel(flush_inputs=True, flush_results=True)
        yield Habit("if f32 subnormals are flushed to zero", evidence.check(model))


def f32_winograd(evidence: Evidence) -> Iterator[Habit]:
    for model, result in () if evidence.region.narrow else winograd_replays(evidence.region):
        how = f"as Winograd's F({model.winograd}, 3)"
        if shown := shows_tiles(evidence, model, result):
            yield Habit(f"{how}, whose tile pattern it shows", evidence.check(model))
        elif shown is None and evidence.errors.relative * DEVIATIONS <= (
            evidence.correct.limit or 0
        ):
            # F(2, 3) has no pattern, and errs no more than a direct sum, except next to zeros.
            yield Habit(how, evidence.check(model))


HABITS: list[Callable[[Evidence], Iterator[Habit]]] = [
    wider_inputs,
    rounded_weights,
    steps_in_own_type,
    f32_coordinates,
    f32_winograd,
    flushed_f32,
]


def fused_kernels(evidence: Evidence, regions: Iterable[Region]) -> Iterator[Habit]:
    """Asked for every tensor, a runtime may compute some on the side and run a fused kernel."""
    if evidence.errors.relative > _MOST_UNITS * evidence.unit:
        return
    for region in regions:
        how = f"as one kernel, fused from {region.steps[0].node} on"
        if not region.narrow:
            yield Habit(how, evidence.check(KernelModel(), region))
            continue
        model = KernelModel(storage=F32, result=evidence.region.format)
        if evidence.share_left(replay(model, region), model) < CLOSE:
            # Such a kernel rounds nothing in between, so its replay is as good as a bound.
            yield Habit(how, evidence.confirmed)


def winograd_replays(region: Region) -> Iterator[tuple[KernelModel, Array]]:
    for tile in WINOGRAD_TILES.values() if region.count(Trait.CONVOLUTION) else ():
        engine = ReplayEngine(KernelModel(winograd=tile), region.threads)
        result = engine.run(region)
        if all(errors is None for errors in engine.winograd_errors):
            return
        yield engine.model, result


def shows_tiles(evidence: Evidence, model: KernelModel, result: Array) -> bool | None:
    """Whether the errors' sizes vary within a tile like a replay's. None if too few can tell."""
    predicted = ElementErrors(evidence.region.expected, result)
    (theirs, error), (ours, _) = (
        tile_pattern(x, model.winograd) for x in (predicted, evidence.errors)
    )
    length = np.linalg.norm(theirs)
    if not length > 2 * DEVIATIONS * error:
        return None
    # Other points give another pattern: the fast path's F(4, 3) has two thirds of the strength.
    return bool(np.linalg.norm(ours) > max(length / 3, DEVIATIONS * error))


def _costs_little(evidence: Evidence) -> bool:
    typical, largest = evidence.ulps()
    return typical <= TYPICAL_ULPS and largest <= LARGEST_ULPS
