"""Results that are not floats. An element may differ only where a close call went the other way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..operators.traits import Trait
from .blind_spot import BlindSpot
from .causes import CAUSES
from .element_errors import ElementErrors
from .error_location import locate
from .finding import Finding
from .kernel_model import KernelModel, Order
from .region import Region
from .region_bounds import branches
from .replay import replay


def judge_integers(region: Region) -> Finding:
    """Also for booleans, and floats of 8 bits or fewer."""
    wrong, blind = differing(region.expected, region.actual), BlindSpot()
    if "int" in region.expected.dtype.name:
        flips = region.count(Trait.DISCONTINUOUS) or region.count(Trait.CAST)
        blind = BlindSpot(element=2.0 if flips else 1.0)
    if not wrong.any():
        return Finding("ok", error=0.0, blind_spot=blind)
    expected, actual = (x.astype(np.float64) for x in (region.expected, region.actual))
    error = ElementErrors(expected, actual).relative
    left, certain = _unexplained(region) if region.shallow else (wrong, False)
    if not left.any():
        detail = f"{wrong.sum()} of {wrong.size} elements differ, each next to a threshold."
        return Finding("ok", detail, error=error, blind_spot=blind)
    for hypothesis in (each for cause in CAUSES for each in cause(region)):
        if not differing(replay(hypothesis.model, region), region.actual).any():
            detail = f"A replay with {hypothesis.how} matches it bit for bit."
            causes = tuple(filter(None, [hypothesis.cause]))
            return Finding(hypothesis.verdict, detail, causes, "bit-exact", error)
    if not certain:
        detail = "Its integers differ, as rounding before it can make them."
        return Finding("unjudged", detail, error=error)
    cluster = locate(left)
    detail = f"{left.sum()} of its {left.size} elements are wrong, {cluster.text}."
    return Finding("fault", detail, (cluster.cause,) if cluster.cause else (), error=error)


def differing(expected: Array, actual: Array) -> Array:
    wrong = np.asarray((expected != actual) & ((expected == expected) | (actual == actual)))
    if expected.dtype == np.int64:
        # Exporters end open slices at the limits of int64, and runtimes cut those to int32's.
        endless = np.abs(expected.astype(np.float64)) >= 2.0**62
        wrong = wrong & ~(endless & (actual == expected.clip(-(2**31), 2**31 - 1)))
    return wrong


def _unexplained(region: Region) -> tuple[Array, bool]:
    """The elements that no branch gives, and whether all the branches of one of them were tried."""
    wrong, unsure = differing(region.expected, region.actual), np.asarray(False)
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
                wrong &= ~((low <= actual) & (actual <= high))
            if not wrong.any():
                return wrong, True
    return wrong, bool((wrong & ~unsure).any())


def _models(region: Region) -> Iterator[KernelModel]:
    """Those of rungs 1 and 2."""
    model = KernelModel(order=Order.USUAL, absolute_functions=True)
    yield model
    if region.holds_wider or region.storage:
        yield replace(model, storage=region.storage or F32)
