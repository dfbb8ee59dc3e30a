"""Writes fast/tuned/coefficients.h to standard output. The gates check the functions' errors."""

from __future__ import annotations

import gmpy2
import numpy as np
from gmpy2 import mpfr

from .polynomials import Fit, interpolate

TAIL_END = 5.75

FITS = [
    Fit("EXP2", "2^s", gmpy2.exp2, -0.5, 0.5, 7, abs),
    Fit("LOG2_TAIL", "log2(erfc(s / sqrt 2) / 2)",
        lambda s: gmpy2.log2(gmpy2.erfc(s / gmpy2.sqrt(2)) / 2), 0, TAIL_END, 11, abs),
]  # fmt: skip


def _literal(value: float) -> str:
    digits, _, exponent = float(np.float32(value)).hex().partition("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}f"


def header() -> str:
    lines = ["/* Written by tools/tuned_polynomials.py. */", ""]
    with gmpy2.context(precision=200):
        log2_e = 1 / gmpy2.const_log2()
        slope = gmpy2.sqrt(8 / gmpy2.const_pi()) * log2_e
        constants = {
            "LOG2_E": log2_e,
            "GELU_LINEAR": slope,
            "GELU_CUBIC": slope * mpfr("0.044715"),
            "TAIL_END": TAIL_END,
        }
        lines += [f"#define {name} {_literal(float(value))}" for name, value in constants.items()]
        for fit in FITS:
            lines += ["", f"/* {fit.meaning}, for s in [{fit.low}, {fit.high}]. */"]
            lines.append(f"static const float {fit.name}[] = {{")
            lines += [f"    {_literal(value)}," for value in interpolate(fit)]
            lines.append("};")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(header(), end="")
