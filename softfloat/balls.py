"""Ball arithmetic: real numbers held as a midpoint and a radius that is sure to reach them.

The radius accounts for every truncation, so a formula written in balls needs no error analysis
of its own. At ARRAY_PRECISION the fields may be int64 arrays; Python integers allow any precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .integers import (
    Integers,
    bit_length,
    choose,
    divide_scaled,
    larger,
    multiply_high,
    smaller,
)

ARRAY_PRECISION = 56

# Far below any real exponent, so that adding a zero never shifts the other operand.
_ZERO_EXPONENT = -(1 << 24)


@dataclass(slots=True)
class Ball:
    """(middle ± radius) * 2**exponent.

    Unless both are zero, 2**(precision - 1) - 1 <= |middle| + radius <= 2**precision + 2.
    """

    middle: Integers
    radius: Integers
    exponent: Integers
    precision: int

    @staticmethod
    def around(middle: Integers, radius: Integers, exponent: Integers, precision: int) -> Ball:
        size = abs(middle) + radius
        excess = bit_length(size) - precision
        middle, radius = _coarsen(middle, radius, larger(excess, 0))
        up = larger(-excess, 0)
        exponent = choose(size == 0, _ZERO_EXPONENT, exponent + excess)
        return Ball(middle << up, radius << up, exponent, precision)

    def exactly(self, value: Integers) -> Ball:
        """An integer, at this ball's precision."""
        return Ball.around(value, 0, 0, self.precision)

    def constant(self, fixed: int) -> Ball:
        """The number that `fixed` gives to within 2 units of 2**-precision."""
        return Ball.around(fixed, 2, -self.precision, self.precision)

    def scaled(self, power: Integers) -> Ball:
        """self * 2**power."""
        return Ball(self.middle, self.radius, self.exponent + power, self.precision)

    def fixed(self, exponent: Integers) -> tuple[Integers, Integers]:
        """(middle, radius) in units of 2**exponent, which is no finer than the ball's own."""
        count = smaller(exponent - self.exponent, self.precision + 2)
        return _coarsen(self.middle, self.radius, count)

    def where(self, condition: Any, other: Ball) -> Ball:
        """This ball where `condition` holds, and `other` elsewhere."""
        return Ball(
            choose(condition, self.middle, other.middle),
            choose(condition, self.radius, other.radius),
            choose(condition, self.exponent, other.exponent),
            self.precision,
        )

    def times_sign_of(self, other: Ball) -> Ball:
        return (-self).where(other.middle < 0, self)

    def is_below(self, power: int) -> Any:
        """Whether the magnitude is below 2**power, but for the last two units."""
        return self.exponent + self.precision <= power

    def clamped(self, power: int) -> Ball:
        """Magnitudes from about 2**power upward replaced by 2**power."""
        limit = self.exactly(choose(self.middle < 0, -1, 1)).scaled(power)
        return self.where(self.is_below(power), limit)

    def __neg__(self) -> Ball:
        return Ball(-self.middle, self.radius, self.exponent, self.precision)

    def __abs__(self) -> Ball:
        return Ball(abs(self.middle), self.radius, self.exponent, self.precision)

    def __add__(self, other: Ball | int) -> Ball:
        if isinstance(other, int):
            other = self.exactly(other)
        exponent = larger(self.exponent, other.exponent)
        (a, radius_a), (b, radius_b) = self.fixed(exponent), other.fixed(exponent)
        return Ball.around(a + b, radius_a + radius_b, exponent, self.precision)

    def __sub__(self, other: Ball | int) -> Ball:
        return self + -other

    def __mul__(self, other: Ball) -> Ball:
        middle = multiply_high(self.middle, other.middle, self.precision)
        # Each radius is scaled by at most 1 + 2**(1 - precision), and the floor loses one unit.
        radius = self.radius + other.radius + 6
        exponent = self.exponent + other.exponent + self.precision
        return Ball.around(middle, radius, exponent, self.precision)

    def reciprocal(self) -> Ball:
        """1 / self, for a positive ball whose radius is under a quarter of its middle."""
        bits = self.precision
        middle, _ = divide_scaled(1 << (bits - 2), self.middle, bits, bits + 1)
        # The middle is over 0.39 * 2**bits, so the slope of 2**(2 bits - 2) / x is under 3.
        return Ball.around(middle, 3 * self.radius + 1, 2 - 2 * bits - self.exponent, bits)

    def series(self, coefficients: Sequence[Integers]) -> Ball:
        """The power series with these coefficients, at |self| <= 1/2.

        They are in units of 2**-precision, within 2 units of the truth, and at most 2 in value.
        The terms that they leave out must add up to less than one unit.
        """
        x, radius = self.fixed(-self.precision)
        total = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = multiply_high(total, x, self.precision) + coefficient
        # The slope is at most 8. Each step errs by 3 units, which later steps halve.
        return Ball.around(total, 8 * radius + 7, -self.precision, self.precision)


def _coarsen(middle: Integers, radius: Integers, count: Integers) -> tuple[Integers, Integers]:
    kept = middle >> count
    return kept, (kept << count != middle) - (-radius >> count)
