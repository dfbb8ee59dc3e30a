"""The circular functions and their inverses on balls.

Where the precision is too low to say anything, the result is a ball around zero, which cannot round
one way.
"""

from __future__ import annotations

from . import constants
from .balls import Ball
from .enclosures import sqrt


def sin(x: Ball) -> Ball:
    return _sine_and_cosine(x)[0]


def cos(x: Ball) -> Ball:
    return _sine_and_cosine(x)[1]


def tan(x: Ball) -> Ball:
    sine, cosine = _sine_and_cosine(x)
    known = abs(cosine.middle) > 4 * cosine.radius
    quotient = sine * abs(cosine).where(known, x.exactly(1)).reciprocal()
    return quotient.times_sign_of(cosine).where(known, _unknown(x))


def atan(x: Ball) -> Ball:
    return _angle(abs(x), x.exactly(1)).times_sign_of(x)


def asin(x: Ball) -> Ball:
    return _angle(abs(x), _other_leg(x)).times_sign_of(x)


def acos(x: Ball) -> Ball:
    acute = _angle(_other_leg(x), abs(x))
    return (_quarter_turn(x).scaled(1) - acute).where(x.middle < 0, acute)


def _quarter_turn(like: Ball) -> Ball:
    return like.constant(constants.quarter_pi(like.precision)).scaled(1)


def _unknown(like: Ball) -> Ball:
    return Ball.around(0, 1, 0, like.precision)


def _sine_and_cosine(x: Ball) -> tuple[Ball, Ball]:
    # Removing the quarter turns costs as many bits as x has before the point.
    known = x.is_below(x.precision - 16)
    x, quarter = x.where(known, x.exactly(1)), _quarter_turn(x)
    turns = (x * quarter.reciprocal()).fixed(-8)[0] + 128 >> 8
    rest = x - x.exactly(turns) * quarter
    half_square = (rest * rest).scaled(-1)
    sine = rest * half_square.series(constants.circular_series(1, x.precision))
    cosine = half_square.series(constants.circular_series(0, x.precision))
    sine, cosine = sine.where(turns & 1 == 0, cosine), cosine.where(turns & 1 == 0, -sine)
    sine, cosine = sine.where(turns & 2 == 0, -sine), cosine.where(turns & 2 == 0, -cosine)
    return sine.where(known, _unknown(x)), cosine.where(known, _unknown(x))


def _other_leg(x: Ball) -> Ball:
    """sqrt(1 - x**2), for an exact x in [-1, 1]."""
    return sqrt((-x + 1) * (x + 1))


def _angle(y: Ball, x: Ball) -> Ball:
    """The angle of the point (x, y) in the first quadrant, once turned to a slope within 1/2."""
    flat, steep = (y.scaled(1) - x).middle < 0, (x.scaled(1) - y).middle < 0
    rise, run = y.where(flat, (-x).where(steep, y - x)), x.where(flat, y.where(steep, y + x))
    slope, quarter = rise * run.reciprocal(), _quarter_turn(x)
    rest = slope * (slope * slope).series(constants.atan_series(x.precision))
    return rest.where(flat, rest + quarter.where(steep, quarter.scaled(-1)))
