"""Scaled dot-product attention, and rotary embeddings."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from softfloat import products
from softfloat.protocol import Array, Number, Tensor
from softfloat.recipes import widened
from softfloat.views import broadcast, broadcast_shape

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from ..graph.values import Value, move, numbers
from .checks import checked_indices, integer_array, require_shape, reshaped
from .elements import choose, joined, stacked, taken
from .indexing import padded_to
from .registry import Context, operator
from .traits import Trait

# Scores are made this many at a time, so that long sequences need little memory.
_BLOCK = 1 << 22


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """From [batch, tokens, heads * width] to [batch, heads, tokens, width]."""
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise RefnxError(f"cannot split {list(x.shape)} into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)


def _require_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    require_shape("Q", q, "batch", "heads", "queries", "width")
    require_shape("K", k, "batch", "heads", "keys", q.shape[3])
    require_shape("V", v, *k.shape[:3], "width")
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise RefnxError(f"{q.shape[1]} query heads cannot share {k.shape[1]} key heads")


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: Number | None = None,
    bias: Tensor | None = None,
    allowed: Array | None = None,
    softcap: Number = 0,
    stage: int | None = None,
    sink: Tensor | None = None,
    key_heads: Callable[[int, int], Array] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The Attention recipe on [batch, heads, tokens, width], in f32 or wider.

    k and v may have fewer heads. `bias` and `allowed` broadcast to [batch, heads, queries, keys].
    The second result is the scores at `stage`: 0 scaled, 1 capped, 2 masked or 3 after softmax.
    `sink` has a further score for each head, which takes a weight and adds no value.
    """
    _require_heads(q, k, v)
    if q.shape[1] != k.shape[1] or key_heads:
        groups = np.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
        groups = key_heads(q.shape[1], k.shape[1]) if key_heads else groups
        k, v = taken(k, groups, 1), taken(v, groups, 1)
    shape = (*q.shape[:3], k.shape[2])
    require_size(shape if stage is not None else shape[2:])
    bias = None if bias is None else bias.broadcast_to(shape)
    allowed = None if allowed is None else broadcast(allowed, shape)
    sinks = sink and sink.reshape(sink.size, 1, 1).broadcast_to((*shape[:3], 1))
    k, v = (x.broadcast_to((q.shape[0], *x.shape[1:])) for x in (k, v))

    def block(*part: slice) -> tuple[Tensor, Tensor | None]:
        s = products.matmul(q[part], k[part].transpose(0, 1, 3, 2))
        s = s / q.constant(q.shape[3]).apply("sqrt") if scale is None else s * scale
        kept = s if stage == 0 else None
        s = (s / softcap).apply("tanh") * softcap if softcap else s
        kept = s if stage == 1 else kept
        s = s if bias is None else s + bias[part]
        s = s if allowed is None else choose(allowed[part], s, -math.inf)
        kept = s if stage == 2 else kept
        s = s if sinks is None else joined([s, sinks[part]], 3)
        top = s.max()
        empty = top.compare("equal", -math.inf)
        s = (s - choose(empty, 0, top)).apply("exp")
        s = s[..., : shape[3]] / choose(empty, 1, s.sum())
        return products.matmul(s, v[part]), s if stage == 3 else kept

    if stage is not None or math.prod(shape) <= _BLOCK:
        return block(slice(None))
    step = max(_BLOCK // math.prod(shape[2:]), 1)
    heads = [slice(start, start + step) for start in range(0, shape[1], step)]
    samples = [joined([block(slice(n, n + 1), h)[0] for h in heads], 1) for n in range(shape[0])]
    return joined(samples, 0), None


@operator("Attention", Trait.PRODUCT | Trait.SCALES, since=24, widen=False)
def attention(
    context: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Value | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> tuple[Tensor | None, ...]:
    """s = dot(q, k) * scale, or dot(q, k) / sqrt(width) with no scale. With a cap,
    s = tanh(s / cap) * cap. A float mask is added, and s is -inf at keys that are not allowed.
    y = dot(Softmax(s), v), where a row that is all -inf has weights of +0. `softmax_precision` is
    ignored. A mask's last axis never broadcasts: keys beyond it are not allowed."""
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    packed = q.ndim == 3
    if packed:
        q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    _require_heads(q, k, v)
    if (past_key is None) != (past_value is None) or not (past_key is None or lengths is None):
        raise RefnxError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    offset: Array | int = 0
    if past_key is not None and past_value is not None:
        k, v, offset = joined([past_key, k], 2), joined([past_value, v], 2), past_key.shape[2]
    require_size((q.shape[2], k.shape[2]))
    keys, conditions = np.arange(k.shape[2]), []
    if lengths is not None:
        lengths = reshaped("nonpad_kv_seqlen", numbers(lengths), q.shape[0], 1, 1, 1)
        offset = lengths - q.shape[2]
        conditions.append(keys < lengths)
    queries = np.arange(q.shape[2])[:, None] + offset
    if is_causal or right_window_size >= 0:
        conditions.append(keys - (0 if is_causal else right_window_size) <= queries)
    if left_window_size >= 0:
        conditions.append(queries - keys <= left_window_size)
    wide, bias = widened(q), None
    if mask is not None:
        if mask.ndim and mask.shape[-1] < keys.size:
            conditions.append(keys < mask.shape[-1])
            mask = padded_to(mask, mask.ndim - 1, keys.size)
        if isinstance(mask, Tensor):
            bias = mask.to(wide.format)
        elif mask.dtype.kind == "b":
            conditions.append(mask)
        else:
            bias = context.engine.from_integer(integer_array(mask), wide.format)
    broadcast_shape(*(condition.shape for condition in conditions))
    y, scores = attend(
        wide,
        widened(k),
        v.to(wide.format),
        scale=scale,
        bias=bias,
        allowed=reduce(np.logical_and, conditions) if conditions else None,
        softcap=softcap,
        stage=qk_matmul_output_mode if context.wants(3) else None,
        key_heads=context.key_heads,
    )
    y = (merge_heads(y) if packed else y).to(q.format)
    return (y, k, v) if scores is None else (y, k, v, scores.to(q.format))


@operator("Attention", Trait.PRODUCT | Trait.SCALES, since=23, widen=False, attributes_of=attention)
def attention_with_whole_mask(
    context: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Value | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **shared: Any,
) -> tuple[Tensor | None, ...]:
    """The same, but a mask broadcasts along every axis."""
    if mask is not None and mask.shape[-1:] == (1,):
        keys = sum(x.shape[-2] for x in (past_key, k) if x is not None and x.ndim > 1)
        mask = move(partial(np.broadcast_to, shape=(*mask.shape[:-1], keys)), mask)
    return attention(context, q, k, v, mask, past_key, past_value, **shared)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Each pair (a, b) becomes (a * cos - b * sin, a * sin + b * cos)."""
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    require_shape("cos", cos, "positions", ...)
    require_shape("sin", sin, *cos.shape)
    if positions is not None:
        cos, sin = (taken(t, checked_indices(positions, t.shape[0]), 0) for t in (cos, sin))
    if cos.ndim != 3 or not 2 * cos.shape[2] == width <= heads.shape[3]:
        raise RefnxError(f"cos and sin of shape {list(cos.shape)} cannot rotate {width} values")
    cos, sin = (t[:, None].broadcast_to((*heads.shape[:3], width // 2)) for t in (cos, sin))
    if interleaved:
        a, b = heads[..., 0:width:2], heads[..., 1:width:2]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
    rotated = stacked([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    y = joined([rotated.reshape(*heads.shape[:3], width), heads[..., width:]], -1)
    return y if x.ndim == 4 else merge_heads(y)
