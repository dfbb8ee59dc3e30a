"""The elementary functions on balls. Each result contains the true value.

The one liberty is that huge arguments are clamped, at a point where the function is already
closer to its limit than binary64 can show, or binary32 in the case of `gelu`.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from . import constants
from .balls import Ball
from .formats import Bits
from .integers import Integers, choose

_EXP_LIMIT_BITS = 11
_LOG2_E = 94548  # in units of 2**-16; it only picks the multiple of ln 2 to remove


def exp(x: Ball) -> Ball:
    power, excess = _reduced_exp(x)
    return (excess + 1).scaled(power)


def expm1(x: Ball) -> Ball:
    power, excess = _reduced_exp(x)
    return excess.scaled(power) + (x.exactly(1).scaled(power) - 1)


def log(x: Ball) -> Ball:
    """For a narrow, positive x."""
    # Scaled into [3/4, 3/2), where the series converges quickly.
    power = x.exponent + x.precision - (x.middle >> (x.precision - 2) < 3)
    near_one = _log1p_of_small(x.scaled(-power) - 1)
    return near_one + x.exactly(power) * x.constant(constants.ln2(x.precision))


def log1p(x: Ball) -> Ball:
    return _log1p_of_small(x.clamped(-2)).where(x.is_below(-2), log(x + 1))


def pow(x: Ball, y: Ball) -> Ball:
    """For a positive x."""
    return exp(y * log(x))


def sqrt(x: Ball) -> Ball:
    """For a narrow, positive x, or one that is truly zero."""
    root = exp(log(x.where(x.middle > 0, x.exactly(1))).scaled(-1))
    return root.where(x.middle > 0, x.exactly(0))


def softplus(x: Ball) -> Ball:
    return log1p(exp(-abs(x))) + x.where(x.middle > 0, x.exactly(0))


def sinh(x: Ball) -> Ball:
    excess = expm1(abs(x))
    return (excess + excess * (excess + 1).reciprocal()).scaled(-1).times_sign_of(x)


def cosh(x: Ball) -> Ball:
    power = exp(x)
    return (power + power.reciprocal()).scaled(-1)


def tanh(x: Ball) -> Ball:
    excess = expm1(x.scaled(1))
    return excess * (excess + 2).reciprocal()


def asinh(x: Ball) -> Ball:
    square = x * x
    return log1p(abs(x) + square * (sqrt(square + 1) + 1).reciprocal()).times_sign_of(x)


def acosh(x: Ball) -> Ball:
    return log1p(x - 1 + sqrt((x - 1) * (x + 1)))


def atanh(x: Ball) -> Ball:
    return log1p(abs(x).scaled(1) * (-abs(x) + 1).reciprocal()).scaled(-1).times_sign_of(x)


def sigmoid(x: Ball) -> Ball:
    return (exp(-x) + 1).reciprocal()


def silu(x: Ball) -> Ball:
    return x * sigmoid(x)


def erf(x: Ball) -> Ball:
    near = x.clamped(-1)
    series = (near * near).series(constants.erf_series(x.precision))
    near = near * series * x.constant(constants.root_over_pi(4, x.precision))
    far = _erfc(abs(x)) - 1
    return near.where(x.is_below(-1), far.where(x.middle < 0, -far))


def gelu(x: Ball) -> Ball:
    tail = _erfc(abs(x) * x.constant(constants.root_half(x.precision)))
    return x.scaled(-1) * tail.where(x.middle < 0, -tail + 2)


def gelu_tanh(x: Ball) -> Ball:
    # (1 + tanh u) / 2 = sigmoid(2 u), which does not cancel for negative u.
    cubic = x.constant((44715 << x.precision) // 1_000_000)
    slope = x.constant(constants.root_over_pi(8, x.precision))
    return x * sigmoid(slope * x * (cubic * x * x + 1))


def _reduced_exp(x: Ball) -> tuple[Integers, Ball]:
    """(k, e) with exp(x) = 2**k * (1 + e) and |e| < 1/2."""
    x = x.clamped(_EXP_LIMIT_BITS)
    power = x.fixed(-16)[0] * _LOG2_E + (1 << 31) >> 32
    rest = x - x.exactly(power) * x.constant(constants.ln2(x.precision))
    return power, rest * rest.series(constants.expm1_series(x.precision))


def _log1p_of_small(x: Ball) -> Ball:
    """2 atanh(x / (x + 2)), for x in [-1/3, 1/2]."""
    ratio = x * (x + 2).reciprocal()
    return (ratio * (ratio * ratio).series(constants.atanh_series(x.precision))).scaled(1)


def _erfc(t: Ball) -> Ball:
    """For t >= 0."""
    t = t.clamped(constants.ERFCX_LIMIT_BITS)
    sixty_fourths = t.fixed(-constants.ERFCX_STEP_BITS - 6)[0]
    centre = choose(sixty_fourths < 0, 0, sixty_fourths + 32 >> 6)
    offset = t - t.exactly(centre).scaled(-constants.ERFCX_STEP_BITS)
    if type(centre) is int:
        coefficients = constants.erfcx_series(t.precision)[centre]
    else:
        coefficients = list(_erfcx_columns(t.precision)[:, centre])
    return exp(-(t * t)) * offset.series(coefficients)


@cache
def _erfcx_columns(precision: int) -> Bits:
    return np.array(constants.erfcx_series(precision), np.int64).T
