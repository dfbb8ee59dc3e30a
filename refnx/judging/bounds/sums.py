"""Bounds of sums and dot products, in any order, with or without FMA."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .arithmetic import overtaking
from .bounded import Bounded, chosen, finite_size, fits, grain
from .precision import Precision

# How many terms of a matrix product are examined for systematic rounding, and of a whole batch.
_SAMPLED_TERMS, _BATCH_TERMS = 1 << 16, 1 << 19
# Into how many runs of terms, and into how many interleaved lanes, a usual order may split a sum.
_RUNS, _LANES = 16, (9, 16)


def row_sum(x: Bounded, precision: Precision, rescaled: bool) -> Bounded:
    """Along the last axis, which stays. With `rescaled`, a kernel may keep a running mean."""
    if rescaled:
        # Each term may underflow after it is divided by their number.
        x = x.rounded(precision, 2)
        x = x.plus(np.minimum(x.value.shape[-1] * precision.floor, 2 * x.worst / precision.unit))

    def total(field: Any) -> Any:
        return np.broadcast_to(field, x.value.shape).sum(-1, keepdims=True)

    size = finite_size(x.value)
    inherited = Bounded(total(x.value), total(x.worst), total(x.bias), np.sqrt(total(x.noise**2)))
    sizes, additions = total(size), np.maximum(total(size + x.worst > 0) - 1, 0)
    peak = _peak(sizes, inherited.value)
    result = _summed(inherited, peak, additions, precision, peak)
    result = result._replace(bias=result.bias + np.abs(_losses(x.value, peak, precision)).max(0))
    if inherited.worst.all():
        return result
    fine = grain(x.value, -1)
    exact = (inherited.worst == 0) & (peak * precision.unit <= fine)
    return chosen(exact & _in_range(peak, fine, precision), inherited, result)


def row_maximum(x: Bounded) -> Bounded:
    top = x.value.max(-1, keepdims=True, initial=-np.inf)
    errors = (overtaking(x.value, top, error) for error in (x.worst, x.likely))
    return Bounded(top, *(error.max(-1, keepdims=True, initial=0) for error in errors))


def matmul(
    a: Bounded, b: Bounded, bias: Bounded, precision: Precision, rescaled: bool, usual_order: bool
) -> Bounded:
    """a [..., M, K] times b [..., K, N] plus bias [..., M, N]. The factors' batches broadcast.

    With `rescaled`, a kernel may have multiplied each factor by a scale that comes later.
    """
    size_a, size_b, size_bias = (finite_size(x.value) for x in (a, b, bias))
    products = size_a @ size_b
    inherited = _inherited(a, b, bias, size_a, size_b)
    live_a, live_b = size_a + a.worst > 0, size_b + b.worst > 0
    terms = np.minimum(live_a.sum(-1, keepdims=True), live_b.sum(-2, keepdims=True))
    terms = terms * (products + inherited.worst > 0)
    additions = np.maximum(terms + (size_bias > 0) - 1, 0)
    peak = likely_peak = _peak(products + size_bias, inherited.value)
    if usual_order:
        likely_peak = np.fmin(peak, _usual_peak(a.value, b.value) + size_bias)

    roundings = 3 if rescaled else 1
    underflow = roundings * terms * precision.floor
    if rescaled:
        # A scaled factor that underflows loses up to `floor` times the other factor.
        underflow += precision.floor * (size_a @ live_b + live_a @ size_b)
    each = roundings * precision.unit * (products + inherited.worst)
    # Positive and negative products each add up to at most the peak.
    scatter = precision.unit * peak * np.sqrt(2 * roundings / 3) * (terms > 0)
    multiplied = Bounded(
        inherited.value,
        inherited.worst + each + underflow,
        inherited.bias + underflow + roundings * precision.unit * inherited.likely,
        np.hypot(inherited.noise, scatter),
        terms,
    )
    result = _summed(multiplied, peak, additions, precision, likely_peak)
    share = _systematic_share(a.value, b.value, likely_peak, precision)
    share = share * np.where(likely_peak < peak, likely_peak / peak, 1)
    # The bias and any scale are the same for many outputs, and so can be their rounding.
    steady = precision.unit * (peak * (size_bias > 0) + 2 * rescaled * products) * (terms > 0)
    result = result._replace(bias=result.bias + steady + share * (result.worst - inherited.worst))

    if inherited.worst.all():
        return result
    # The first few terms nearly always show that no sum can be exact.
    fine = grain(a.value[..., :8], -1) * grain(b.value[..., :8, :], -2)
    if (peak * precision.unit <= fine).any():
        fine = grain(a.value, -1) * grain(b.value, -2)
        fine = np.minimum(fine, grain(bias.value[..., None], -1)[..., 0])
    short = (peak * precision.unit <= fine) & _in_range(peak, fine, precision)
    if (lone := additions == 0).any():
        lone &= fits(inherited.value, precision)
    exact = (inherited.worst == 0) & (short | lone) & ((terms == 0) | (not rescaled))
    return chosen(exact, inherited._replace(terms=terms), result)


def _inherited(a: Bounded, b: Bounded, bias: Bounded, size_a: Array, size_b: Array) -> Bounded:
    value = a.value @ b.value + bias.value
    if not (np.isfinite(a.value).all() and np.isfinite(b.value).all()):
        # BLAS may skip a zero that meets an infinity.
        value = np.einsum("...mk,...kn->...mn", a.value, b.value) + bias.value
    worst, steady, variance = np.zeros_like(value) + bias.worst, bias.shared().bias, 0.0
    if np.any(a.worst):
        worst, steady = worst + a.worst @ size_b, steady + a.bias @ size_b
        variance = variance + a.noise**2 @ size_b**2
    if np.any(b.worst):
        worst, steady = worst + (size_a + a.worst) @ b.worst, steady + size_a @ b.bias
        steady = steady + a.likely @ b.likely if np.any(a.worst) else steady
        # Both factors may carry the same noise, as in x @ x.T.
        variance = (np.sqrt(variance) + np.sqrt(size_a**2 @ b.noise**2)) ** 2
    return Bounded(value, worst, steady, np.sqrt(variance))


def _peak(sizes: Any, value: Any) -> Any:
    """No partial sum, in any order, exceeds the sum of the positive terms or of the negative."""
    return np.where(np.isfinite(value), (sizes + np.abs(value)) / 2, sizes)


def _usual_peak(a: Array, b: Array) -> Any:
    """`_peak` over whole runs or lanes of terms, with room for the wandering within one."""
    depth = a.shape[-1]
    step = max(-(-depth // _RUNS), 1)
    splits = [[slice(start, start + step) for start in range(0, depth, step)]]
    splits += [[slice(lane, None, lanes) for lane in range(lanes)] for lanes in _LANES]
    sizes = [sum(np.abs(a[..., k].copy() @ b[..., k, :]) for k in split) for split in splits]
    return _peak(reduce(np.maximum, sizes), a @ b) + np.sqrt(a**2 @ b**2) / 2


def _in_range(peak: Any, fine: Any, precision: Precision) -> Any:
    """Whether multiples of `fine` up to `peak` neither overflow nor underflow."""
    return (peak <= precision.largest) & (fine > precision.floor)


def _summed(
    terms: Bounded, peak: Any, additions: Any, precision: Precision, likely_peak: Any
) -> Bounded:
    """`terms` holds the exact sum of the terms and their errors. This adds those of summing."""
    # Additions of subnormals are exact, unless they flush.
    flushed = additions * precision.floor * (precision.floor == precision.smallest_normal)
    growth = np.expm1(additions * np.log1p(precision.unit))
    worst = terms.worst + growth * (peak + terms.worst) + flushed
    own = precision.unit * (likely_peak + terms.likely) * np.sqrt(additions / 3)
    result = Bounded(
        terms.value, worst, terms.bias + flushed, np.hypot(terms.noise, own), terms.terms
    )
    unknown = Bounded(terms.value, np.inf, np.inf)
    return chosen(peak + result.likely > precision.largest, unknown, result)


def _losses(terms: Array, peak: Any, precision: Precision) -> Array:
    """The part of each row's rounding error that does not average out.

    A partial sum is a multiple of its last place, so adding a term rounds the term to that grid.
    Equal or tiny terms all lose the same way. This totals the losses on the two coarsest grids,
    along a new first axis.
    """
    step = np.ldexp(precision.unit, np.frexp(peak)[1])
    steps, losses = _finite(terms) / step, []
    for grid in (step, step / 2):
        steps -= np.rint(steps)
        losses.append(steps.sum(-1, keepdims=True) * grid)
        steps *= 2
    return np.stack(losses)


def _finite(terms: Array) -> Array:
    finite = np.isfinite(terms)
    return terms if finite.all() else np.where(finite, terms, 0.0)


def _systematic_share(a: Array, b: Array, peak: Array, precision: Precision) -> Any:
    """For each matrix, how much of the worst case a sample's losses reach, beyond chance."""
    depth, outputs = a.shape[-1], prod(peak.shape[-2:])
    if not peak.size or not depth:
        return 0.0
    budget = min(_SAMPLED_TERMS, _BATCH_TERMS * outputs // peak.size)
    count = min(outputs, max(budget // depth, 16))
    sample = np.random.default_rng(0).choice(outputs, count, replace=False)
    rows, columns = np.unravel_index(sample, peak.shape[-2:])
    terms, top = a[..., rows, :] * b.mT[..., columns, :], peak[..., rows, columns, None]
    losses = np.nan_to_num(_losses(terms, top, precision) / (precision.unit * top))
    outward = losses * np.sign(_finite(terms).sum(-1, keepdims=True))
    common = np.abs([x.mean(-2, keepdims=True) for x in (losses, outward)]).max((0, 1))
    single = np.abs(losses).max(0).max(-2, keepdims=True) - 2 * np.sqrt(depth)
    # Doubled, since the sample stands for outputs that it did not see.
    return np.minimum(2 * np.maximum(common, single) / depth, 1)
