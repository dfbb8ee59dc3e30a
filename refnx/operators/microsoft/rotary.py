"""Rotary embeddings that look their angles up by position."""

from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ...errors import RefnxError, one_of
from ..attention import rotary_embedding
from ..checks import checked_indices, require_shape
from .common import contrib_operator


def _rotated(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Array,
    streams: Array | int,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """positions is [streams, batch, tokens], and each pair of values follows one of the streams."""
    one_of("is_packed_batching", is_packed_batching, 0)
    one_of("scale", scale, 1.0)
    require_shape("sin_cache", sin, *cos.shape)
    pairs = np.arange(min(rotary_embedding_dim // 2 or cos.shape[1], cos.shape[1]))
    rows = checked_indices(positions, cos.shape[0], negative=False)
    rows = np.moveaxis(rows[np.broadcast_to(streams, pairs.shape)], 0, -1)
    return rotary_embedding(
        x,
        cos[rows, pairs],
        sin[rows, pairs],
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // max(2 * cos.shape[1], 1),
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _batch_and_tokens(x: Tensor, cos: Tensor) -> tuple[int, int]:
    require_shape("cos_cache", cos, "positions", "pairs")
    if x.ndim not in (3, 4):
        raise RefnxError(f"the input must have 3 or 4 axes, not {x.ndim}")
    return x.shape[0], x.shape[-2]


@contrib_operator("RotaryEmbedding", attributes_of=_rotated, lookups={1: 2})
def rotary_by_position(
    x: Tensor, position_ids: Array, cos: Tensor, sin: Tensor, **shared: Any
) -> Tensor:
    """As ONNX's. A single position is that of the first token. Packed batches are refused."""
    shape = _batch_and_tokens(x, cos)
    if position_ids.size == 1 and position_ids.ndim < 2:
        first = checked_indices(position_ids, cos.shape[0], negative=False)
        position_ids = np.broadcast_to(first + np.arange(shape[1]), shape)
    require_shape("position_ids", position_ids, *shape)
    return _rotated(x, cos, sin, position_ids[None], 0, **shared)


@contrib_operator("MRotaryEmbedding", attributes_of=_rotated, lookups={1: 2})
def multimodal_rotary(
    x: Tensor,
    position_ids: Array,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: list[int],
    mrope_layout: int = 0,
    **shared: Any,
) -> Tensor:
    """As RotaryEmbedding, where each pair takes its position from time, height or width."""
    one_of("mrope_layout", mrope_layout, 0, 1)
    require_shape("position_ids", position_ids, 3, *_batch_and_tokens(x, cos))
    count = min(shared.get("rotary_embedding_dim", 0) // 2 or cos.shape[1], cos.shape[1])
    if len(mrope_section) != 3 or min(mrope_section) < 0 or sum(mrope_section) != count:
        raise RefnxError(f"mrope_section must be three sizes that add up to {count}")
    turns, streams = np.divmod(np.arange(count), 3)
    interleaved = streams * (turns < np.array(mrope_section)[streams])
    streams = interleaved if mrope_layout else np.repeat(np.arange(3), mrope_section)
    return _rotated(x, cos, sin, position_ids, streams, **shared)
