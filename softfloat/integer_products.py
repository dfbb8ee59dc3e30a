"""Matrix products of 8-bit integers. Nothing is rounded, so every engine gives one result."""

from __future__ import annotations

from math import prod

import numpy as np

from .protocol import Array, Engine
from .views import broadcast_shape


def integer_matmul(engine: Engine, a: Array, b: Array, zeros: Array) -> Array:
    """a @ (b - zeros) in int32, which wraps. The leading axes broadcast.

    a [..., M, K] is int16 within ±255. b [..., K, N] is int8 or uint8, as is zeros [..., 1, N].
    An engine may have a faster `batched_product`, as a method named `integer_matmul`.
    """
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    # A b that all items share is packed once.
    items, height = (1, prod(batch) * rows) if b.ndim == 2 else (prod(batch), rows)
    outer = () if b.ndim == 2 else batch
    product: Array = getattr(engine, "integer_matmul", batched_product)(
        np.broadcast_to(a, (*batch, rows, depth)).reshape(items, height, depth),
        np.broadcast_to(b, (*outer, depth, columns)).reshape(items, depth, columns),
        np.broadcast_to(zeros, (*outer, 1, columns)).reshape(items, columns),
    )
    return product.reshape(*batch, rows, columns)


def batched_product(a: Array, b: Array, zeros: Array) -> Array:
    """The definition, for a [items, M, K], b [items, K, N] and zeros [items, N]."""
    centred = np.subtract(b, zeros[:, None], dtype=np.int32)
    return np.asarray(np.einsum("imk,ikn->imn", a.astype(np.int32), centred))
