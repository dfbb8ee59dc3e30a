"""The error of sums in the 13 fraction bits of Ada's and Hopper's fp8 tensor cores."""

import numpy as np

from softfloat.protocol import Array

from .bounded import Bounded

_UNIT, _BLOCK = 2.0**-13, 32
# Ada's blocks are half as long. Each cuts the sum so far, and then its result, which may be larger.
_CUTS = 6
# A subnormal factor is aligned as if it were normal, and so as up to this many times its size.
_SUBNORMAL = 8


def with_fp8_sums(result: Bounded, a: Array, b: Array, promotion: int) -> Bounded:
    """For a [..., M, K] times b [..., K, N], whose terms are taken in order.

    A block cuts each term toward zero, by less than a unit of the largest among them and the sum so
    far. The losses of positive and negative terms offset each other.
    """
    a, b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
    total = worst = bias = variance = np.zeros(np.shape(result.value))
    for first in range(0, a.shape[-1], _BLOCK):
        left, right = a[..., first : first + _BLOCK], b[..., first : first + _BLOCK, :]
        before = total if not promotion or first % promotion else 0
        total = before + left @ right
        # No term exceeds this norm of them all.
        largest = np.sqrt(np.sqrt(np.square(left**2) @ np.square(right**2)))
        step = _UNIT * np.maximum(np.maximum(np.abs(before), np.abs(total)), largest)
        signs = np.sign(left), np.sign(right)
        terms, surplus = signs[0] ** 2 @ signs[1] ** 2, np.abs(signs[0] @ signs[1])
        worst = worst + step * (_SUBNORMAL * terms + _CUTS)
        bias = bias + step * (surplus + _CUTS)
        variance = variance + step**2 * terms / 3
    noise = np.hypot(result.noise, np.sqrt(variance))
    return result._replace(worst=result.worst + worst, bias=result.bias + bias, noise=noise)
