"""How alike two tensors are, for telling which tensor is which. No verdict rests on it."""

from functools import lru_cache

import numpy as np

from softfloat.protocol import Array

from ...graph.values import FORMAT_OF

# Unrelated tensors are about 0.5 apart, and a gain of 15% gives this.
NEAR = 0.05
# One candidate is clearly the nearest if every other is this many times as far.
CLEARLY = 4
_PROBES = 4096


@lru_cache(maxsize=256)
def probe_places(size: int) -> Array:
    """Flat places in a random order, so that the first few are a fair sample too."""
    return np.random.default_rng(0).choice(size, min(size, _PROBES), replace=False)


def probes(array: Array) -> Array:
    """In row-major order, whatever the array's strides."""
    return np.asarray(array.flat[probe_places(array.size)])


def distances(held: Array, expected: Array) -> Array:
    """From 0 to 1, between each row of `held` and the flat `expected`.

    It is a mean of relative errors, so a few wild elements or a mask's huge values do not decide
    it. Agreeing on the commonest value, such as a ReLU's zero, counts for nothing.
    """
    a, b = held.astype(np.float64), expected.astype(np.float64)
    values, counts = np.unique(b, return_counts=True)
    telling = b != values[counts.argmax()] if counts.max(initial=0) > 1 else np.ones(b.shape, bool)
    differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
    errors = differs.astype(np.float64)
    if expected.dtype in FORMAT_OF:
        sizes = np.abs(b[telling & np.isfinite(b)])
        small = np.quantile(sizes, 0.25) if sizes.size else 0
        errors *= np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b) + small), nan=1, posinf=1)
    return np.asarray(errors.sum(-1) / np.maximum((telling | differs).sum(-1), 1))
