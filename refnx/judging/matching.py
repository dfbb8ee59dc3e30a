"""Which replays explain a run's result, and how well."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from softfloat.protocol import Array

from .causes import CAUSES, Cause, Hypothesis
from .element_errors import ElementErrors
from .error_checks import by_bounds
from .kernel_model import KernelModel
from .metrics import norm
from .region import Region
from .replay import ReplayEngine

# From the strongest evidence to the weakest, with how a report words it.
MATCHES = {
    "bit-exact": "matches it bit for bit",
    "close": "accounts for nearly all of the error",
    "bounded": "puts it within its error bound",
    "similar": "has errors of the same size and distribution",
}
# Fewer errors have no distribution to speak of, unless the tensor has few elements too.
ENOUGH = 16


@dataclass(frozen=True)
class Match:
    hypothesis: Hypothesis
    kind: str
    # Among matches of one kind, less is better.
    misfit: float
    overflowed: bool


def matches(region: Region, errors: ElementErrors, causes: Iterable[Cause] = CAUSES) -> list[Match]:
    """The best first."""
    found = []
    for hypothesis in (each for cause in causes for each in cause(region)):
        engine = ReplayEngine(hypothesis.model, region.threads)
        result = engine.run(region)
        if hypothesis.model.winograd and all(x is None for x in engine.winograd_errors):
            continue
        if match := _match(region, errors, hypothesis, result):
            found.append(Match(hypothesis, *match, engine.overflowed))
    return sorted(found, key=lambda match: (list(MATCHES).index(match.kind), match.misfit))


def _match(
    region: Region, errors: ElementErrors, hypothesis: Hypothesis, result: Array
) -> tuple[str, float] | None:
    rest, model = ElementErrors(result, region.actual), hypothesis.model
    if not rest.count:
        return "bit-exact", 0.0
    if (left := _share_left(region, errors, rest, model)) < 1 / 8:
        return "close", left
    theirs = ElementErrors(region.expected, result)
    # Winograd errs everywhere, so a run that is mostly more accurate gets no room for it.
    bounded = hypothesis.bounded and (not model.winograd or errors.typical >= theirs.typical / 3)
    if bounded and (check := by_bounds(region, errors, model)) and check.passed:
        return "bounded", left
    widespread = errors.count >= min(ENOUGH, errors.errors.size / 2) or model.winograd
    if (
        hypothesis.sizes
        and widespread
        and theirs.count
        and errors.resembles(theirs, *hypothesis.sizes)
    ):
        return "similar", abs(np.log(errors.statistics.size / theirs.statistics.size))
    return None


def _share_left(
    region: Region, before: ElementErrors, after: ElementErrors, model: KernelModel
) -> float:
    """How much of the error a replay leaves, overall or at worst, beyond one last place."""
    assert region.format
    step = 2.0 ** -(model.result or region.format).fraction_bits * np.abs(after.values)
    old, new = (np.maximum(np.abs(side.errors) - step, 0) for side in (before, after))
    share = max(norm(new) / norm(old), new.max() / old.max())
    return float(share) if np.isfinite(share) and np.isfinite(old).all() else np.inf
