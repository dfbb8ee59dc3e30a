"""The smallest errors that would have been findings, if added to a result that is `ok`."""

from typing import NamedTuple

import numpy as np

from softfloat.formats import F32

from .bounds.bounded import DEVIATIONS, Bounded, finite_size
from .bounds.precision import spacing
from .evidence import Check, Evidence
from .fits import FEWEST, independent_count
from .habits import LARGEST_ULPS, TYPICAL_ULPS
from .kernel_model import KernelModel
from .metrics import norm


class BlindSpot(NamedTuple):
    # The share by which every element is too large or too small. None if no element would change.
    gain: float | None = None
    # The absolute error of any one element.
    element: float | None = None


def blind_spot(evidence: Evidence, check: Check) -> BlindSpot:
    """`check` is the one that the result passed. A faulty one could also try the habits."""
    region, errors, unit = evidence.region, evidence.errors, evidence.unit
    assert region.format
    largest = float(errors.largest_value)
    step = float(spacing(largest, region.format))
    if not check.bounds:
        gain = None if not largest else 2 * (check.limit or 0) + errors.relative
        return BlindSpot(gain, evidence.largest_error + step)
    # A narrow habit's own bounds are loose, and its limits in ULPs hold it instead.
    bounds = (region.narrow and evidence.correct.bounds) or check.bounds
    if region.holds_wider and not region.exact:
        wider = evidence.check(KernelModel(storage=F32))
        bounds = Bounded(*map(np.maximum, bounds, wider.bounds or bounds))
    values = np.abs(errors.values.flat[evidence.places], dtype=np.float64)
    reach = bounds.likely + np.abs(errors.errors.flat[evidence.places])
    known = finite_size(check.bounds.value) > 0
    reach = np.where(known | np.isfinite(reach), reach, 0)

    # Twice the largest of a sample stands for all the elements, and makes the faulty one a suspect.
    element = 2 * reach.max()
    habit = LARGEST_ULPS * step if region.narrow else np.inf
    if errors.errors.size >= FEWEST or region.narrow:
        element = max(element, 2 * min(evidence.outlier_limits().max(), habit))
    if not largest:
        return BlindSpot(None, float(element + step))

    drawn = slice(evidence.drawn.size)
    gain = np.fmin.reduce(reach[drawn] / values[drawn], initial=np.inf)
    if not evidence.drawn.size:
        # Each element costs too much for a sample, but the largest would still be a suspect.
        gain = element / largest
    gain = max(
        gain, 4 * TYPICAL_ULPS * unit if region.narrow and not region.exact else evidence.floor
    )
    if evidence.fittable:
        # As `Fit.allowed` weighs the bounds, and `Evidence` what the errors' own scatter allows.
        scales = errors.scales_at(evidence.drawn)
        weights = values[drawn] / scales
        deviations = DEVIATIONS / np.sqrt(independent_count(errors.values))
        systematic = bounds if evidence.shares_inputs else evidence.correct.bounds or bounds
        allowed = (systematic.bias + deviations * systematic.noise)[drawn] / scales
        allowed = weights[weights > 0] @ allowed[weights > 0] / (weights @ weights)
        scatter = norm(errors.scaled) / norm(errors.scaled_values) if errors.count else 0
        fitted = min(len(region.steps), 2) * allowed + evidence.floor
        fitted += (2 + 2 * deviations) * (scatter + unit / 2)
        gain = fitted if not region.narrow else min(gain, fitted)
    # Storing the faulty result rounds it once more.
    return BlindSpot(float(gain + unit), float(element + step))
