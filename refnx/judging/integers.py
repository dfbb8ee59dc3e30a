"""Results that are not floats. An element may differ only where a close call went the other way."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..operators.traits import Trait
from .kernel_model import KernelModel, Order
from .region import Region
from .region_bounds import branches


class Agreement(Enum):
    ALLOWED = auto()
    WRONG = auto()
    # The elements that are left rest on more close calls than could be tried.
    UNKNOWN = auto()


def differing(expected: Array, actual: Array) -> Array:
    wrong = np.asarray((expected != actual) & ((expected == expected) | (actual == actual)))
    if expected.dtype == np.int64:
        # Exporters end open slices at the limits of int64, and runtimes cut those to int32's.
        endless = np.abs(expected.astype(np.float64)) >= 2.0**62
        wrong = wrong & ~(endless & (actual == expected.clip(-(2**31), 2**31 - 1)))
    return wrong


def agreement(region: Region) -> tuple[Agreement, Array]:
    """With the elements that no correct kernel gives."""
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
                return Agreement.ALLOWED, wrong
    return Agreement.WRONG if (wrong & ~unsure).any() else Agreement.UNKNOWN, wrong


def _models(region: Region) -> Iterator[KernelModel]:
    """Those of rungs 1 and 2."""
    model = KernelModel(order=Order.USUAL, absolute_functions=True)
    yield model
    if region.holds_wider or region.storage:
        yield replace(model, storage=region.storage or F32)
