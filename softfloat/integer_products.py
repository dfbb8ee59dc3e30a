"""Matrix products of 8-bit integers. Nothing is rounded, so every engine gives one result."""

from __future__ import annotations

from math import prod

import numpy as np

from .protocol import Array, Engine
from .views import broadcast_shape


def integer_matmul(engine: Engine, a: Array, a_zeros: Array, b: Array, b_zeros: Array) -> Array:
    """(a - a_zeros) @ (b - b_zeros) in int32, which wraps. The leading axes broadcast.

    a [..., M, K] is int8 or uint8, as is a_zeros [..., M, 1]. So are b [..., K, N] and b_zeros
    [..., 1, N]. An engine may have a faster `batched_product`, as a method named `integer_matmul`.
    """
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    # A b that all items share is packed once.
    items, height = (1, prod(batch) * rows) if b.ndim == 2 else (prod(batch), rows)
    outer = () if b.ndim == 2 else batch
    product: Array = getattr(engine, "integer_matmul", batched_product)(
        np.broadcast_to(a, (*batch, rows, depth)).reshape(items, height, depth),
        np.broadcast_to(a_zeros, (*batch, rows, 1)).reshape(items, height),
        np.broadcast_to(b, (*outer, depth, columns)).reshape(items, depth, columns),
        np.broadcast_to(b_zeros, (*outer, 1, columns)).reshape(items, columns),
    )
    return product.reshape(*batch, rows, columns)


def batched_product(a: Array, a_zeros: Array, b: Array, b_zeros: Array) -> Array:
    """The definition, for a [items, M, K] and b [items, K, N], with a zero for each M and N."""
    left = np.subtract(a, a_zeros[:, :, None], dtype=np.int32)
    right = np.subtract(b, b_zeros[:, None], dtype=np.int32)
    return np.asarray(np.einsum("imk,ikn->imn", left, right))
