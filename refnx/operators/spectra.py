"""Fourier transforms and window functions."""

from fractions import Fraction
from functools import lru_cache, partial
from itertools import count
from math import lcm
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softfloat.formats import F32, F64
from softfloat.products import matmul
from softfloat.protocol import Array, Number, Tensor

from ..errors import RefnxError
from ..graph.limits import require_size
from ..graph.values import Value
from ..storage.onnx_tensors import dtype_of_code
from .casts import converted
from .checks import checked_axis, finite, reshaped, scalar
from .elements import choose, from_ratios, joined, moved_axis, stacked, taken
from .registry import Context, operator
from .traits import Trait

_BITS = 128
_ONE = 1 << _BITS
# The first hexadecimal digits of pi, as a multiple of 2**-_BITS.
_PI = 0x3_243F6A88_85A308D3_13198A2E_03707344
# The DFT matrix is built in blocks of about this many elements.
_BLOCK = 1 << 22


@lru_cache(maxsize=8)
def _twiddle_factors(n: int) -> Array:
    """[n, 2]: cos and sin of 2 pi k / n, times _ONE, within n * 2**10 units."""
    require_size((n, 64))
    angle, term, series = 2 * _PI // n, _ONE, [0] * 4
    for power in count():
        series[power % 4] += term
        if not (term := term * angle // (power + 1) >> _BITS):
            break
    cos, sin = series[0] - series[2], series[1] - series[3]
    points = [(_ONE, 0)]
    for _ in range(n - 1):
        x, y = points[-1]
        points.append((x * cos - y * sin >> _BITS, x * sin + y * cos >> _BITS))
    return np.array(points, object)


def _transform(x: Tensor, n: int, bins: int, *, inverse: bool, parts: int = 2) -> Tensor:
    """From [..., terms, 1 or 2] to [..., bins, parts]."""
    *outer, terms, given = x.shape
    require_size((bins, terms))
    require_size((*outer, bins, parts))
    twiddles = from_ratios(x, _twiddle_factors(n), _ONE)
    cos, sin = twiddles[:, 0], twiddles[:, 1] if inverse else -twiddles[:, 1]
    # [angle, part of the term, part of the result]
    factors = stacked([stacked([cos, sin], 1), stacked([-sin, cos], 1)], 1)[:, :given, :parts]
    rows, step, pieces = x.reshape(*outer, terms * given), _BLOCK // max(terms, 1) + 1, []
    for start in range(0, bins, step):
        angles = np.outer(np.arange(terms), np.arange(start, min(start + step, bins))) % n
        block = taken(factors, angles, 0).transpose(0, 2, 1, 3)
        pieces.append(matmul(rows, block.reshape(terms * given, angles.shape[1] * parts)))
    return joined(pieces, -1).reshape(*outer, bins, parts)


def _require_parts(x: Tensor, *allowed: int) -> None:
    if x.ndim < 2 or x.shape[-1] not in allowed:
        sizes = " or ".join(map(str, allowed))
        raise RefnxError(f"the last of several axes must have size {sizes}, got {list(x.shape)}")


@operator("DFT", Trait.SPECTRAL, since=20)
def dft(
    x: Tensor,
    length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    """Each part of each result is one dot of the terms (real part, then imaginary) with cosines
    and sines. The inverse then divides by n, and a one-sided inverse first doubles the terms that
    stand for two."""
    _require_parts(x, *([2 if inverse else 1] if onesided else [1, 2]))
    index = checked_axis(-2 if axis is None else scalar(axis), x.ndim)
    if index == x.ndim - 1:
        raise RefnxError("the last axis holds the real and imaginary parts")
    x, to_real = moved_axis(x, index, -2), bool(inverse and onesided)
    size = x.shape[-2]
    n = (2 * size - 2 if to_real else size) if length is None else scalar(length)
    if n < 1:
        raise RefnxError(f"the length must be positive, not {n}")
    if to_real:
        x = x[..., : n // 2 + 1, :]
        twice = 2 * np.arange(x.shape[-2])[:, None] % n != 0
        y = _transform(choose(twice, x * 2, x), n, n, inverse=True, parts=1)
    else:
        y = _transform(x[..., :n, :], n, n // 2 + 1 if onesided else n, inverse=bool(inverse))
    return moved_axis(y / n if inverse else y, -2, index)


@operator("DFT", Trait.SPECTRAL, since=17)
def dft_by_attribute(
    x: Tensor, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """The same."""
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@operator("STFT", Trait.SPECTRAL, since=17)
def stft(
    signal: Tensor,
    step: Array,
    window: Tensor | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """The DFT of frame * window. A signal with two axes is real, as PyTorch exports it."""
    signal = signal[..., None] if signal.ndim == 2 else signal
    _require_parts(signal, *([1] if onesided else [1, 2]))
    n = (signal.shape[1] if window is None else window.size) if length is None else scalar(length)
    if signal.ndim != 3 or not 0 < n <= signal.shape[1] or scalar(step) < 1:
        raise RefnxError(f"{list(signal.shape)} has no frames of {n} at steps of {scalar(step)}")
    frames = signal.move(lambda data: sliding_window_view(data, n, 1).swapaxes(2, 3))
    frames = frames[:, :: scalar(step)]
    require_size(frames.shape)
    weighted = frames if window is None else frames * reshaped("window", window, n, 1)
    return dft(weighted, onesided=onesided)


def _cosine_sum(
    context: Context, size: Array, *weights: Fraction, output_datatype: int = 1, periodic: int = 1
) -> Value:
    length, dtype = scalar(size), dtype_of_code(output_datatype)
    period = length if periodic else length - 1
    if period < 1:
        raise RefnxError(f"a window of size {length} has no period")
    cosines, unit = _twiddle_factors(period)[:, 0], lcm(*(weight.denominator for weight in weights))
    total = sum(
        int(weight * unit) * cosines[np.arange(length) * k % period]
        for k, weight in enumerate(weights)
    )
    like = context.engine.from_integer(np.array(0), F64 if dtype.itemsize == 8 else F32)
    return converted(context.engine, from_ratios(like, total, unit * _ONE), dtype)  # type: ignore[arg-type]


_window = partial(operator, traits=Trait.SPECTRAL, since=17, attributes_of=_cosine_sum)


@_window("HannWindow")
def hann_window(context: Context, size: Array, **shared: Any) -> Value:
    """1/2 - cos(t) / 2, as a fixed weight."""
    return _cosine_sum(context, size, Fraction(1, 2), Fraction(-1, 2), **shared)


@_window("HammingWindow", since=29)
def hamming_window(
    context: Context,
    size: Array,
    *,
    alpha: Number = 0.5400000214576721,
    beta: Number = 0.46000000834465027,
    **shared: Any,
) -> Value:
    """alpha - beta cos(t), as a fixed weight."""
    return _cosine_sum(context, size, finite("alpha", alpha), -finite("beta", beta), **shared)


@_window("HammingWindow")
def hamming_window_of_ratios(context: Context, size: Array, **shared: Any) -> Value:
    """The same, with alpha 25/46 and beta 21/46."""
    return _cosine_sum(context, size, Fraction(25, 46), Fraction(-21, 46), **shared)


@_window("BlackmanWindow")
def blackman_window(context: Context, size: Array, **shared: Any) -> Value:
    """0.42 - 0.5 cos(t) + 0.08 cos(2t), as a fixed weight."""
    weights = (Fraction(hundredths, 100) for hundredths in (42, -50, 8))
    return _cosine_sum(context, size, *weights, **shared)
