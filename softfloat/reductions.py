"""`sum` and `dot`, the two primitives whose rounding an arithmetic decides."""

from __future__ import annotations

from math import prod
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from . import exact, stepwise
from .errors import OperandError
from .formats import F32, Bits, Format, operand_bits, require_arithmetic
from .tensor_cores import TENSOR_CORES, TensorCore
from .views import broadcast_shape


class Arithmetic(Protocol):
    def dot(self, a: Bits, b: Bits, bias: Bits, format: Format) -> Bits: ...
    def matmul(self, a: Bits, b: Bits, bias: Bits, format: Format) -> Bits: ...


ARITHMETICS: dict[str, Arithmetic] = {"exact": exact, "stepwise": stepwise, **TENSOR_CORES}

# Work is cut into pieces of about this many elements, to bound the size of temporaries.
_PIECE = 1 << 19


def arithmetic_named(name: str | TensorCore) -> Arithmetic:
    if isinstance(name, TensorCore):
        return name
    if name not in ARITHMETICS:
        raise ValueError(f"unknown arithmetic {name!r}; choose from {', '.join(ARITHMETICS)}")
    return ARITHMETICS[name]


def sum(x: ArrayLike, *, axis: int = -1, format: Format = F32, arithmetic: str = "exact") -> Bits:
    """The sum along an axis.

    A NaN or infinities of both signs give NaN. No terms, or terms that are all -0, give +0.

    Args:
        x: Bit patterns.
        axis: The axis to add along, which the result lacks.
        format: The format of the terms and the result.
        arithmetic: How it rounds: `exact` (once), `stepwise` (at every step), or a name in
            `TENSOR_CORES`, which is `exact` here.

    Example:
        >>> import softfloat as sf
        >>> x = sf.to_bits(np.float32([2**24, 1, 1]))
        >>> sf.from_bits([sf.sum(x), sf.sum(x, arithmetic="stepwise")]).tolist()
        [16777218.0, 16777216.0]
    """
    rows = np.moveaxis(operand_bits(x, format), axis, -1)
    ones = np.full(rows.shape[-1], format.one)
    arithmetic = "exact" if arithmetic in TENSOR_CORES else arithmetic
    return dot(rows, ones, format=format, arithmetic=arithmetic)


def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    bias: ArrayLike = 0,
    format: Format = F32,
    arithmetic: str | TensorCore = "exact",
) -> Bits:
    """bias + the sum of a * b along the last axis.

    A NaN, zero times infinity, or infinities of both signs give NaN. An exact zero is +0.

    Args:
        a: Bit patterns.
        b: Bit patterns with a last axis of the same length. The other axes broadcast.
        bias: Bit patterns that broadcast with the result.
        format: The format of all three and of the result.
        arithmetic: How it rounds: `exact` (once), `stepwise` (at every step), or a name in
            `TENSOR_CORES`. It may also be one of those tensor cores with options.

    Example:
        >>> import softfloat as sf
        >>> a, b = sf.to_bits(np.float32([[1e30, 1, -1e30], [1e30, 3, 1e30]]))
        >>> sf.from_bits(sf.dot(a, b)).item()
        3.0
    """
    rule = arithmetic_named(arithmetic)
    x, y, z = (operand_bits(operand, format) for operand in (a, b, bias))
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[-1]:
        raise OperandError(f"dot needs last axes of one length, got {x.shape} and {y.shape}")
    shape, terms = broadcast_shape(x.shape[:-1], y.shape[:-1], z.shape), x.shape[-1]
    x, y = (np.broadcast_to(v, (*shape, terms)).reshape(prod(shape), terms) for v in (x, y))
    z = np.broadcast_to(z, shape).reshape(-1)
    result = np.empty_like(z)
    step = max(_PIECE // max(terms, 1), 1)
    for start in range(0, len(z), step):
        rows = slice(start, start + step)
        result[rows] = rule.dot(x[rows], y[rows], z[rows], format)
    return result.reshape(shape)


def matmul(a: Bits, b: Bits, bias: Bits, format: Format, arithmetic: str | TensorCore) -> Bits:
    """Every `dot` of a row of a [rows, terms] and a column of b [terms, columns]."""
    require_arithmetic(format)
    rule = arithmetic_named(arithmetic)
    result = np.empty(bias.shape, np.int64)
    step = max(_PIECE // max(a.shape[1], 1024), 1)
    for left in range(0, b.shape[1], step):
        columns = slice(left, left + step)
        panel = np.ascontiguousarray(b[:, columns].T)
        for top in range(0, len(a), step):
            rows = slice(top, top + step)
            result[rows, columns] = rule.matmul(a[rows], panel, bias[rows, columns], format)
    return result
