"""Pools."""

import math
from collections.abc import Callable
from dataclasses import astuple
from fractions import Fraction
from functools import reduce
from typing import Any, cast

import numpy as np

from softfloat.protocol import Array, Tensor
from softfloat.windows import Window

from ..errors import RefnxError
from ..graph.values import Value, constant_like, move
from .arithmetic import maximum
from .checks import integer_array
from .elements import along, as_rows, choose, joined, sort_keys
from .reductions import row_max
from .registry import Context, operator
from .traits import Trait
from .windows import for_ceil_mode, require_window, tap_counts, window_of

# Windows overlap, so they are written out about this many elements at a time.
_BLOCK = 1 << 20
# Up to this many taps, a pass over the image for each beats writing the windows out.
_FEW_TAPS = 32
# Up to this many, the windows are written out tap by tap, which is far quicker than by rows.
_SHORT_ROW = 32


def pool_windows(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> tuple[Window, Window]:
    """The window as declared, and with what ceil_mode adds."""
    given = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    declared = window_of(given, space := x.shape[2:], kernel_shape)
    window = for_ceil_mode(declared, space) if ceil_mode else declared
    require_window(x.shape, window, copied=True)
    return declared, window


def _pooled(x: Value, window: Window, fill: Value, rule: Callable[[Any], Value]) -> Any:
    """`rule` takes windows as rows, [..., taps], and gives [..., 1]."""
    planes = x.reshape(1, x.shape[0] * x.shape[1], *x.shape[2:])
    view = move(window.slide, planes, fill)
    step = max(_BLOCK // math.prod(view.shape[2:]), 1)
    blocks = (view[:, start : start + step] for start in range(0, view.shape[1] or 1, step))
    y = joined([rule(move(_taps_last, block)) for block in blocks], 1)
    return y.reshape(*x.shape[:2], *view.shape[x.ndim :])


def _taps_last(view: Array) -> Array:
    """From [N, C, *kernel, *positions] to [N, C, positions, taps]."""
    first_position = view.ndim // 2 + 1
    taps, positions = (
        math.prod(view.shape[2:first_position]),
        math.prod(view.shape[first_position:]),
    )
    if taps > _SHORT_ROW:
        return as_rows(view, range(2, first_position)).reshape(*view.shape[:2], positions, taps)
    return view.reshape(*view.shape[:2], taps, positions).swapaxes(2, 3)


@operator("MaxPool", attributes_of=pool_windows)
def max_pool(
    context: Context, x: Value, *, storage_order: int = 0, **shared: Any
) -> tuple[Value, ...]:
    """maximum over the window, without its padding. Indices names the window's first largest
    element, as ArgMax does, or is -1 if it is all padding."""
    _, window = pool_windows(x, **shared)
    lowest = -math.inf if isinstance(x, Tensor) else np.iinfo(integer_array(x).dtype).min
    y = x
    for part in _separated(window):
        y = _window_max(y, part, constant_like(x, lowest))
    return (y, _indices(x, window, storage_order)) if context.wants(1) else (y,)


def _separated(window: Window) -> list[Window]:
    """A window for each axis, where that saves passes. A maximum is the same in any order."""
    if math.prod(window.kernel) <= 2 * sum(window.kernel):
        return [window]
    fields = list(zip(astuple(window), (1, 1, 1, 0, 0), strict=True))
    axes = range(len(window.kernel))
    return [
        Window(*([field[i] if i == axis else neutral for i in axes] for field, neutral in fields))
        for axis in axes
    ]


def _window_max(x: Value, window: Window, lowest: Value) -> Any:
    if math.prod(window.kernel) > _FEW_TAPS:
        return _pooled(x, window, lowest, row_max)
    view = move(window.slide, x, lowest)
    taps = (view[(slice(None), slice(None), *tap)] for tap in np.ndindex(*window.kernel))
    return reduce(maximum, taps, lowest)


def _indices(x: Value, window: Window, column_major: int) -> Array:
    keys, space = sort_keys(x).astype(np.int64), x.shape[2:]
    padding = np.array(np.iinfo(np.int64).min)
    taps = _pooled(keys, window, padding, lambda rows: rows.argmax(-1, keepdims=True))
    coordinates = [
        tap * window.dilations[i]
        + along(np.arange(taps.shape[2 + i]) * window.strides[i] - window.before[i], i, len(space))
        for i, tap in enumerate(np.unravel_index(taps, window.kernel))
    ]
    inside = np.all([(p >= 0) & (p < n) for p, n in zip(coordinates, space, strict=True)], 0)
    sizes = [size or 1 for size in space]
    within = np.ravel_multi_index(coordinates, sizes, "clip", "F" if column_major else "C")
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(space))
    return np.where(inside, planes * math.prod(space) + within, -1).astype(np.int64)


@operator("AveragePool", Trait.REDUCTION | Trait.SCALES, attributes_of=pool_windows)
def average_pool(x: Tensor, *, count_include_pad: int = 0, **shared: Any) -> Tensor:
    """The sum of the window, with padding as +0, over the number of elements that count. What
    ceil_mode adds never does."""
    (declared, window), space = pool_windows(x, **shared), x.shape[2:]
    sums = _window_sums(x, window)
    counts = tap_counts(declared, space, sums.shape[2:], padding=bool(count_include_pad))
    return sums / x.engine.from_integer(counts, x.format)


def _window_sums(x: Tensor, window: Window) -> Tensor:
    """An engine may have a way to sum windows where they lie, as a method of this name."""
    if in_place := getattr(x.engine, "sum_of_windows", None):
        view, rank = x.move(window.slide, x.constant(0)), len(window.kernel)
        order = 0, 1, *range(2 + rank, view.ndim), *range(2, 2 + rank)
        if sums := in_place(view.transpose(*order), rank):
            return cast(Tensor, sums)
    return cast(Tensor, _pooled(x, window, x.constant(0), Tensor.sum))


def _global(x: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    return rule(as_rows(x, range(2, x.ndim))).reshape(*x.shape[:2], *[1] * (x.ndim - 2))


@operator("GlobalAveragePool", Trait.REDUCTION | Trait.SCALES)
def global_average_pool(x: Tensor) -> Tensor:
    """sum(x) / n."""
    return _global(x, lambda rows: rows.sum() / rows.shape[-1])


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    """max."""
    return _global(x, Tensor.max)


def _lp_norm(rows: Tensor, p: int) -> Tensor:
    if p < 1:
        raise RefnxError(f"p must be positive, not {p}")
    if p <= 2:
        return abs(rows).sum() if p == 1 else rows.dot(rows).apply("sqrt")
    # Dividing by the largest term keeps the powers in range.
    top = abs(rows).max()
    top = choose(top.compare("less", math.inf) & ~top.compare("less_equal", 0), top, 1)
    return (abs(rows) / top).apply("pow", p).sum().apply("pow", Fraction(1, p)) * top


@operator("LpPool", Trait.REDUCTION, attributes_of=pool_windows)
def lp_pool(x: Tensor, *, p: int = 2, **shared: Any) -> Tensor:
    """sum(abs(x)) if p is 1, and sqrt(dot(x, x)) if it is 2. Otherwise
    pow(sum(pow(abs(x) / m, p)), 1/p) * m, where m is max(abs(x)), or 1 if that is 0 or not
    finite."""
    y: Tensor = _pooled(
        x, pool_windows(x, **shared)[1], x.constant(0), lambda rows: _lp_norm(rows, p)
    )
    return y


@operator("GlobalLpPool", Trait.REDUCTION)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    """As LpPool."""
    return _global(x, lambda rows: _lp_norm(rows, p))
