"""The error of Winograd's F(m, 3) for a 3x3 convolution, with tiles from the top left corner."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from softfloat.protocol import Array, Tensor

from .bounded import Bounded, finite_size, grain
from .precision import Precision

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_BATCH_ELEMENTS = 2**21


@cache
def transforms(tile: int) -> tuple[Array, Array, Array]:
    """(output, filter, input) matrices: y = output @ ((filter @ g) * (input @ d)), by Toom-Cook."""
    points = _POINTS[: tile + 1]
    others = [[q for q in points if q != p] for p in points]
    scales = [prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    output = np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T
    filter = np.vstack([np.vander(points, 3, increasing=True) / np.c_[scales], [0, 0, 1]])
    input = np.array(
        [*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]]
    )
    return output, filter, input


def image_of(windows: Tensor, depth_axes: int) -> Array | None:
    """The data of the padded image [N, G, C, H, W], if a product's factor is its 3x3 windows.

    Windows of stride 1 are a view [N, G, C, 3, 3, H, W] that steps alike in kernel and image.
    """
    shape, steps = windows.shape, windows.data.strides
    if (windows.ndim, depth_axes, shape[3:5]) != (7, 3, (3, 3)) or not windows.size:
        return None
    if any(shape[axis] > 1 and steps[axis] != steps[axis - 2] for axis in (5, 6)):
        return None
    return as_strided(windows.data, (*shape[:3], shape[5] + 2, shape[6] + 2), steps[:5])


def batches(images: Array, tile: int) -> Iterator[tuple[slice, int]]:
    """Of padded images [N, G, C, H, W], those of one group that are bounded together.

    They share the filter's transform, which costs more than a small image does.
    """
    count, groups, channels, *sizes = images.shape
    transformed = channels * prod(-(-(size - 2) // tile) * (tile + 2) for size in sizes)
    step = max(1, _BATCH_ELEMENTS // transformed)
    return product((slice(n, n + step) for n in range(0, count, step)), range(groups))


def with_added_error(
    direct: Bounded, x: Bounded, weight: Bounded, tile: int, sums: Precision, stored: Precision
) -> Bounded:
    """The direct sum's bounds [N, M, H * W], widened for a padded x [N, C, H, W].

    The weight is [M, C, 3, 3]. Each output gets the largest bound in its tile, which also covers
    other good choices of points.
    """
    output, filter, input = transforms(tile)
    _, depth, rows, columns = x.value.shape

    def spread(matrix: Array, blocks: Array) -> Array:
        largest = _both_sides(matrix, blocks).max((0, 1)).swapaxes(0, 1)
        whole = largest.repeat(tile, 2).repeat(tile, 3)[..., : rows - 2, : columns - 2]
        return np.asarray(whole.reshape(*whole.shape[:2], -1))

    u, v = _both_sides(filter, _taps(weight.value)), _both_sides(input, _tiles(x.value, tile))
    u_reach = _both_sides(np.abs(filter), _taps(finite_size(weight.value) + weight.likely))
    v_reach = _both_sides(np.abs(input), _tiles(finite_size(x.value) + x.likely, tile))
    reach = spread(np.abs(output), _over_channels(u_reach, v_reach))

    # Roundings on the way through the two transforms of a factor, and through the rest.
    in_filter, in_input, later = 10, 2 * (tile + 2), depth + 2 * (tile + 2)
    unit = max(sums.unit, stored.unit)
    worst = reach * np.expm1((in_filter + in_input) * unit + later * sums.unit)
    peak = (_over_channels(np.abs(u), np.abs(v)) + np.abs(_over_channels(u, v))) / 2
    # Few of a transform's roundings see a partial sum anywhere near its reach.
    factors = _over_channels(u_reach**2, v**2) * 4 + _over_channels(u**2, v_reach**2) * 4
    noise = np.sqrt(spread(output**2, factors * unit**2 + later * (peak * sums.unit) ** 2) / 3)
    second_order = reach * (in_filter * in_input * unit**2)

    live_u, live_v = (u_reach > 0) * 1.0, (v_reach > 0) * 1.0
    lost = _over_channels(u_reach, live_v) * in_input
    lost += _over_channels(live_u, v_reach * in_filter + live_v * later)
    underflow = spread(np.abs(output), lost) * max(sums.floor, stored.floor) * (tile + 2)
    largest = np.maximum(u_reach.max(), v_reach.max((0, 1, 2, 4, 5)))[:, None, None]
    overflow = (reach > sums.largest) | (largest > stored.largest)
    # The filter's transform is the same in every tile, so a deviation's worth may be systematic.
    bounds = (worst + underflow, noise + second_order + underflow, noise)
    scale = ~_exact_images(x, weight, reach, unit, stored) if tile == 2 else 1.0
    worst, bias, noise = (np.where(overflow, np.inf, scale * bound) for bound in bounds)
    return direct._replace(
        worst=direct.worst + worst, bias=direct.bias + bias, noise=np.hypot(direct.noise, noise)
    )


def _exact_images(x: Bounded, weight: Bounded, reach: Array, unit: float, stored: Precision) -> Any:
    """F(2, 3) only adds and halves, so short operands go through it unrounded. [N, 1, 1]."""
    count = len(reach)
    exact = ~np.any(x.worst.reshape(count, -1), 1) & ~np.any(weight.worst)
    if exact.any():
        fine_x = np.reshape(grain(x.value.reshape(count, -1), 1), count)
        fine_weight = grain(weight.value, None) / 4
        finest = np.minimum(np.minimum(fine_x, fine_weight), fine_x * fine_weight)
        exact &= finest >= stored.smallest_normal
        exact &= reach.max((1, 2), initial=0) * unit <= fine_x * fine_weight
    return exact[:, None, None]


def _taps(weight: Array) -> Array:
    """[M, C, 3, 3] to [3, 3, M, C]."""
    return weight.transpose(2, 3, 0, 1)


def _tiles(x: Array, tile: int) -> Array:
    """Padded images [N, C, H, W] to their overlapping tiles [t, t, C, N, y, x]."""
    x = np.pad(x, [(0, 0), (0, 0), *((0, -(size - 2) % tile) for size in x.shape[2:])])
    windows = sliding_window_view(x, (tile + 2,) * 2, (2, 3))[:, :, ::tile, ::tile]
    return windows.transpose(4, 5, 1, 0, 2, 3)


def _both_sides(matrix: Array, blocks: Array) -> Array:
    """[t, t, ...] to [s, s, ...]."""
    size, rest = len(blocks), blocks.shape[2:]
    half = matrix @ np.ascontiguousarray(blocks).reshape(size, size, -1)
    return np.asarray(matrix @ half.reshape(size, -1)).reshape(len(matrix), len(matrix), *rest)


def _over_channels(u: Array, v: Array) -> Array:
    """[t, t, M, C] and [t, t, C, ...] to [t, t, M, ...]."""
    return np.asarray(u @ v.reshape(*v.shape[:3], -1)).reshape(*u.shape[:3], *v.shape[3:])


def convolved(x: Array, weight: Array, tile: int, stored: np.dtype[Any]) -> Array:
    """What an f32 kernel gives for a padded x [C, H, W] and weight [M, C, 3, 3].

    Its last bits depend on BLAS. It keeps the transformed factors in the type `stored`.
    """
    output, filter, input = (matrix.astype(np.float32) for matrix in transforms(tile))
    rows, columns = (size - 2 for size in x.shape[1:])
    u, v = _both_sides(filter, _taps(weight)), _both_sides(input, _tiles(x[None], tile)[:, :, :, 0])
    u, v = (factor.astype(stored, copy=False).astype(np.float32, copy=False) for factor in (u, v))
    y = _both_sides(output, _over_channels(u, v))
    whole = y.transpose(2, 3, 0, 4, 1).reshape(len(weight), v.shape[3] * tile, -1)
    return whole[:, :rows, :columns]
