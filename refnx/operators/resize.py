"""Resize. Coordinates and weights are ratios of integers, so no tie is decided by rounding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened
from softfloat.rounding import round_rational

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from ..graph.values import Value, constant_like, move, to_value
from .checks import checked_axes, finite, integers
from .elements import (
    along,
    choose,
    exact_values,
    filled,
    from_ratios,
    joined,
    moved_axis,
    taken,
    weighted_sum,
)
from .registry import Context, operator
from .traits import Trait

_HALF = Fraction(1, 2)
# An exact weight is a Python integer, which takes the memory of about this many elements.
_WEIGHT_COST = 32


@dataclass(frozen=True)
class Axis:
    index: int
    size: int
    length: int
    scale: Fraction
    # The region of interest.
    start: Fraction
    end: Fraction

    def linear_map(self, transformation: str) -> tuple[Fraction | int, Fraction | int]:
        """(a, b), such that output i lies at a * i + b in the input."""
        step, last, gaps = 1 / self.scale, self.size - 1, self.length - 1
        match transformation:
            case "pytorch_half_pixel" | "align_corners" if not gaps:
                return 0, 0
            case "half_pixel" | "pytorch_half_pixel":
                return step, step / 2 - _HALF
            case "half_pixel_symmetric":
                return step, (last - gaps * step) / 2
            case "tf_half_pixel_for_nn":
                return step, step / 2
            case "asymmetric":
                return step, 0
            case "align_corners":
                return Fraction(last, gaps), 0
            case "tf_crop_and_resize" if gaps:
                return (self.end - self.start) * last / gaps, self.start * last
            case "tf_crop_and_resize":
                return 0, (self.start + self.end) * last / 2
        raise RefnxError(f"unknown coordinate_transformation_mode {transformation!r}")

    def coordinates(self, transformation: str) -> tuple[Array, Array, int]:
        """(whole, part, unit): each output lies at whole + part / unit."""
        a, b = map(Fraction, self.linear_map(transformation))
        unit = math.lcm(a.denominator, b.denominator)
        small = (abs(a) * self.length + abs(b) + 1) * unit < 1 << 60
        require_size((self.length, 8 if small else _WEIGHT_COST))
        numerators = np.arange(self.length, dtype=np.int64 if small else object)
        numerators = numerators * int(a * unit) + int(b * unit)
        whole = numerators // unit if small else np.clip(numerators // unit, -(2**62), 2**62)
        return whole.astype(np.int64), numerators % unit, unit


def _simplest_fraction(value: Fraction) -> Fraction:
    """The simple fraction that an f32 parameter was rounded from, such as 1/3 or 7/10."""
    bits = round_rational(value, F32)
    closest = (value.limit_denominator(1 << power) for power in count())
    return next(fraction for fraction in closest if round_rational(fraction, F32) == bits)


def _scaled_size(size: int, scale: Fraction) -> int:
    """The floor of the product in f32, as kernels take it, so that 10 by 0.7 is 7."""
    above = math.ceil(product := size * scale)
    return above - (round_rational(product, F32) != round_rational(Fraction(above), F32))


def _axes(
    shape: Sequence[int],
    chosen: Sequence[int],
    region: Sequence[Fraction],
    scales: Sequence[Fraction],
    sizes: Sequence[int],
    policy: str,
) -> list[Axis]:
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    rank, old = len(chosen), [shape[axis] for axis in chosen]
    if sorted((len(scales), len(sizes))) != [0, rank] or len(region) not in (0, 2 * rank):
        raise RefnxError(f"it needs either {rank} scales or {rank} sizes, and two bounds for each")
    if min(scales, default=1) <= 0 or min(sizes, default=0) < 0:
        raise RefnxError("scales must be positive, and sizes not negative")
    starts, ends = region[:rank] or [Fraction(0)] * rank, region[rank:] or [Fraction(1)] * rank
    if scales:
        sizes = list(map(_scaled_size, old, scales))
        scales = list(map(_simplest_fraction, scales))
    else:
        scales = [Fraction(new, n or 1) for new, n in zip(sizes, old, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * rank
            sizes = [math.floor(scales[0] * n + _HALF) for n in old]
    if any(new and not n for new, n in zip(sizes, old, strict=True)):
        raise RefnxError("an empty axis cannot grow")
    return [Axis(*row) for row in zip(chosen, old, sizes, scales, starts, ends, strict=True)]


def _nearest(whole: Array, part: Array, unit: int, rule: str) -> Array:
    rounds_up = {
        "round_prefer_floor": 2 * part > unit,
        "round_prefer_ceil": 2 * part >= unit,
        "floor": False,
        "ceil": part > 0,
    }
    one_of("nearest_mode", rule, *rounds_up)
    return np.asarray(whole + rounds_up[rule])


def _filter_weights(
    parts: Array, unit: int, stretch: Fraction, cubic: Fraction | None
) -> tuple[Array, Array]:
    """The taps' offsets, and [parts, taps] integers in proportion to their weights."""
    reach = math.ceil((1 if cubic is None else 2) / stretch)
    require_size((len(parts), 2 * reach, _WEIGHT_COST))
    offsets = np.arange(1 - reach, reach + 1)
    # A tap's distance is d / u.
    d = abs(offsets.astype(object) * unit - parts.astype(object)[:, None]) * stretch.numerator
    u = unit * stretch.denominator
    if cubic is None:
        return offsets, np.maximum(u - d, 0)
    # Keys' cubic for a = p / q, in factors and times q u^3.
    p, q = cubic.as_integer_ratio()
    near = (d - u) * ((p + 2 * q) * d * d - q * u * (d + u))
    far = p * (d - u) * (d - 2 * u) ** 2
    return offsets, np.where(d < u, near, np.where(d < 2 * u, far, 0))


def _filtered(x: Tensor, axis: int, taps: Array, weights: Tensor) -> Tensor:
    """`taps` and `weights` are [outputs, taps]."""
    if taps.shape[1] > 4:
        return moved_axis(taken(moved_axis(x, axis, -1), taps, -1).dot(weights)[..., 0], -1, axis)
    # A copy, so that the kernel reads each tap's weights in order.
    columns = weights.move(lambda data: data.T.copy())
    shape = (-1, *[1] * (x.ndim - axis - 1))
    return weighted_sum(
        (taken(x, numerators, axis), columns[tap].reshape(*shape))
        for tap, numerators in enumerate(taps.T)
    )


@operator("Resize", Trait.INTERPOLATES, since=11, widen=False)
def resize(
    context: Context,
    x: Value,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """With `scales`, a size becomes floor(size * scale), with that mul in f32. One axis at a time,
    from the last to the first, with exact coordinates. `nearest` moves data. Otherwise up to four
    taps are a mul and then fmas in order, and more are one dot. An axis that maps onto itself is
    left alone. 8- and 16-bit integers are computed in f32, rounded to nearest and saturated."""
    one_of("mode", mode, "nearest", "linear", "cubic")
    transformation = coordinate_transformation_mode
    crops = transformation == "tf_crop_and_resize"
    region = list(map(_simplest_fraction, exact_values(roi))) if crops and roi is not None else []
    factors = [] if scales is None else exact_values(scales)
    chosen = checked_axes(range(x.ndim) if axes is None else axes, x.ndim)
    wanted = [] if sizes is None else integers(sizes)
    changes = _axes(x.shape, chosen, region, factors, wanted, keep_aspect_ratio_policy)
    lengths = {axis.index: axis.length for axis in changes}
    require_size(shape := [lengths.get(index, size) for index, size in enumerate(x.shape)])
    if not all(shape):
        return filled(x, 0, shape)

    y = x if mode == "nearest" else _as_float(context, x)
    cubic = finite("cubic_coeff_a", cubic_coeff_a) if mode == "cubic" else None
    outside = np.array(False)
    for axis in sorted(changes, key=lambda axis: -axis.index):
        stretch = min(axis.scale, Fraction(1)) if antialias else Fraction(1)
        whole, part, unit = (context.coordinates or Axis.coordinates)(axis, transformation)
        if stretch == 1 and np.array_equal(whole, np.arange(axis.size)) and not part.any():
            continue
        if crops:
            beyond = (whole < 0) | (whole + (part > 0) >= axis.size)
            outside = outside | along(beyond, axis.index, x.ndim)
            whole = np.where(beyond, 0, whole)
        if mode == "nearest" or not isinstance(y, Tensor):
            nearest = _nearest(whole, part, unit, nearest_mode)
            y = taken(y, nearest.clip(0, axis.size - 1), axis.index)
            continue
        # The fractional parts repeat, and each is worked out once.
        parts, row = np.unique(part, return_inverse=True)
        offsets, weights = _filter_weights(parts, unit, stretch, cubic)
        taps = whole[:, None] + offsets
        if exclude_outside:
            require_size((*taps.shape, _WEIGHT_COST))
            weights, row = weights[row] * ((taps >= 0) & (taps < axis.size)), np.arange(len(row))
        rounded = from_ratios(y, weights, weights.sum(1, keepdims=True))[row]
        if hasattr(y.engine, "with_coordinate_error"):
            # These two add an offset whose error grows with the image, wherever the pixel lies.
            offset = axis.size * (crops or transformation == "half_pixel_symmetric")
            # A cubic that is multiplied out has terms of up to 12, which cancel.
            offset += 4 * (cubic is not None)
            whole_pixel = (part == 0) & (cubic is None)
            taps, rounded = _with_coordinate_error(taps, rounded, offset, whole_pixel)
        y = _filtered(y, axis.index, taps.clip(0, axis.size - 1), rounded)
    if outside.any():
        y = move(lambda a, b: np.where(outside, a, b), constant_like(y, extrapolation_value), y)
    if not isinstance(y, Tensor):
        return y
    if isinstance(x, Tensor):
        return y.to(x.format)
    return y.engine.to_integer(y.apply("round"), x.dtype)


def _with_coordinate_error(
    taps: Array, weights: Tensor, offset: int, whole_pixel: Array
) -> tuple[Array, Tensor]:
    """For an engine that bounds other kernels, and so has room for their rounded coordinates."""
    engine: Any = weights.engine
    weights = engine.with_coordinate_error(weights, abs(taps) + offset)
    if not engine.rounded_coordinates or not whole_pixel.any():
        return taps, weights
    # A coordinate that is rounded to just below a pixel gives weight to the one before it.
    before = taps[:, :1] - 1
    zeros = filled(weights, 0, before.shape)
    extra = engine.with_coordinate_error(zeros, abs(before) + offset)
    extra = choose(whole_pixel[:, None], extra, zeros)
    return np.hstack([before, taps]), joined([extra, weights], 1)


def _as_float(context: Context, x: Value) -> Tensor:
    if isinstance(x, Tensor):
        return widened(x)
    if x.itemsize > 2 or x.dtype.kind not in "iu":
        raise RefnxError(f"{x.dtype} can only be resized in nearest mode")
    return context.engine.from_integer(x, F32)


@operator("Resize", Trait.INTERPOLATES, since=10, widen=False)
@operator("Upsample", Trait.INTERPOLATES, since=9, widen=False)
def resize_from_origin(
    context: Context, x: Value, scales: Tensor, *, mode: str = "nearest"
) -> Value:
    """Resize with asymmetric coordinates. `nearest` takes the floor on an axis that grows, and the
    ceiling on one that shrinks."""
    one_of("mode", mode, "nearest", "linear", "bilinear")
    rule: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "mode": mode.removeprefix("bi"),
    }
    shrinks = scales.compare("less", 1)
    if mode == "nearest" and shrinks.any():
        x = resize(context, x, None, choose(shrinks, scales, 1), nearest_mode="ceil", **rule)
        scales = choose(shrinks, 1, scales)
    return resize(context, x, None, scales, nearest_mode="floor", **rule)


@operator("Upsample", Trait.INTERPOLATES, since=7, widen=False)
def upsample(context: Context, x: Value, *, scales: list[float], mode: str = "nearest") -> Value:
    """Resize as in opset 10."""
    factors = to_value(context.engine, np.array(scales, np.float64))
    return resize_from_origin(context, x, factors.to(F32), mode=mode)  # type: ignore[union-attr]
