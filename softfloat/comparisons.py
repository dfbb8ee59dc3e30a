"""Comparisons, minimum and maximum."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .formats import F32, Bits, Format, operand_bits, require_arithmetic
from .integers import with_sign
from .rounding import is_nan, sign_of
from .views import broadcast_shape


def equal(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> NDArray[np.bool_]:
    """a == b, as booleans. NaN equals nothing, and -0 equals +0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1, -0.0, np.nan], [2, 0, np.nan]]))
        >>> print(sf.equal(a, b))
        [False  True False]
    """
    return _compare(np.equal, a, b, format)


def less(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> NDArray[np.bool_]:
    """a < b, as booleans. False with a NaN, and for -0 against +0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1, -0.0, np.nan], [2, 0, np.nan]]))
        >>> print(sf.less(a, b))
        [ True False False]
    """
    return _compare(np.less, a, b, format)


def less_equal(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> NDArray[np.bool_]:
    """a <= b, as booleans. False with a NaN, and true for any two zeros.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1, -0.0, np.nan], [2, 0, np.nan]]))
        >>> print(sf.less_equal(a, b))
        [ True  True False]
    """
    return _compare(np.less_equal, a, b, format)


def minimum(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """The smaller value. A NaN gives NaN, and -0 is below +0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[0, 1], [-0.0, np.nan]]))
        >>> print(sf.from_bits(sf.minimum(a, b)))
        [-0. nan]
    """
    return _pick(np.less, a, b, format)


def maximum(a: ArrayLike, b: ArrayLike, *, format: Format = F32) -> Bits:
    """The larger value. A NaN gives NaN, and -0 is below +0.

    Args:
        a: Bit patterns.
        b: Bit patterns that broadcast with `a`.
        format: Their format, and that of the result.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[0, 1], [-0.0, np.nan]]))
        >>> print(sf.from_bits(sf.maximum(a, b)))
        [ 0. nan]
    """
    return _pick(np.greater, a, b, format)


def row_maximum(rows: Bits, format: Format) -> Bits:
    """The maximum along the last axis, which is -inf for an empty row."""
    require_arithmetic(format)
    lowest = ~format.infinity
    top = _total_order(rows, format).max(axis=-1, initial=lowest)
    result = np.where(top < 0, ~top | format.sign_bit, top)
    return np.where(is_nan(rows, format).any(axis=-1), format.nan, result)


def ordinal(bits: Bits, format: Format) -> Bits:
    """How many representable values a number lies above zero; negative below it."""
    return np.asarray(with_sign(bits & format.magnitude_mask, sign_of(bits, format)))


def _total_order(bits: Bits, format: Format) -> Bits:
    return np.asarray(bits & format.magnitude_mask ^ -sign_of(bits, format))


def _operands(a: ArrayLike, b: ArrayLike, format: Format) -> tuple[Bits, Bits]:
    x, y = operand_bits(a, format), operand_bits(b, format)
    # Only to raise OperandError where NumPy would raise its own.
    broadcast_shape(x.shape, y.shape)
    return x, y


def _compare(
    relation: Callable[..., Any], a: ArrayLike, b: ArrayLike, format: Format
) -> NDArray[np.bool_]:
    x, y = _operands(a, b, format)
    unordered = is_nan(x, format) | is_nan(y, format)
    return np.asarray(relation(ordinal(x, format), ordinal(y, format)) & ~unordered)


def _pick(prefer: Callable[..., Any], a: ArrayLike, b: ArrayLike, format: Format) -> Bits:
    x, y = _operands(a, b, format)
    picked = np.where(prefer(_total_order(x, format), _total_order(y, format)), x, y)
    return np.where(is_nan(x, format) | is_nan(y, format), format.nan, picked)
