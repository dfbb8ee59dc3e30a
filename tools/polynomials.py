"""Writes fast/reference/polynomials.h to standard output.

Each polynomial interpolates its function at Chebyshev nodes. The bound beside it adds, at each of
4,001 points, the polynomial's own error, the worst that rounding can do while elementary.c
evaluates it (fused or not), and the effect of the error in its argument.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gmpy2
from gmpy2 import mpfr

Real = Any
UNIT = 2.0**-53


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    function: Callable[[Real], Real]
    low: float
    high: float
    terms: int
    # The absolute error of the argument as elementary.c computes it, in units of 2**-53.
    argument_error: Callable[[Real], Real]


def _erf_over_x(s: Real) -> Real:
    x = gmpy2.sqrt(8 * (s + 1) + mpfr(2) ** -200)
    return gmpy2.erf(x) / x


def _over_x(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """function(x) / x, where s = x^2."""

    def of_square(s: Real) -> Real:
        x = gmpy2.sqrt(s + mpfr(2) ** -200)
        return function(x) / x

    return of_square


def _normal_tail(s: Real) -> Real:
    t = 10 / (s + 1.5) - 4
    return (t + 4) * gmpy2.exp(t * t / 2) * gmpy2.erfc(t / gmpy2.sqrt(2)) / 2


FITS = [
    Fit("EXPM1_OVER_X", "(exp(s) - 1) / s",
        lambda s: gmpy2.expm1(s) / s if s else mpfr(1), -0.347, 0.347, 12, abs),
    Fit("TWO_ATANH_OVER_X", "2 atanh(x) / x, where s = x^2",
        _over_x(lambda x: 2 * gmpy2.atanh(x)), 0, 0.0295, 8, lambda s: 9 * s),
    Fit("SIN_OVER_X", "sin(x) / x, where s = x^2",
        _over_x(gmpy2.sin), 0, 2.468, 9, abs),
    Fit("ATAN_OVER_X", "atan(x) / x, where s = x^2",
        _over_x(gmpy2.atan), 0, 0.1716, 12, abs),
    Fit("ERF_OVER_X", "erf(x) / x, where s = x^2 / 8 - 1",
        _erf_over_x, -1, 1, 26, abs),
    Fit("NORMAL_TAIL", "(t + 4) exp(t^2 / 2) erfc(t / sqrt 2) / 2, where s = 10 / (t + 4) - 1.5",
        _normal_tail, -1, 1, 22, lambda s: 3 * (s + 1.5) + abs(s)),
]  # fmt: skip


def interpolate(fit: Fit) -> list[float]:
    """Coefficients from the constant term up, by Newton's divided differences."""
    middle, radius = (mpfr(fit.high) + fit.low) / 2, (mpfr(fit.high) - fit.low) / 2
    angles = (gmpy2.const_pi() * (i + 0.5) / fit.terms for i in range(fit.terms))
    nodes = [middle + radius * gmpy2.cos(angle) for angle in angles]
    table = [fit.function(node) for node in nodes]
    for order in range(1, fit.terms):
        for i in reversed(range(order, fit.terms)):
            table[i] = (table[i] - table[i - 1]) / (nodes[i] - nodes[i - order])
    powers: list[Real] = []
    for node, difference in zip(reversed(nodes), reversed(table), strict=True):
        pairs = zip([difference, *powers], [*powers, 0], strict=True)
        powers = [lower - node * same for lower, same in pairs]
    return [float(power) for power in powers]


def error_at(fit: Fit, coefficients: list[float], s: Real) -> Real:
    """The relative error in units of 2**-53, to first order."""
    values, errors = [], []
    for chain in (coefficients[::2], coefficients[1::2]):
        value, error = mpfr(chain[-1]), mpfr(0)
        for coefficient in reversed(chain[:-1]):
            product = value * s * s
            value = product + coefficient
            error = error * s * s + 2 * abs(product) + abs(value)
        values.append(value)
        errors.append(error)
    value, truth = values[0] + s * values[1], fit.function(s)
    rounding = errors[0] + abs(s) * (errors[1] + abs(values[1])) + abs(value)
    slope = sum(n * c * s ** (n - 1) for n, c in enumerate(coefficients) if n)
    return (abs(value - truth) / UNIT + rounding + abs(slope) * fit.argument_error(s)) / truth


def constants() -> dict[str, Real]:
    ln2, slope = gmpy2.const_log2(), gmpy2.sqrt(8 / gmpy2.const_pi())
    # With 32 bits, the product by any exponent is exact.
    high = gmpy2.floor(ln2 * 2**32) / 2**32
    # With 27 bits each, so are the products by up to 2**26 quarter turns.
    quarter = gmpy2.const_pi() / 2
    first, both = (gmpy2.floor(quarter * 2**places) / 2**places for places in (26, 53))
    return {
        "LN2": ln2,
        "LN2_HIGH": high,
        "LN2_LOW": ln2 - high,
        "LOG2_E": 1 / ln2,
        "ROOT_2": gmpy2.sqrt(2),
        "HALF_PI": quarter,
        "HALF_PI_HIGH": first,
        "HALF_PI_MIDDLE": both - first,
        "HALF_PI_LOW": quarter - both,
        "OVER_PI": 1 / gmpy2.const_pi(),
        "GELU_LINEAR": slope,
        "GELU_CUBIC": slope * mpfr("0.044715"),
    }


def header() -> str:
    lines = [
        "/* Written by tools/polynomials.py. Error bounds are relative, in units of 2^-53. */",
        "#include <stdint.h>",
        "",
    ]
    with gmpy2.context(precision=400):
        lines += [f"#define {name} {float(value).hex()}" for name, value in constants().items()]
        bits = int(gmpy2.floor(2**255 / gmpy2.const_pi()))
        words = [f"{bits >> shift & 0xFFFFFFFF:#010x}," for shift in range(224, -1, -32)]
        lines += ["", "/* 1 / pi in fixed point. The first bit has weight 1. */"]
        lines += ["static const uint32_t OVER_PI_WORDS[] = {", "    " + " ".join(words), "};"]
        for fit in FITS:
            coefficients = interpolate(fit)
            grid = (fit.low + (mpfr(fit.high) - fit.low) * i / 4000 for i in range(4001))
            bound = int(gmpy2.ceil(max(error_at(fit, coefficients, s) for s in grid)))
            lines += ["", f"/* {fit.meaning}.", f" * For s in [{fit.low}, {fit.high}]: {bound}. */"]
            lines.append(f"static const double {fit.name}[] = {{")
            for start in range(0, fit.terms, 3):
                row = coefficients[start : start + 3]
                lines.append("    " + " ".join(f"{value.hex()}," for value in row))
            lines.append("};")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(header(), end="")
