"""Constants and series coefficients, derived from their definitions at any precision.

Each is an integer in units of 2**-precision, within 2 units of the true value.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import count
from math import factorial, isqrt

_GUARD = 32

# The scaled complementary error function is expanded around the multiples of 1/8 up to 16.
ERFCX_STEP_BITS = 3
ERFCX_LIMIT_BITS = 4


def _arctangent_of_reciprocal(n: int, bits: int, *, hyperbolic: bool = False) -> int:
    total, power = 0, (1 << bits) // n
    for k in count():
        if not power:
            break
        total += (1 if hyperbolic or k % 2 == 0 else -1) * (power // (2 * k + 1))
        power //= n * n
    return total


@cache
def ln2(precision: int) -> int:
    return 2 * _arctangent_of_reciprocal(3, precision + _GUARD, hyperbolic=True) >> _GUARD


@cache
def quarter_pi(precision: int) -> int:
    """By Machin's formula."""
    bits = precision + _GUARD
    return 4 * _arctangent_of_reciprocal(5, bits) - _arctangent_of_reciprocal(239, bits) >> _GUARD


@cache
def root_over_pi(numerator: int, precision: int) -> int:
    """sqrt(numerator / pi)."""
    bits = precision + _GUARD
    return isqrt((numerator << (2 * precision + bits)) // (4 * quarter_pi(bits)))


@cache
def root_half(precision: int) -> int:
    return isqrt(1 << (2 * precision - 1))


def _coefficients(denominator: Callable[[int], int], shrink: int, precision: int) -> list[int]:
    """1 / denominator(n), for as long as it matters at arguments up to 2**-shrink."""
    terms: list[int] = []
    while abs(divisor := denominator(len(terms))) << (shrink * len(terms)) < 4 << precision:
        terms.append((1 << precision) // divisor)
    return terms


@cache
def expm1_series(precision: int) -> list[int]:
    """(exp(x) - 1) / x in powers of x, for |x| <= 1/2."""
    return _coefficients(lambda n: factorial(n + 1), 1, precision)


@cache
def atanh_series(precision: int) -> list[int]:
    """atanh(x) / x in powers of x**2, for x**2 <= 1/16."""
    return _coefficients(lambda n: 2 * n + 1, 4, precision)


@cache
def atan_series(precision: int) -> list[int]:
    """atan(x) / x in powers of x**2, for x**2 <= 1/4 or a little over."""
    return _coefficients(lambda n: (-1) ** n * (2 * n + 1), 2, precision)


@cache
def circular_series(odd: int, precision: int) -> list[int]:
    """sin(x) / x if `odd` is 1, and cos(x) if it is 0, in powers of x**2 / 2, for |x| <= 1."""
    return _coefficients(lambda n: (-1) ** n * (factorial(2 * n + odd) >> n), 1, precision)


@cache
def erf_series(precision: int) -> list[int]:
    """erf(x) sqrt(pi) / (2 x) in powers of x**2, for x**2 <= 1/4."""
    return _coefficients(lambda n: (-1 if n % 2 else 1) * factorial(n) * (2 * n + 1), 2, precision)


@cache
def erfcx_series(precision: int) -> list[list[int]]:
    """For each centre c, y(c + h) in powers of h, where y(t) = exp(t**2) erfc(t) and |h| <= 1/15.

    y' = 2 t y - 2 / sqrt(pi) gives the coefficients from y(c), and their sum gives the next
    centre's value, starting from y(0) = 1. No coefficient exceeds 2 / sqrt(pi).
    """
    # An error made on the way grows by at most exp(t**2) < 2**(1.5 t**2).
    guard = (3 << (2 * ERFCX_LIMIT_BITS - 1)) + 2 * _GUARD
    bits = precision + guard
    kept = precision * 10 // 39 + 2
    value, table = 1 << bits, []
    for centre in range((1 << (ERFCX_LIMIT_BITS + ERFCX_STEP_BITS)) + 1):
        terms = [value, (2 * centre * value >> ERFCX_STEP_BITS) - root_over_pi(4, bits)]
        for n in range(2, bits // ERFCX_STEP_BITS + 2):
            terms.append(((2 * centre * terms[-1] >> ERFCX_STEP_BITS) + 2 * terms[-2]) // n)
        table.append([term >> guard for term in terms[:kept]])
        value = sum(term >> (ERFCX_STEP_BITS * n) for n, term in enumerate(terms))
    return table
