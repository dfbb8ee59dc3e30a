"""What reports say of the pose models' outputs, which their names and ranks identify."""

import numpy as np

from softfloat.protocol import Array

from ...graph.ir import Metric


def moved_peaks(expected: Array, actual: Array) -> Metric | None:
    """A keypoint is where its heatmap peaks."""
    if expected.ndim != 4:
        return None
    maps = (x.reshape(-1, x[0, 0].size) for x in (expected, actual))
    before, after = (np.divmod(x.argmax(1), expected.shape[-1]) for x in maps)
    distances = np.hypot(*np.subtract(after, before))
    moved, farthest = int(np.count_nonzero(distances)), float(distances.max())
    text = f"{moved} of {distances.size} peaks moved"
    if moved:
        text += f", by up to {farthest:.3g} px"
    return Metric(text, {"peaks": distances.size, "peaks_moved": moved, "peak_shift": farthest})


def token_cosine(expected: Array, actual: Array) -> Metric | None:
    """The cosine of a backbone's features as a whole would hide one wrong token."""
    if expected.ndim != 3:
        return None
    a, b = (np.where(np.isfinite(expected + actual), x, 0) for x in (expected, actual))
    lengths = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    lowest = float(np.where(lengths, (a * b).sum(-1) / lengths, (expected == actual).all(-1)).min())
    return Metric(f"the lowest cosine of a token is {lowest:.7g}", {"token_cosine": lowest})


POSE_METRICS = {"heatmaps": moved_peaks, "features": token_cosine}
