"""Small summaries of one tensor's errors, for drawing."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..judging.metrics import masked, norm

_CELLS = 48


@dataclass(frozen=True)
class Pictures:
    # Element k counts the errors from 2^(k-1) up to 2^k ULP, and element 0 those below 1.
    histogram: list[int]
    # The largest error in each cell of the last two axes, from 0 to 1, and the sizes of those axes.
    map: list[list[float]]
    extent: tuple[int, int]


def pictures_of(expected: Array, actual: Array) -> Pictures:
    """For tensors of one shape that are not empty. ULPs are those of the type of `actual`."""
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64), actual.astype(np.float64)
        errors = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
        errors = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, errors)
        ulps = errors
        if actual.dtype in FORMAT_OF:
            info = ml_dtypes.finfo(actual.dtype)
            # An element near zero has tiny ULPs, which would make any error look huge.
            usual = a[np.isfinite(a) & ~masked(a)]
            floor = max(norm(usual) / np.sqrt(usual.size or 1), float(info.smallest_normal))
            size = np.fmax(np.abs(np.nan_to_num(a)), floor)
            ulps = errors / np.ldexp(float(info.eps), np.frexp(size)[1] - 1)
        bins = np.frexp(np.minimum(ulps, 2.0**24))[1].clip(0)
        plane = errors.reshape(-1, *(1, 1, *errors.shape)[-2:]).max(0)
        extent = plane.shape
        for axis, length in enumerate(extent):
            plane = np.maximum.reduceat(plane, np.arange(0, length, -(-length // _CELLS)), axis)
        shades = np.minimum(plane / (plane[plane < np.inf].max(initial=0) or 1), 1)
    return Pictures(np.bincount(bins.ravel()).tolist(), shades.round(2).tolist(), extent)
