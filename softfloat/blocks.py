"""Running an elementwise kernel over checked, broadcast operands, a cache-sized block at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import OperandError
from .formats import F32, Bits, Format, operand_bits
from .views import broadcast_shape

BLOCK = 8192


def in_blocks(kernel: Callable[..., Any], *operands: NDArray[Any]) -> Bits:
    """kernel(*operands), where the kernel sees only one-dimensional blocks of equal length."""
    shape = broadcast_shape(*(operand.shape for operand in operands))
    flat = [np.broadcast_to(operand, shape).reshape(-1) for operand in operands]
    result = np.empty(flat[0].size, np.int64)
    for start in range(0, result.size, BLOCK):
        result[start : start + BLOCK] = kernel(*(row[start : start + BLOCK] for row in flat))
    return result.reshape(shape)


def require_narrow(primitive: str, format: Format) -> None:
    """Refuse binary64, for the few primitives that cannot do it."""
    if format.precision > F32.precision or format.exponent_bits > F32.exponent_bits:
        raise OperandError(f"{primitive} on {format.name} is not supported")


def elementwise(kernel: Callable[..., Any], format: Format, *operands: ArrayLike) -> Bits:
    """kernel(*operands, format) on arguments that come from a caller."""
    checked = (operand_bits(operand, format) for operand in operands)
    return in_blocks(lambda *blocks: kernel(*blocks, format), *checked)
