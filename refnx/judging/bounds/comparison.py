"""Comparing a result with its bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .bounded import DEVIATIONS, Bounded

# The true values and the bounds are themselves computed in binary64.
_SLACK = 1 + 2.0**-20


@dataclass(frozen=True)
class Comparison:
    """`used` maps each test to the share of its bound that the result takes. Over 1 fails."""

    used: dict[str, float]
    # For each element, its error, and that over its bound.
    errors: Array
    shares: Array

    @property
    def failed(self) -> list[str]:
        return [test for test, share in self.used.items() if share > 1]

    @property
    def worst_index(self) -> tuple[int, ...]:
        order = np.lexsort((np.abs(self.errors).ravel(), self.shares.ravel()))
        return tuple(map(int, np.unravel_index(order[-1], self.shares.shape)))


def compare(actual: Array, bounds: Bounded) -> Comparison:
    """The tests are `exact`, `worst-case`, `probabilistic`, `size` and `bias`."""
    with np.errstate(all="ignore"):
        errors, likely = _errors(actual, bounds), bounds.likely
        shares, exact = _shares(errors, likely), bounds.worst == 0
        used = {
            "exact": np.inf if errors[exact].any() else 0.0,
            "worst-case": _shares(errors, bounds.worst)[~exact].max(initial=0),
            "probabilistic": shares[~exact].max(initial=0),
        }
        noisy = (bounds.noise > 0) & (likely < np.inf) & np.isfinite(errors)
        used |= _overall(errors[noisy], Bounded(*(field[noisy] for field in bounds)))
    return Comparison({test: float(share) for test, share in used.items()}, errors, shares)


def is_vacuous(bounds: Bounded) -> bool:
    """Whether all zeros would pass, though the true result is not zero."""
    return bool(np.any(bounds.value)) and not compare(np.zeros(bounds.value.shape), bounds).failed


def shares_of(actual: Array, bounds: Bounded) -> Array:
    """Each element's error over its probabilistic bound."""
    return _shares(_errors(actual, bounds), bounds.likely)


def _errors(actual: Array, bounds: Bounded) -> Array:
    result = actual.astype(np.float64)
    same = (result == bounds.value) | (np.isnan(result) & np.isnan(bounds.value))
    errors = result - bounds.value
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))


def _shares(errors: Array, bound: Array) -> Array:
    return np.where((errors == 0) | (bound == np.inf), 0.0, np.abs(errors) / (bound * _SLACK))


def _overall(errors: Array, bounds: Bounded) -> dict[str, Any]:
    if not errors.size:
        return {"size": 0.0, "bias": 0.0}
    # Equal outputs usually come from equal terms, and then have equal errors.
    repeats = np.unique(np.abs(bounds.value), return_counts=True)[1].astype(float)
    independent = errors.size**2 / np.square(repeats).sum()
    beyond_bias = np.maximum(np.abs(errors) - bounds.bias, 0) / bounds.noise
    size = np.sqrt(np.square(beyond_bias).mean()) / (1 + DEVIATIONS / np.sqrt(independent))

    scale = bounds.bias + bounds.noise
    chance = DEVIATIONS * np.sqrt(np.square(bounds.noise / scale).mean() / independent)
    upward, outward = errors / scale, errors / scale * np.sign(bounds.value)
    signed_bias = max(abs(upward.mean()), abs(outward.mean()))
    return {"size": size, "bias": signed_bias / ((bounds.bias / scale).mean() + chance)}
