"""The error of Winograd's F(m, 3) for a 3x3 convolution, with tiles from the top left corner."""

from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from softfloat.protocol import Array, Tensor

from .bounded import Bounded, finite_size, grain
from .precision import Precision

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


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


def with_added_error(
    direct: Bounded, x: Bounded, weight: Bounded, tile: int, sums: Precision, stored: Precision
) -> Bounded:
    """The direct sum's bounds [M, H * W], widened for a padded x [C, H, W] and weight [M, C, 3, 3].

    Each output gets the largest bound in its tile, which also covers other good choices of points.
    """
    output, filter, input = transforms(tile)
    depth, rows, columns = x.value.shape
    spare = [(0, 0), (0, -(rows - 2) % tile), (0, -(columns - 2) % tile)]

    def tiles(image: Array) -> Array:
        return sliding_window_view(np.pad(image, spare), (tile + 2,) * 2, (1, 2))[:, ::tile, ::tile]

    def both_sides(matrix: Array, blocks: Array) -> Array:
        return np.asarray(matrix @ blocks @ matrix.T)

    def over_channels(u: Array, v: Array) -> Array:
        """[M, C, t, t] and [C, y, x, t, t] to [M, y, x, t, t]."""
        left, right = u.transpose(2, 3, 0, 1), v.transpose(3, 4, 0, 1, 2)
        summed = np.ascontiguousarray(left) @ right.reshape(*right.shape[:3], -1).copy()
        return np.asarray(summed.transpose(2, 3, 0, 1).reshape(len(u), *v.shape[1:]))

    def spread(matrix: Array, blocks: Array) -> Array:
        largest = both_sides(matrix, blocks).max((-2, -1)).repeat(tile, 1).repeat(tile, 2)
        return np.asarray(largest[:, : rows - 2, : columns - 2].reshape(len(blocks), -1))

    u, v = both_sides(filter, weight.value), both_sides(input, tiles(x.value))
    u_reach = both_sides(np.abs(filter), finite_size(weight.value) + weight.likely)
    v_reach = both_sides(np.abs(input), tiles(finite_size(x.value) + x.likely))
    reach = spread(np.abs(output), over_channels(u_reach, v_reach))

    # Roundings on the way through the two transforms of a factor, and through the rest.
    in_filter, in_input, later = 10, 2 * (tile + 2), depth + 2 * (tile + 2)
    unit = max(sums.unit, stored.unit)
    worst = reach * np.expm1((in_filter + in_input) * unit + later * sums.unit)
    peak = (over_channels(np.abs(u), np.abs(v)) + np.abs(over_channels(u, v))) / 2
    # Few of a transform's roundings see a partial sum anywhere near its reach.
    factors = over_channels(u_reach**2, v**2) * 4 + over_channels(u**2, v_reach**2) * 4
    noise = np.sqrt(spread(output**2, factors * unit**2 + later * (peak * sums.unit) ** 2) / 3)
    second_order = reach * (in_filter * in_input * unit**2)

    live_u, live_v = (u_reach > 0) * 1.0, (v_reach > 0) * 1.0
    lost = over_channels(u_reach, live_v) * in_input + over_channels(live_u, v_reach) * in_filter
    lost = lost + over_channels(live_u, live_v) * later
    underflow = spread(np.abs(output), lost) * max(sums.floor, stored.floor) * (tile + 2)
    overflow = (reach > sums.largest) | (max(u_reach.max(), v_reach.max()) > stored.largest)
    # The filter's transform is the same in every tile, so a deviation's worth may be systematic.
    bounds = (worst + underflow, noise + second_order + underflow, noise)
    scale = 0.0 if tile == 2 and _is_exact(x, weight, reach, unit, stored) else 1.0
    worst, bias, noise = (np.where(overflow, np.inf, scale * bound) for bound in bounds)
    return direct._replace(
        worst=direct.worst + worst, bias=direct.bias + bias, noise=np.hypot(direct.noise, noise)
    )


def _is_exact(x: Bounded, weight: Bounded, reach: Array, unit: float, stored: Precision) -> Any:
    """F(2, 3) only adds and halves, so short operands go through it unrounded."""
    if np.any(x.worst) or np.any(weight.worst):
        return False
    fine_x, fine_weight = grain(x.value, None), grain(weight.value, None) / 4
    normal = min(fine_x, fine_weight, fine_x * fine_weight) >= stored.smallest_normal
    return normal and reach.max(initial=0) * unit <= fine_x * fine_weight


def convolved(x: Array, weight: Array, tile: int, stored: np.dtype[Any]) -> Array:
    """What an f32 kernel gives for a padded x [C, H, W] and weight [M, C, 3, 3].

    Its last bits depend on BLAS. It keeps the transformed factors in the type `stored`.
    """
    output, filter, input = (matrix.astype(np.float32) for matrix in transforms(tile))
    rows, columns = (size - 2 for size in x.shape[1:])
    x = np.pad(x, [(0, 0), (0, -rows % tile), (0, -columns % tile)])
    tiles = sliding_window_view(x, (tile + 2,) * 2, (1, 2))[:, ::tile, ::tile]

    def both_sides(matrix: Array, blocks: Array) -> Array:
        """[t, t, ...] to [s, s, ...]."""
        return np.tensordot(matrix, np.tensordot(matrix, blocks, (1, 1)), (1, 1))

    u = both_sides(filter, weight.transpose(2, 3, 0, 1))
    v = both_sides(input, tiles.transpose(3, 4, 0, 1, 2))
    u, v = (factor.astype(stored, copy=False).astype(np.float32, copy=False) for factor in (u, v))
    y = both_sides(output, u @ v.reshape(*v.shape[:3], -1)).reshape(tile, tile, -1, *v.shape[3:])
    whole = y.transpose(2, 3, 0, 4, 1).reshape(len(weight), v.shape[3] * tile, -1)
    return whole[:, :rows, :columns]
