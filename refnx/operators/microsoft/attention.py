"""Attention as ONNX Runtime fuses it. Caches that share a buffer with their past are refused."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from softfloat import products
from softfloat.protocol import Array, Tensor
from softfloat.views import broadcast_shape

from ...errors import RefnxError
from ...graph.limits import require_size
from ..attention import attend, merge_heads, split_heads
from ..checks import require_shape
from ..elements import choose, joined, stacked
from ..traits import Trait
from .common import contrib_operator


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: tuple[Tensor, Tensor] | None,
    mask: Array | None,
    bias: Tensor | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    queries = q.shape[2]
    if unidirectional and queries not in (1, k.shape[2]):
        # ONNX Runtime's providers align such a mask at different corners.
        raise RefnxError("unidirectional attention needs as many new keys as queries")
    if past is not None:
        k, v = joined([past[0], k], 2), joined([past[1], v], 2)
    keys, allowed = k.shape[2], None
    if mask is not None:
        unmasked = _allowed_keys(mask, q.shape[0], queries, keys)
        penalties = choose(unmasked, 0, q.constant(mask_filter_value))
        broadcast_shape(penalties.shape, bias.shape if bias else ())
        bias = penalties if bias is None else bias + penalties
    if unidirectional:
        require_size((queries, keys))
        allowed = np.arange(keys) <= np.arange(keys - queries, keys)[:, None]
    y, _ = attend(q, k, v, scale=scale or None, bias=bias, allowed=allowed)
    return merge_heads(y), k, v


@contrib_operator("MultiHeadAttention", Trait.PRODUCT | Trait.SCALES, attributes_of=_attend)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Array | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    **shared: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """`bias` is added to q, and to k and v unless they come already split into heads. Then ONNX's
    Attention recipe, whose float mask is attention_bias + m, with m `mask_filter_value` at masked
    keys and +0 elsewhere. With `unidirectional`, later keys are not allowed."""
    biased = 3
    if k is None and v is None and q.shape[2:4] == (num_heads, 3) and q.ndim == 5:
        q, k, v = (q[:, :, :, part].transpose(0, 2, 1, 3) for part in range(3))
    elif k is not None and v is None and k.shape[2:4] == (num_heads, 2) and k.ndim == 5:
        q, k, v = split_heads(q, num_heads), *(k[:, :, :, i].transpose(0, 2, 1, 3) for i in (0, 1))
    elif k is not None and v is not None and k.ndim == v.ndim == 4:
        q, biased = split_heads(q, num_heads), 1
    elif k is not None and v is not None:
        q, k, v = (split_heads(x, num_heads) for x in (q, k, v))
    else:
        raise RefnxError(f"a key or value is missing, and is not packed in {num_heads} heads")
    if bias is not None:
        parts = _split(bias.reshape(1, 1, bias.size), [x.shape[1] * x.shape[3] for x in (q, k, v)])
        q, k, v = (
            x + split_heads(part, num_heads) if index < biased else x
            for index, (x, part) in enumerate(zip((q, k, v), parts, strict=True))
        )
    if (past_key is None) != (past_value is None):
        raise RefnxError("past_key and past_value go together")
    past = None if past_key is None or past_value is None else (past_key, past_value)
    return _attend(q, k, v, past, mask, attention_bias, **shared)


@contrib_operator("Attention", Trait.PRODUCT | Trait.SCALES, attributes_of=_attend)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Array | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    """q, k and v are the parts of dot(x, weights), with the bias. Then as MultiHeadAttention.
    `do_rotary` and `past_present_share_buffer` are refused."""
    if do_rotary or past_present_share_buffer:
        raise RefnxError("do_rotary and past_present_share_buffer are not supported")
    require_shape("the input", x, "batch", "tokens", "width")
    require_shape("weights", weights, x.shape[2], "columns")
    require_shape("bias", bias, weights.shape[1])
    require_shape("past", past, 2, "batch", "heads", "tokens", "width")
    rows = products.matmul(x.reshape(x.shape[0] * x.shape[1], x.shape[2]), weights, bias)
    sizes = qkv_hidden_sizes or [rows.shape[1] // 3] * 3
    parts = _split(rows.reshape(*x.shape[:2], rows.shape[1]), sizes)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    cache = None if past is None else (past[0], past[1])
    y, k, v = _attend(q, k, v, cache, mask, attention_bias, **shared)
    return (y, stacked([k, v], 0)) if k.shape == v.shape else (y,)


def _split(x: Tensor, sizes: list[int]) -> list[Tensor]:
    if len(sizes) != 3 or min(sizes) < 0 or sum(sizes) != x.shape[-1]:
        raise RefnxError(f"{x.shape[-1]} values cannot be split into q, k and v of {sizes}")
    return [x[..., start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def _allowed_keys(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Any of the forms of mask, as booleans that broadcast to [batch, heads, queries, keys]."""
    if mask.shape in ((batch,), (2 * batch,), (3 * batch + 2,)):
        # Ends, then either starts or running totals that add nothing to the ends.
        ends, starts = mask[:batch], mask[batch:] if mask.size == 2 * batch else 0 * mask[:batch]
        positions = np.arange(keys)
        return ((starts[:, None] <= positions) & (positions < ends[:, None]))[:, None, None]
    if mask.shape == (batch, keys):
        return mask[:, None, None] > 0
    if mask.shape in ((batch, 1), (1, 1)):
        # A placeholder, which masks nothing.
        return np.array(True)
    if mask.shape == (batch, queries, keys):
        return mask[:, None] > 0
    if mask.ndim == 4 and mask.shape[:2] == (batch, 1) and mask.shape[2] == mask.shape[3] >= keys:
        return mask[:, :, keys - queries : keys, :keys] > 0
    raise RefnxError(f"a mask {list(mask.shape)} does not fit {batch} × {queries} × {keys} scores")
