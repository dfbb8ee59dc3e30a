"""Losses of range that only a PyTorch run has: gradients that underflow, and rows with no key."""

import math
from dataclasses import replace

import numpy as np

from softfloat.formats import F16, F32

from ...graph.values import FORMAT_OF
from ...judging.bounds.bounded import finite_size
from ...judging.bounds.precision import precision_of
from ...judging.finding import Finding
from ...judging.kernel_model import KernelModel
from ...judging.metrics import norm
from ...judging.region import Region
from ...judging.replay import replay
from ...operators.traits import Trait

# Gradients are lost if rounding to f16 moves them by this share of their L2 norm. It cannot, unless
# their root mean square is within so many steps of zero.
_LOST, _STEPS = 1 / 16, 16


class GradientRange:
    """Finds the loss scale that a backward pass in f16 needs, and the largest that it bears."""

    def __init__(self) -> None:
        self._smallest, self._largest = math.inf, 0.0

    def see(self, region: Region) -> Finding | None:
        if region.format != F16 or not region.expected.size or region.exact:
            return None
        held = region.expected.astype(np.float32)
        self._largest = max(self._largest, float(finite_size(held).max()))
        if not norm(held) < _STEPS * 2.0**F16.lowest_exponent * math.sqrt(held.size):
            return None
        truth = replay(KernelModel(storage=F32), region).astype(np.float64)
        lost = (held == 0) & (truth != 0)
        if not norm(truth[lost]) > _LOST * norm(truth):
            return None
        # Zeros aside, as those of a masked or unused row.
        typical = norm(truth) / math.sqrt(np.count_nonzero(truth))
        self._smallest = min(self._smallest, typical)
        detail = f"{lost.sum()} of its {np.count_nonzero(truth)} nonzero gradients, of about"
        return Finding("range", f"{detail} {typical:.2g}, become zero in float16.", ("underflow",))

    def with_scale(self, finding: Finding) -> Finding:
        """Call it once the whole pass has been seen."""
        if "underflow" not in finding.causes:
            return finding
        limits = precision_of(F16)
        needed = math.ceil(math.log2(limits.smallest_normal / self._smallest))
        most = math.floor(math.log2(limits.largest / self._largest)) if self._largest else needed
        scale = f"A loss scale of 2^{needed} keeps all such gradients"
        if most < needed:
            scale += f", but the largest overflow past 2^{most}"
        return replace(finding, detail=f"{finding.detail} {scale}.")


def empty_rows(region: Region) -> Finding | None:
    """A softmax of a row that is -inf throughout is NaN."""
    if not region.format or len(region.steps) > 2 or not region.count(Trait.REDUCTION):
        return None
    if not (lost := np.isnan(region.expected)).any():
        return None
    alike = (x for x in region.inputs.values() if x.dtype in FORMAT_OF and x.shape == lost.shape)
    if not any((x[lost] == -np.inf).all() for x in alike):
        return None
    detail = f"Whole rows of its input are -inf, so {lost.sum()} of its results are NaN."
    return Finding("range", detail, ("masked-row",))
