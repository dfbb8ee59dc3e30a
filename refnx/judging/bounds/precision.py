"""The rounding error and the range of a format."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from softfloat.formats import F64, Format


@dataclass(frozen=True)
class Precision:
    """Rounding x errs by at most unit * |x| + floor."""

    format: Format
    unit: float
    floor: float
    smallest_normal: float
    largest: float


@cache
def precision_of(format: Format, flush: bool = False) -> Precision:
    normal = 2.0 ** (1 - format.bias)
    floor = normal if flush else max(2.0 ** (format.lowest_exponent - 1), 5e-324)
    largest = 2.0**format.bias * (2 - 2.0**-format.fraction_bits)
    # True values are computed in binary64, so there they err as much as the kernel does.
    unit = 2.0**-format.precision * (2 if format == F64 else 1)
    return Precision(format, unit, floor, normal, largest)


def spacing(sizes: Any, format: Format) -> Any:
    """The ULP: the distance from each magnitude to the next value of the format."""
    exponents = np.where(sizes, np.frexp(sizes)[1] - format.precision, format.lowest_exponent)
    return np.ldexp(1.0, np.maximum(exponents, format.lowest_exponent))
