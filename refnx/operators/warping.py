"""Operators that sample an image at computed coordinates."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np

from softfloat.products import matmul
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.limits import require_size
from .checks import integers, require_shape, reshaped
from .elements import along, clipped, from_ratios, multiply_add, stacked, taken, weighted_sum
from .indexing import boundary_indices, padded
from .products import conv
from .registry import operator
from .traits import Trait
from .windows import explicit_window, require_window

# Along one axis: each tap's indices and weights, [N, points]. A lone tap has no weights.
Taps = Sequence[tuple[Array, Tensor | None]]

_INT64 = np.dtype(np.int64)
# Beyond this f32 has no fractions, and an infinite coordinate would have no weights.
_MAX_COORDINATE = 1 << 24


def _sampled(x: Tensor, axes: Sequence[Taps]) -> Tensor:
    """x [N, C, *space] at each point, as [N, C, points]. Outside the image it is +0."""
    (batch, channels, *space), points = x.shape, axes[0][0][0].shape[1]
    require_size((batch, channels, points))
    # With channels last, a tap copies whole rows.
    bordered = padded(
        x.transpose(0, *range(2, x.ndim), 1), [(0, 0), *[(0, 1)] * len(space), (0, 0)]
    )
    rows = bordered.reshape(prod(bordered.shape[:-1]), channels)

    def blend(axis: int, start: Array) -> Tensor:
        if axis == len(space):
            return taken(rows, start, 0)
        size, taps = space[axis], axes[axis]
        inside = (np.where((index >= 0) & (index < size), index, size) for index, _ in taps)
        values = (blend(axis + 1, start * (size + 1) + index) for index in inside)
        weights = [weight[..., None] for _, weight in taps if weight is not None]
        return weighted_sum(zip(values, weights, strict=True)) if weights else next(values)

    return blend(0, np.arange(batch)[:, None]).transpose(0, 2, 1)


def _floor(x: Tensor) -> Array:
    """As integers, so that the choice of pixel adds no error to the weights' bounds."""
    return x.engine.to_integer(x.apply("floor"), _INT64)


def linear_taps(coordinate: Tensor, offset: Array | int = 0) -> Taps:
    """For the points at coordinate + offset."""
    coordinate = clipped(coordinate, -_MAX_COORDINATE, _MAX_COORDINATE)
    whole = _floor(coordinate)
    return _taps(
        whole + offset,
        coordinate - coordinate.engine.from_integer(whole, coordinate.format),
        "linear",
    )


def _taps(whole: Array, t: Tensor, mode: str) -> list[tuple[Array, Tensor | None]]:
    s = t.constant(1) - t
    if mode == "linear":
        return [(whole, s), (whole + 1, t)]
    # Keys' cubic with a = -3/4, in factors that do not cancel.
    near = [v * ((u * -1.25 + 1) * u + 1) for u, v in ((t, s), (s, t))]
    weights = [t * s * s * -0.75, *near, s * t * t * -0.75]
    return [(whole + tap - 1, weight) for tap, weight in enumerate(weights)]


def _grid_taps(g: Tensor, size: int, mode: str, padding: str, corners: int) -> Taps:
    def bounded(index: Array) -> Array:
        if padding == "zeros":
            return index
        return boundary_indices(
            index, size, "edge" if padding == "border" else "reflect" if corners else "symmetric"
        )

    g, centre = clipped(g, -_MAX_COORDINATE, _MAX_COORDINATE), g.constant(Fraction(size - 1, 2))
    half = centre if corners else g.constant(Fraction(size, 2))

    if getattr(g.engine, "rounded_coordinates", False):
        # An engine that models other kernels takes the coordinate by the plain formula.
        g, half, centre = (g + 1) * half - (0 if corners else 0.5), g.constant(1), g.constant(0)

    def fraction(whole: Array) -> Tensor:
        """coordinate - whole. It comes from g, so its error does not grow with the image."""
        return multiply_add(g, half, centre - g.engine.from_integer(whole, g.format))

    whole = _floor(multiply_add(g, half, centre))
    whole = whole - fraction(whole).compare("less", 0)
    if mode != "nearest":
        taps = _taps(whole, clipped(fraction(whole), 0, 1), mode)
        return [(bounded(index), weight) for index, weight in taps]
    # The sign of a rounded difference is exact, where the fraction may have rounded to a half.
    past = multiply_add(g, half, centre - g.engine.from_integer(whole, g.format) - 0.5)
    up = np.where(past.compare("equal", 0), bounded(whole) % 2 == 1, ~past.compare("less", 0))
    return [(bounded(whole + up), None)]


def _grid_sample_traits(node: Node) -> Trait:
    mode = str(node.attributes.get("mode"))
    if mode.endswith("cubic"):
        return Trait.INTERPOLATES | Trait.CUBIC_SAMPLING
    return Trait.INTERPOLATES | (Trait.DISCONTINUOUS if mode == "nearest" else Trait.NONE)


@operator("GridSample", _grid_sample_traits, since=16, widen=False)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """The coordinate g h + c has an exact floor k and the fraction t = fma(g, h, c - k), for the
    axis' half width h and centre c. With s = 1 - t, the weights are s and t, or for `cubic`
    t * s * s * -0.75, s * ((t * -1.25 + 1) * t + 1) and their mirror images. Taps are a mul and
    then fmas in order, along the last axis first. `nearest` moves data, with ties to even. g is
    first clipped to ±2^24."""
    one_of("mode", mode, "nearest", "linear", "bilinear", "cubic", "bicubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    rank, mode = x.ndim - 2, mode.removeprefix("bi")
    require_shape("the input", x, "N", "C", "size", ...)
    require_shape("the grid", grid, x.shape[0], *["size"] * rank, rank)
    image = x if mode == "nearest" else widened(x)
    points = widened(grid).reshape(x.shape[0], prod(grid.shape[1:-1]), rank)
    axes = []
    for i, size in enumerate(x.shape[2:]):
        taps = _grid_taps(points[..., -1 - i], size, mode, padding_mode, align_corners)
        axes.append([(index, weight and weight.to(image.format)) for index, weight in taps])
    return _sampled(image, axes).to(x.format).reshape(*x.shape[:2], *grid.shape[1:-1])


@operator("AffineGrid", Trait.PRODUCT | Trait.INTERPOLATES, since=20)
def affine_grid(theta: Tensor, size: Array, *, align_corners: int = 0) -> Tensor:
    """dot((x, y, ..., 1), theta), where the pixels' coordinates are fixed weights. With
    `align_corners`, a lone pixel lies at -1."""
    if len(sizes := integers(size)) < 3 or min(sizes[2:]) < 1:
        raise RefnxError(f"size must be [N, C, ...] with no empty spatial axis, not {sizes}")
    (batch, _, *space), rank = sizes, len(sizes) - 2
    require_shape("theta", theta, batch, rank, rank + 1)
    require_size((batch, *space, rank + 1))
    columns = [theta.constant(1)]
    for axis, n in enumerate(space):
        require_size((n, 32))
        first, width = (-max(n - 1, 1), max(n - 1, 1)) if align_corners else (1 - n, n)
        places = from_ratios(theta, along(first + 2 * np.arange(n), axis, rank), width)
        if hasattr(theta.engine, "with_coordinate_error"):
            # Kernels step from -1, so a coordinate near 0 has the error of one near 1.
            places = theta.engine.with_coordinate_error(places, np.zeros(()))
        columns.insert(0, places)
    base = stacked([column.broadcast_to(space) for column in columns], -1)
    grid = matmul(base.reshape(prod(space), rank + 1), theta.transpose(0, 2, 1))
    return grid.reshape(batch, *space, rank)


@operator("DeformConv", Trait.CONVOLUTION, since=19, attributes_of=explicit_window)
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    **shared: Any,
) -> Tensor:
    """Each tap is sampled as in a linear GridSample, with t = offset - floor(offset), and is
    multiplied by its mask. Then Conv's dot."""
    kernel = kernel_shape or weight.shape[2:]
    window = explicit_window(x.shape[2:], kernel, **shared)
    require_shape("weight", weight, "filters", "channels", ...)
    batch, channels, *space = x.shape
    out, rank, taps = require_window(x.shape, window), len(space), prod(kernel)
    if offset_group < 1 or channels % offset_group:
        raise RefnxError(f"{channels} channels cannot be split into {offset_group} offset groups")
    require_shape("offset", offset, batch, offset_group * taps * rank, *out)
    images, points = batch * offset_group, taps * prod(out)
    shifts = offset.reshape(images, taps, rank, prod(out))
    tap, position = (np.indices(shape).reshape(rank, -1) for shape in (kernel, out))
    axes = []
    for i in range(rank):
        origin = tap[i, :, None] * window.dilations[i] + position[i] * window.strides[i]
        shift = shifts[:, :, i].reshape(images, points)
        axes.append(linear_taps(shift, origin.ravel() - window.before[i]))
    columns = _sampled(x.reshape(images, channels // offset_group, *space), axes)
    columns = columns if mask is None else columns * reshaped("mask", mask, images, 1, points)
    filters = weight.reshape(weight.shape[0], prod(weight.shape[1:]), *[1] * rank)
    return conv(columns.reshape(batch, channels * taps, *out), filters, bias, group=group)
