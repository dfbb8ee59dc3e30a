"""What a kernel declares about its arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

from softfloat.formats import BF16, F16, F32, F64, TF32, Format

from ..errors import RefnxError, listed

# The side of the output tile of each Winograd algorithm F(m, 3).
WINOGRAD_TILES = {"winograd2": 2, "winograd4": 4, "winograd6": 6}
_FORMATS = {format.name: format for format in (F32, TF32, F16, BF16)}


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    algorithm: str = "direct"
    # The type of sums and of all other steps inside a node.
    accumulator: str = "float32"
    # The type that the factors of a matrix product are rounded to.
    operands: str = "float32"
    elementary: str = "relative"
    flush_to_zero: bool = False
    # "usual" rules out a matrix product that orders its terms by their signs.
    order: str = "any"

    def __post_init__(self) -> None:
        allowed = {
            "algorithm": ["direct", *WINOGRAD_TILES],
            "accumulator": [name for name in _FORMATS if name != "tf32"],
            "operands": list(_FORMATS),
            "elementary": ["relative", "absolute"],
            "order": ["any", "usual"],
        }
        for option, choices in allowed.items():
            if (value := getattr(self, option)) not in choices:
                raise RefnxError(f"{option} must be one of {listed(choices)}, not {value!r}")

    def working(self, format: Format) -> Precision:
        """The precision of a step whose recipe computes in `format`."""
        wider = format.precision > F32.precision
        return self.precision(format if wider else _FORMATS[self.accumulator])

    def factors(self, format: Format) -> Precision:
        return self.precision(format if format != F32 else _FORMATS[self.operands])

    def precision(self, format: Format) -> Precision:
        normal = 2.0 ** (1 - format.bias)
        floor = normal if self.flush_to_zero else max(2.0 ** (format.lowest_exponent - 1), 5e-324)
        largest = 2.0**format.bias * (2 - 2.0**-format.fraction_bits)
        # True values are computed in binary64, so there they err as much as the kernel does.
        unit = 2.0**-format.precision * (2 if format == F64 else 1)
        return Precision(format, unit, floor, normal, largest)


@dataclass(frozen=True)
class Precision:
    """Rounding x errs by at most unit * |x| + floor."""

    format: Format
    unit: float
    floor: float
    smallest_normal: float
    largest: float
