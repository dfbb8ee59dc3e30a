"""The small steps that many recipes share: selecting, joining, laying out and sorting elements."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from math import prod
from typing import Any, TypeVar

import numpy as np

from softfloat.formats import F64
from softfloat.protocol import Array, Number, Tensor

from ..errors import RefnxError, listed
from ..graph.limits import ELEMENTS, MAX_RANK
from ..graph.values import Value, constant_like, move, numbers

# Tensors stay tensors and arrays stay arrays.
Same = TypeVar("Same", bound=Value)
Shaped = TypeVar("Shaped", Tensor, Array)

_FRACTION_BITS = 60


def choose(condition: Array, yes: Tensor | Number, no: Tensor | Number) -> Tensor:
    """At least one of `yes` and `no` is a tensor."""
    like = next(x for x in (yes, no) if isinstance(x, Tensor))
    a, b = (x if isinstance(x, Tensor) else like.constant(x) for x in (yes, no))
    return a.move(lambda a, b: np.where(condition, a, b), b)


def clipped(x: Tensor, low: Number, high: Number) -> Tensor:
    return x.apply("maximum", low).apply("minimum", high)


def multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """fma, or a mul and an add in binary64, which has none."""
    return a * b + c if a.format == F64 else a.apply("fma", b, c)


def weighted_sum(terms: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Of one or more pairs (value, weight): a mul, and then fmas in order."""
    total = None
    for value, weight in terms:
        total = value * weight if total is None else multiply_add(value, weight, total)
    assert total is not None
    return total


def filled(like: Same, number: int, shape: Sequence[int]) -> Same:
    """One number throughout, in the type of `like`. It takes no memory."""
    return move(lambda data: np.broadcast_to(data, shape), constant_like(like, number))  # type: ignore[return-value]


def joined(parts: Sequence[Same], axis: int, join: Callable[..., Array] = np.concatenate) -> Same:
    def function(*data: Array) -> Array:
        # NumPy compares the shapes far faster than a loop here would.
        try:
            return join(data, axis)
        except ValueError:
            shapes = listed(list(part.shape) for part in parts)
            raise RefnxError(f"cannot join shapes {shapes} along axis {axis}") from None

    if len(parts) == 1 and join is np.concatenate:
        return parts[0]
    ELEMENTS.require(sum(part.size for part in parts))
    return move(function, *parts)  # type: ignore[return-value]


def stacked(parts: Sequence[Same], axis: int) -> Same:
    return joined(parts, axis, np.stack)


def taken(x: Same, indices: Array, axis: int) -> Same:
    # np.take crashes the process on a result with too many axes.
    if x.ndim + indices.ndim > MAX_RANK + 1:
        raise RefnxError(f"the result would have over {MAX_RANK} axes")
    ELEMENTS.require(prod(x.shape[:axis]) * indices.size * prod(x.shape[axis:][1:]))
    return move(lambda data: _take(data, indices, axis), x)  # type: ignore[return-value]


def _take(data: Array, indices: Array, axis: int) -> Any:
    # np.take is the quicker, but first copies all of an array that is not contiguous.
    if data.flags.c_contiguous or indices.size >= data.shape[axis]:
        return data.take(indices, axis)
    before: list[Any] = [slice(None)] * (axis % data.ndim)
    return data[(*before, indices)]


def with_shape(x: Same, shape: Sequence[int]) -> Same:
    return move(lambda data: data.reshape(shape), x)  # type: ignore[return-value]


def moved_axis(x: Same, source: int, target: int) -> Same:
    return move(lambda data: np.moveaxis(data, source, target), x)  # type: ignore[return-value]


def as_rows(x: Same, axes: Sequence[int]) -> Same:
    """[*the other axes, the elements of `axes` in row-major order]."""
    if len(axes) == 1 and axes[0] == x.ndim - 1:
        return x
    kept: list[int] = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in axes))
    return x.transpose(*kept, *sorted(axes)).reshape(*shape) if x.ndim else x.reshape(1)  # type: ignore[return-value]


def flattened(x: Same, axis: int) -> Same:
    """[the axes before `axis`, the rest]."""
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))  # type: ignore[return-value]


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return vector.reshape(vector.size, *[1] * (rank - axis - 1))


def sort_keys(x: Value, *, descending: bool = False, nan_first: bool = False) -> Array:
    """Integers that sort as the values do. -0 equals +0, and NaN is the largest value."""
    if not isinstance(x, Tensor):
        return ~x if descending else x
    format = x.format
    signed = x.engine.to_bits(x).view(f"i{format.storage.itemsize}")
    magnitude = signed & format.magnitude_mask
    sign = signed >> (format.width - 1)
    keys = sign - (magnitude ^ sign) if descending else (magnitude ^ sign) - sign
    if magnitude.max(initial=0) <= format.infinity:
        return np.asarray(keys)
    nan = -format.nan if descending or nan_first else format.nan
    return np.where(magnitude > format.infinity, nan, keys)


def exact_values(x: Value) -> list[Fraction]:
    """A small tensor of parameters as rational numbers."""
    if not isinstance(x, Tensor):
        return [Fraction(int(value)) for value in numbers(x).ravel()]
    format, values = x.format, []
    for bits in x.engine.to_bits(x).ravel().tolist():
        if bits & format.magnitude_mask >= format.infinity:
            raise RefnxError("a parameter is infinite or NaN")
        exponent, fraction = divmod(bits & format.magnitude_mask, 1 << format.fraction_bits)
        significand = fraction + (bool(exponent) << format.fraction_bits)
        size = significand * Fraction(2) ** (format.lowest_exponent + max(exponent - 1, 0))
        values.append(-size if bits > format.magnitude_mask else size)
    return values


def from_ratios(like: Tensor, numerators: Array, denominators: Array | int) -> Tensor:
    """Ratios of Python integers, below 8 in size, rounded to 60 binary places and then to the
    format of `like`."""
    if not np.all(denominators):
        raise RefnxError("with these attributes the weights sum to zero")
    doubled = (numerators.astype(object) << _FRACTION_BITS + 1) // denominators
    try:
        fixed = np.asarray(doubled + 1 >> 1).astype(np.int64)
    except OverflowError:
        raise RefnxError("with these attributes a weight is 8 or more in size") from None
    return like.engine.from_integer(fixed, like.format) * Fraction(1, 1 << _FRACTION_BITS)
