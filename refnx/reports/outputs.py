"""How far a run's outputs are from the reference's, end to end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..golden.compare import compare_arrays
from ..values import FORMAT_OF


@dataclass(frozen=True)
class Remark:
    """`text` is a line of the summary. `figures` join the output's in the JSON."""

    text: str
    figures: Mapping[str, Any]


def moved_peaks(name: str, expected: Array, actual: Array) -> Remark | None:
    """A pose model's keypoint is where its heatmap peaks."""
    if name != "heatmaps" or expected.ndim != 4:
        return None
    maps = (x.reshape(-1, x[0, 0].size) for x in (expected, actual))
    before, after = (np.divmod(x.argmax(1), expected.shape[-1]) for x in maps)
    distances = np.hypot(*np.subtract(after, before))
    moved, farthest = int(np.count_nonzero(distances)), float(distances.max())
    text = f"{moved} of {distances.size} peaks moved" + f", by up to {farthest:.3g} px" * bool(
        moved
    )
    return Remark(text, {"peaks": distances.size, "peaks_moved": moved, "peak_shift": farthest})


def token_cosine(name: str, expected: Array, actual: Array) -> Remark | None:
    """The cosine of a backbone's features as a whole would hide one wrong token."""
    if name != "features" or expected.ndim != 3:
        return None
    rows = (x.reshape(-1, x.shape[-1]) for x in (expected, actual))
    lowest = min(map(cosine, *rows))
    return Remark(f"the lowest cosine of a token is {lowest:.7g}", {"token_cosine": lowest})


# To add a line for one kind of output, list a function (name, expected, actual) here. It gets
# binary64 arrays of one shape, and returns None for an output that it does not recognise.
REMARKS: list[Callable[[str, Array, Array], Remark | None]] = [moved_peaks, token_cosine]


@dataclass(frozen=True)
class OutputSummary:
    """Errors cover the elements that are finite on both sides. Rows lie along the last axis."""

    name: str
    max_error: float = 0.0
    max_ulps: int = 0
    relative_l2: float = 0.0
    non_finite: int = 0
    cosine: float | None = None
    argmax_changed: int | None = None
    rows: int | None = None
    # A difference of shape, which leaves nothing to compare.
    note: str = ""
    remarks: list[Remark] = field(default_factory=list)

    def lines(self) -> list[str]:
        parts = [
            f"max error {self.max_error:.3g}",
            f"{self.max_ulps} ULP",
            "" if self.cosine is None else f"cosine {self.cosine:.7g}",
            f"argmax changed in {self.argmax_changed} of {self.rows}" if self.rows else "",
            f"{self.non_finite} not finite" if self.non_finite else "",
        ]
        first = f"{self.name}: {self.note or ', '.join(filter(None, parts))}"
        return [first, *(f"{self.name}: {remark.text}" for remark in self.remarks)]

    def data(self) -> dict[str, Any]:
        own = {key: value for key, value in asdict(self).items() if key != "remarks"}
        return own | {key: x for remark in self.remarks for key, x in remark.figures.items()}


def summarise(name: str, expected: Array, actual: Array) -> OutputSummary:
    found = compare_arrays(name, expected, actual)
    if expected.size and not found.size:
        return OutputSummary(name, note=found.note)
    errors = (found.max_absolute, found.max_ulps, found.relative_l2, found.non_finite)
    if expected.dtype not in FORMAT_OF or not expected.size:
        return OutputSummary(name, *errors)
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64), actual.astype(np.float64)
        remarks = [remark for function in REMARKS if (remark := function(name, a, b))]
        changed = a.argmax(-1) != b.argmax(-1) if a.ndim and a.shape[-1] > 1 else None
        moved, rows = (None, None) if changed is None else (int(changed.sum()), changed.size)
        return OutputSummary(name, *errors, cosine(a, b), moved, rows, remarks=remarks)


def cosine(a: Array, b: Array) -> float:
    """Over the elements that are finite in both. Two zero vectors agree."""
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite].astype(np.float64), b[finite].astype(np.float64)
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(finite.any() and np.array_equal(a, b))
