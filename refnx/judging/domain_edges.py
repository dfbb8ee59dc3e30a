"""Inputs that a dump shows on the edge of a function's domain, such as 1 for asin or 0 for log.

No bound holds there for an input that was held wider, as the function is finite on one side only.
"""

from dataclasses import replace

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..operators.traits import Trait
from .bounds.precision import spacing
from .kernel_model import KernelModel
from .region import Region
from .replay import replay


def explained_at_edges(region: Region) -> Array:
    """Which differing results lie at an edge, and follow from a value that rounds to the input."""
    unary = len(region.inputs) == len(region.steps) == region.count(Trait.ELEMENTWISE) == 1
    if not (unary and region.holds_wider):
        return np.zeros(region.actual.shape, bool)
    ((name, shown),) = region.inputs.items()
    x = shown.astype(np.float32)
    with np.errstate(all="ignore"):
        half = spacing(np.abs(x), FORMAT_OF[shown.dtype]) / 2
        # A zero keeps the sign of what was rounded to it.
        ends = (np.copysign(np.maximum(np.abs(x) + step, 0), x) for step in (-half, 0, half))
        regions = (replace(region, inputs={name: np.asarray(end, np.float32)}) for end in ends)
        results = np.array([replay(KernelModel(storage=F32), each) for each in regions], np.float64)
        low, high = (
            extreme.reduce(results).astype(region.actual.dtype) for extreme in (np.fmin, np.fmax)
        )
        finite, actual = np.isfinite(results), region.actual
        between = (low <= actual) & (actual <= high)
        possible = np.where(np.isnan(actual), np.isnan(results).any(0), between)
        differs = (actual != region.expected) & ~(np.isnan(actual) & np.isnan(region.expected))
    edge = (finite.any(0) & ~finite.all(0)) | (x == 0)
    return np.asarray(edge & possible & differs)
