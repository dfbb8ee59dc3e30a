"""Normalisations, with the additions and lookups before them. Saved statistics are f32."""

from fractions import Fraction
from typing import Any

import numpy as np

from softfloat import recipes
from softfloat.formats import F32
from softfloat.protocol import Array, Number, Tensor
from softfloat.recipes import DEFAULT_EPS, per_channel, widened
from softfloat.views import broadcast

from ...errors import RefnxError, one_of
from ..checks import checked_indices, require_shape
from ..elements import taken
from ..normalisation import trailing_rms
from ..registry import operator
from ..traits import Trait
from .common import channels_at_end, channels_first, contrib_operator, vector_for, with_bias

_BERT_EPS = Fraction(1, 10**12)


@contrib_operator("GroupNorm", Trait.NORMALISATION)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: Number = DEFAULT_EPS,
) -> Tensor:
    """The normalisation recipe over each group, then silu if `activation` is 1. In either layout,
    terms are in the order channel, row, column."""
    one_of("activation", activation, 0, 1)
    y = recipes.group_norm(channels_first(x) if channels_last else x, groups, gamma, beta, epsilon)
    y = y.apply("silu") if activation else y
    return channels_at_end(y) if channels_last else y


@contrib_operator("SkipGroupNorm", Trait.NORMALISATION, attributes_of=group_norm)
def skip_group_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, skip: Tensor, bias: Tensor | None = None, **shared: Any
) -> tuple[Tensor, Tensor]:
    """GroupNorm of s = (x + skip) + bias. A skip of two axes is [batch, channel]."""
    channels_last = shared.get("channels_last", 1)
    if skip.ndim == 2:
        space = [None] * (x.ndim - 2)
        skip = skip[:, *space, :] if channels_last else skip[:, :, *space]
    s = x + skip.broadcast_to(x.shape)
    s = with_bias(s, bias) if channels_last or bias is None else s + per_channel(bias, s, "bias")
    return group_norm(s, gamma, beta, **shared), s


@contrib_operator("SkipLayerNormalization", Trait.NORMALISATION, widen=False)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: Number = _BERT_EPS,
) -> tuple[Tensor, ...]:
    """The normalisation recipe over the last axis of s = (x + skip) + bias. The statistics are its
    first mean and 1 / sqrt(v + eps)."""
    s = _sum(x, skip, bias)
    y, mean, deviation = _layer_norm(s, gamma, beta, epsilon)
    return y.to(x.format), mean.to(F32), _inverse(deviation), s.to(x.format)


@contrib_operator("SkipSimplifiedLayerNormalization", Trait.NORMALISATION, widen=False)
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: Number = _BERT_EPS,
) -> tuple[Tensor, ...]:
    """SimplifiedLayerNormalization over the last axis of s = (x + skip) + bias. The mean is +0."""
    s = _sum(x, skip, bias)
    scale = vector_for(s, widened(gamma), "gamma")
    root = recipes.root_mean_square(s, epsilon)
    y = s / root * scale
    mean = root.constant(0).to(F32).broadcast_to(root.shape)
    return y.to(x.format), mean, _inverse(root), s.to(x.format)


# ONNX Runtime writes this one in the standard domain.
@operator("SimplifiedLayerNormalization", Trait.NORMALISATION, widen=False)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: Number = DEFAULT_EPS, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """r = sqrt(dot(x, x) / n + eps) over the axes from `axis` on; x / r * scale, in the type of
    scale. The statistic is 1 / r."""
    root = trailing_rms(wide := widened(x), axis, epsilon)
    y = wide / root * scale.to(wide.format).broadcast_to(x.shape)
    return y.to(scale.format), _inverse(root)


@contrib_operator("EmbedLayerNormalization", Trait.NORMALISATION, lookups={0: 2, 1: 4, 8: 3})
def embed_layer_normalization(
    ids: Array,
    segment_ids: Array | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: Number = _BERT_EPS,
    mask_index_type: int = 1,
) -> tuple[Tensor, Array, Tensor]:
    """The normalisation recipe over the last axis of s = (word + position) + segment. The mask
    index counts the ones in each row of the mask, and is 0 with no mask."""
    require_shape("input_ids", ids, "batch", "tokens")
    require_shape("mask", mask, *ids.shape)
    require_shape("word_embedding", words, "rows", "width")
    if (segment_ids is None) != (segments is None):
        raise RefnxError("segment_ids and segment_embedding go together")

    def rows(table: Tensor, indices: Array) -> Tensor:
        require_shape("an embedding", table, "rows", words.shape[1])
        indices = checked_indices(indices, table.shape[0], negative=False)
        return taken(table, broadcast(indices, ids.shape), 0)

    order = np.arange(ids.shape[1]) if position_ids is None else position_ids
    s = rows(words, ids) + rows(positions, order)
    if segments is not None and segment_ids is not None:
        s = s + rows(segments, segment_ids)
    lengths = np.zeros(len(ids), int) if mask is None else (mask == 1).sum(1)
    return _layer_norm(s, gamma, beta, epsilon)[0], lengths.astype(np.int32), s


def _sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return with_bias(widened(x) + widened(skip).broadcast_to(x.shape), bias and widened(bias))


def _layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: Number
) -> tuple[Tensor, Tensor, Tensor]:
    scale = vector_for(x, widened(gamma), "gamma")
    mean, centred, deviation = recipes.moments(x, epsilon)
    return with_bias(centred / deviation * scale, beta and widened(beta), "beta"), mean, deviation


def _inverse(x: Tensor) -> Tensor:
    return (x.constant(1) / x).to(F32)
