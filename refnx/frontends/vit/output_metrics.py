"""Further lines on outputs of a kind that their name and shape tell."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from softfloat.protocol import Array


@dataclass(frozen=True)
class Remark:
    """`text` is a line of the summary. `figures` join the output's in the JSON."""

    text: str
    figures: Mapping[str, Any]


def cosine(a: Array, b: Array) -> float:
    """Of binary64 arrays, over the elements that are finite in both. Two zero vectors agree."""
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths else float(finite.any() and np.array_equal(a, b))


def moved_peaks(name: str, expected: Array, actual: Array) -> Remark | None:
    """A pose model's keypoint is where its heatmap peaks."""
    if name != "heatmaps" or expected.ndim != 4:
        return None
    maps = (x.reshape(-1, x[0, 0].size) for x in (expected, actual))
    before, after = (np.divmod(x.argmax(1), expected.shape[-1]) for x in maps)
    distances = np.hypot(*np.subtract(after, before))
    moved, farthest = int(np.count_nonzero(distances)), float(distances.max())
    text = f"{moved} of {distances.size} peaks moved"
    if moved:
        text += f", by up to {farthest:.3g} px"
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
