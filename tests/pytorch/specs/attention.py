"""Attention, whole and written out, and rotary position embeddings."""

import math

import torch
from torch.nn import functional as F

from tests.pytorch.cases import constant
from tests.pytorch.specs.registry import fused

CROSS = ("b h s d", "b h t d", "b h t d")
SELF = ("b h s d",) * 3
SIZES = {"b": 2, "h": 3, "s": 7, "t": 11, "d": 9}


@fused(*CROSS, "s t", **SIZES)
def sdpa_with_bias(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k, v, attn_mask=bias)


@fused(*SELF, **SIZES)
def causal_sdpa(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@fused("b 2*h s d", "b h t d", "b h t d", **SIZES)
def grouped_sdpa(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, scale=0.25, enable_gqa=True)


@fused("b 2*h s d", "b h s d", "b h s d", **SIZES)
def grouped_causal_attention(q, k, v):
    k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ v


@fused(*SELF, **SIZES)
def windowed_softcap_attention(q, k, v):
    scores = torch.einsum("bhsd,bhtd->bhst", q, k) * q.shape[-1] ** -0.5
    position = torch.arange(q.shape[2], device=q.device)
    distance = position[:, None] - position
    scores = torch.where((distance >= 0) & (distance < 4), 30 * torch.tanh(scores / 30), -math.inf)
    return F.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


@fused(*CROSS, **SIZES)
def linear_attention(q, k, v):
    q, k = F.elu(q) + 1, F.elu(k) + 1
    return q @ (k.mT @ v) / (q @ k.sum(2)[..., None] + 1e-3)


@fused("b h s 2*d", constant("s 2*d"), constant("s 2*d"), b=2, h=3, s=7, d=5)
def rope_halves(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


@fused("b s 2*d", b=3, s=11, d=7)
def rope_interleaved(x):
    length, width = x.shape[-2:]
    frequency = 10000.0 ** (-torch.arange(0, width, 2, device=x.device).float() / width)
    angle = torch.outer(torch.arange(length, device=x.device).float(), frequency)
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)
