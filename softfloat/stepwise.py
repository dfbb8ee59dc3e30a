"""The `stepwise` arithmetic: from +0, round each product and each sum in turn, the bias last."""

from __future__ import annotations

from functools import reduce

import numpy as np

from .basic import add, add_kernel, mul
from .formats import Bits, Format

# Below this many sums at a time, Python integers outrun NumPy's cost per call.
_FEW = 16


def dot(a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
    """For each row, the sum of a * b, then bias. a and b are [rows, terms], bias is [rows]."""
    terms = np.column_stack([mul(a, b, format=format), bias])
    if len(terms) < _FEW:
        sums = [reduce(lambda s, t: add_kernel(s, t, format), row, 0) for row in terms.tolist()]
        return np.array(sums, np.int64)
    return reduce(lambda s, t: add_kernel(s, t, format), terms.T, np.zeros_like(bias))


def matmul(a: Bits, b: Bits, bias: Bits, format: Format) -> Bits:
    """a @ b.T, then bias, for a [rows, terms], b [columns, terms] and bias [rows, columns]."""
    if bias.size < _FEW:
        rows, columns = np.indices(bias.shape).reshape(2, bias.size)
        return dot(a[rows], b[columns], bias.reshape(-1), format).reshape(bias.shape)
    total = np.zeros(bias.shape, np.int64)
    for left, right in zip(a.T, b.T, strict=True):
        total = add(total, mul(left[:, None], right, format=format), format=format)
    return add(total, bias, format=format)
