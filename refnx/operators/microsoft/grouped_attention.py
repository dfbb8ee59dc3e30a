"""A decoder's attention, with its rotary embedding and its cache of keys and values."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from softfloat.protocol import Array, Number, Tensor
from softfloat.recipes import root_mean_square, widened

from ...errors import RefnxError, one_of
from ...graph.ir import Node
from ...graph.limits import require_size
from ...graph.values import Value
from ..attention import attend, merge_heads, rotary_embedding, split_heads
from ..checks import checked_indices, integer_array, require_shape, reshaped, scalar
from ..elements import filled, joined
from ..registry import Context
from ..traits import Trait
from .common import contrib_operator

_SEQLENS, _TOTAL, _QUERY_SEQLENS = 5, 6, 16


@dataclass(frozen=True)
class _Lengths:
    """In tokens, for each sample of the batch."""

    before: Array
    after: Array
    # What the cache holds before and after, which is less where it is a window.
    held_before: Array
    held_after: Array


def _lengths(
    tokens: int, seqlens: Array, valid: Array | None, capacity: int, window: int
) -> _Lengths:
    after = integer_array(seqlens).ravel().astype(np.int64) + 1
    new = np.minimum(tokens, after) if valid is None else integer_array(valid).ravel()
    if new.shape != after.shape or ((new < 0) | (new > np.minimum(tokens, after))).any():
        raise RefnxError("seqlens_k and query_seqlens must count the tokens of each sample")
    ends = np.array([after - new.astype(np.int64), after])
    if not window:
        return _Lengths(*ends, *ends)
    if not 0 < window <= capacity:
        raise RefnxError(f"a cache of {capacity} tokens cannot hold a window of {window}")
    # A full window drops this many tokens at once.
    dropped = capacity - window + 1
    return _Lengths(*ends, *ends + np.minimum((capacity - ends) // dropped, 0) * dropped)


def _cached_window(attributes: dict[str, Any]) -> int:
    sliding = attributes.get("sliding_window_cache")
    return (attributes.get("local_window_size") or -1) if sliding else 0


def _unspecified(node: Node, inputs: Sequence[Any]) -> dict[int, Array]:
    """The results for padding, and the rows of the cache after its last token."""
    q, past, total = inputs[0], inputs[3], scalar(inputs[_TOTAL])
    capacity, window = 0 if past is None else past.shape[2], _cached_window(node.attributes)
    valid = inputs[_QUERY_SEQLENS] if len(inputs) > _QUERY_SEQLENS else None
    lengths = _lengths(q.shape[1], inputs[_SEQLENS], valid, capacity, window)
    padding = np.arange(q.shape[1]) >= (lengths.after - lengths.before)[:, None]
    spare = np.arange(capacity if window else max(capacity, total)) >= lengths.held_after[:, None]
    return {0: padding[:, :, None], **dict.fromkeys((1, 2), spare[:, None, :, None])}


def _traits(node: Node) -> Trait:
    normalises = Trait.REDUCTION if any(node.inputs[14:16]) else Trait.NONE
    return Trait.PRODUCT | Trait.SCALES | normalises


@contrib_operator("GroupQueryAttention", _traits, widen=False, unspecified=_unspecified)
def group_query_attention(
    context: Context,
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Array | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: Number = Fraction(1, 10**6),
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, Tensor, Tensor]:
    """q and k pass through SimplifiedLayerNormalization and RotaryEmbedding, if asked for, and are
    rounded to their type after each. Then ONNX's Attention recipe, where a window counts a query's
    own token. A sink, or 0 with `smooth_softmax`, is one more score that has no value. The results
    for padding and the cache's spare rows are +0. A quantised cache and `qk_output` are refused."""
    if k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}:
        raise RefnxError("a quantised cache is not supported")
    one_of("qk_output", qk_output, 0)
    q, k, v = _heads(q, k, v, num_heads, kv_num_heads)
    (batch, _, tokens, width), total = q.shape, scalar(total_sequence_length)
    past = _past(past_key, past_value, k)
    capacity, window = past[0].shape[2], _cached_window(context.node.attributes)
    lengths = _lengths(
        tokens, reshaped("seqlens_k", seqlens_k, batch), query_seqlens, capacity, window
    )
    if (lengths.after > total).any() or (lengths.held_before > capacity).any():
        raise RefnxError(
            f"seqlens_k counts {lengths.after.max()} tokens, but total_sequence_length is {total}, "
            f"and there are {tokens} new ones and {capacity} in the past"
        )
    capacity = capacity if window else max(capacity, total)
    require_size((batch, kv_num_heads, capacity, width))
    q = _normalised(q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
    k = _normalised(k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        positions = np.minimum(lengths.before[:, None] + np.arange(tokens), total - 1)
        if position_ids is not None:
            require_shape("position_ids", position_ids, batch, tokens)
            prompt = tokens == total and query_seqlens is None and position_ids.size
            positions = integer_array(position_ids).flat[0] + positions if prompt else position_ids
        q, k = (_rotated(x, cos, sin, positions, rotary_interleaved) for x in (q, k))
    require_shape("head_sink", head_sink, num_heads)
    sink = head_sink or (q.constant(0) if smooth_softmax else None)
    require_shape("attention_bias", attention_bias, "batch", "heads", tokens, total)
    bias = attention_bias and attention_bias.broadcast_to((batch, num_heads, tokens, total))
    wide, results = widened(q), []
    for n in range(batch):
        start, end, held = lengths.before[n], lengths.after[n], lengths.held_before[n]
        keys, values = (
            joined([old[n : n + 1, :, :held], new[n : n + 1, :, : end - start]], 2)
            for old, new in zip(past, (k, v), strict=True)
        )
        require_size((end - start, keys.shape[2]))
        age = np.arange(start, end)[:, None] - np.arange(start - held, end)
        reach = local_window_size if local_window_size > 0 else end
        y, _ = attend(
            wide[n : n + 1, :, : end - start],
            widened(keys),
            widened(values),
            scale=scale or None,
            bias=bias and bias[n, :, : end - start, start - held : end].to(wide.format),
            allowed=(age >= 0) & (age < reach) if causal else None,
            softcap=softcap,
            sink=sink and sink.to(wide.format),
            key_heads=context.key_heads,
        )
        kept = slice(keys.shape[2] - lengths.held_after[n], None)
        cache = (_padded(x[:, :, kept], capacity) for x in (keys, values))
        results.append([_padded(y.to(q.format), tokens), *cache])
    y, keys, values = (joined(parts, 0) for parts in zip(*results, strict=True))
    return merge_heads(y), keys, values


def _heads(q: Tensor, k: Tensor | None, v: Tensor | None, heads: int, shared: int) -> list[Tensor]:
    if min(heads, shared) < 1 or not q.size:
        raise RefnxError("it needs at least one head and one token")
    if k is None and v is None:
        packed = split_heads(q, heads + 2 * shared)
        return [packed[:, :heads], packed[:, heads:-shared], packed[:, -shared:]]
    if k is None or v is None:
        raise RefnxError("key and value go together")
    q, k, v = split_heads(q, heads), split_heads(k, shared), split_heads(v, shared)
    for name, x in (("key", k), ("value", v)):
        require_shape(f"{name}, split into heads,", x, q.shape[0], shared, *q.shape[2:])
        if x.format != q.format:
            raise RefnxError(f"types differ: {q.format.name} and {x.format.name}")
    return [q, k, v]


def _past(key: Value | None, value: Value | None, like: Tensor) -> tuple[Tensor, Tensor]:
    if key is None and value is None:
        return like[:, :, :0], like[:, :, :0]
    if not (isinstance(key, Tensor) and isinstance(value, Tensor)):
        raise RefnxError("past_key and past_value go together, and must be floats")
    require_shape("past_key", key, *like.shape[:2], "tokens", like.shape[3])
    require_shape("past_value", value, *key.shape)
    return key, value


def _normalised(x: Tensor, weight: Tensor | None, epsilon: Number) -> Tensor:
    if weight is None:
        return x
    require_shape("a norm's weight", weight, x.shape[3])
    wide = widened(x)
    return (wide / root_mean_square(wide, epsilon) * widened(weight)).to(x.format)


def _rotated(
    x: Tensor, cos: Tensor | None, sin: Tensor | None, positions: Array, interleaved: int
) -> Tensor:
    if cos is None or sin is None:
        raise RefnxError("do_rotary needs cos_cache and sin_cache")
    require_shape("cos_cache", cos, "positions", "pairs")
    require_shape("sin_cache", sin, *cos.shape)
    rows = checked_indices(positions, cos.shape[0], negative=False)
    tables, width = (widened(cos[rows]), widened(sin[rows])), 2 * cos.shape[1]
    y = rotary_embedding(widened(x), *tables, interleaved=interleaved, rotary_embedding_dim=width)
    return y.to(x.format)


def _padded(x: Tensor, tokens: int) -> Tensor:
    shape = (*x.shape[:2], tokens - x.shape[2], x.shape[3])
    return joined([x, filled(x, 0, shape)], 2) if shape[2] else x
