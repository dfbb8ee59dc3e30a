"""Operators on boxes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from .checks import checked_indices, require_shape, reshaped, scalar
from .elements import as_rows, choose, clipped, exact_values, multiply_add, sort_keys, stacked
from .registry import operator
from .traits import Trait
from .warping import linear_taps

_BLOCK = 64


@operator("NonMaxSuppression", Trait.DISCONTINUOUS, since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Array | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Boxes that score above the threshold are taken in TopK's order. One is dropped if
    intersection / (area + its area - intersection) exceeds the threshold for a box already kept.
    The intersection's sides are minimum(ends) - maximum(starts), or +0 if that is less. A centred
    box reaches from centre - size / 2 to centre + size / 2."""
    require_shape("scores", scores, "batch", "classes", "boxes")
    require_shape("boxes", boxes, *scores.shape[::2], 4)
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    low, high = a.apply("minimum", b), a.apply("maximum", b)
    areas, keys = (high - low)[..., 0] * (high - low)[..., 1], sort_keys(scores, descending=True)
    threshold = reshaped("a threshold", iou_threshold or boxes.constant(0))
    passing = np.ones(scores.shape, bool)
    if score_threshold is not None:
        passing = reshaped("a threshold", score_threshold).compare("less", scores)

    def overlaps(n: int, kept: Array, others: Array) -> Array:
        require_size((kept.size, others.size))
        starts = (low[n, kept, None, i].apply("maximum", low[n, others, i]) for i in (0, 1))
        ends = (high[n, kept, None, i].apply("minimum", high[n, others, i]) for i in (0, 1))
        a, b = ((end - start).apply("maximum", 0) for start, end in zip(starts, ends, strict=True))
        union = areas[n, kept, None] + areas[n, others] - (intersection := a * b)
        return threshold.compare("less", intersection / union)

    selected = []
    for n, label in np.argwhere(passing.any(-1)).tolist():
        ranked = np.flatnonzero(passing[n, label])
        ranked = ranked[keys[n, label, ranked].argsort(kind="stable")]
        most = 0 if max_boxes is None else max(scalar(max_boxes), 0)
        kept = _greedy(ranked, most, partial(overlaps, n))
        selected += [(n, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def _greedy(ranked: Array, max_boxes: int, overlaps: Callable[[Array, Array], Array]) -> list[int]:
    """The first boxes that overlap none kept before. They are compared a block at a time."""
    kept: list[int] = []
    for start in range(0, ranked.size, _BLOCK):
        if len(kept) >= max_boxes:
            break
        block = ranked[start : start + _BLOCK]
        table = overlaps(np.array([*kept, *block]), block)
        dropped, within = np.asarray(table[: len(kept)].any(0)), table[len(kept) :]
        for index, box in enumerate(block):
            if not dropped[index]:
                kept.append(box)
                dropped |= within[index]
    return kept[:max_boxes]


@operator("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Corners are roi * spatial_scale - 0.5, and side = end - start. With `output_half_pixel` the
    0.5 is 0, and a side is at least 1. Of m samples along a side, sample i lies at
    start + side * ((2i + 1) / 2m). Its weights there are +0 outside [-1, size]. Otherwise it is
    clipped to the image, and is linear as in GridSample, with t = point - floor(point). `avg` is a
    bin's sum / n. `max` is the largest of the four weighted taps of any sample, which is what ONNX
    Runtime and ONNX's tests compute."""
    one_of("mode", mode, "avg", "max")
    one_of("the transformation", coordinate_transformation_mode, "half_pixel", "output_half_pixel")
    bins = output_height, output_width
    if x.ndim != 4 or rois.shape != (images.size, 4) or min(*bins, *x.shape[2:]) < 1:
        raise RefnxError(f"cannot pool boxes {list(rois.shape)} of {list(x.shape)} to {list(bins)}")
    require_size(shape := (images.size, x.shape[1], *bins))
    aligned = coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - (0.5 if aligned else 0)
    starts = corners[:, 1::-1]
    sides = corners[:, :1:-1] - starts
    sides = sides if aligned else sides.apply("maximum", 1)
    # With channels last, a tap copies whole rows.
    pixels = x.transpose(0, 2, 3, 1).move(np.ascontiguousarray)
    pooled = []
    for box, image in enumerate(checked_indices(images, x.shape[0]).ravel()):
        lines = [
            _side_taps(starts[box, i], sides[box, i], bins[i], sampling_ratio, x.shape[2 + i])
            for i in range(2)
        ]
        require_size((*(taps[0][0].size for taps in lines), x.shape[1]))
        (y0, v0), (y1, v1) = ((i[:, None], w[:, None, None]) for i, w in lines[0])
        (x0, u0), (x1, u1) = ((i, w[:, None]) for i, w in lines[1])
        upper, lower = ([pixels[image, y, x0] * u0, pixels[image, y, x1]] for y in (y0, y1))
        if mode == "avg":
            top, bottom = (multiply_add(right, u1, left) for left, right in (upper, lower))
            samples = multiply_add(bottom, v1, top * v0)
        else:
            top, bottom = (left.apply("maximum", right * u1) for left, right in (upper, lower))
            samples = (top * v0).apply("maximum", bottom * v1)
        each = [size // count for size, count in zip(samples.shape, bins, strict=False)]
        rows = as_rows(samples.reshape(bins[0], each[0], bins[1], each[1], x.shape[1]), (1, 3))
        reduced = rows.max() if mode == "max" and rows.size else rows.sum() / max(rows.shape[-1], 1)
        pooled.append(reduced[..., 0].transpose(2, 0, 1))
    return stacked(pooled, 0) if pooled else x.constant(0).broadcast_to(shape)


def _side_taps(
    start: Tensor, side: Tensor, bins: int, ratio: int, size: int
) -> list[tuple[Array, Tensor]]:
    """The two taps of each sample along one side of a box."""
    count = bins * (ratio if ratio > 0 else max(math.ceil(*exact_values(side / bins)), 0))
    require_size([count])
    odd = start.engine.from_integer(2 * np.arange(count) + 1, start.format)
    points = start + side * (odd / (2 * count))
    near = ~points.compare("less", -1) & points.compare("less_equal", size)
    taps = linear_taps(clipped(points, 0, size - 1))
    return [(index.clip(0, size - 1), choose(near, weight or 0, 0)) for index, weight in taps]


@operator("RoiAlign", since=10, attributes_of=roi_align)
def roi_align_unshifted(x: Tensor, rois: Tensor, images: Array, **shared: Any) -> Tensor:
    """The same, with `output_half_pixel`."""
    return roi_align(x, rois, images, coordinate_transformation_mode="output_half_pixel", **shared)
