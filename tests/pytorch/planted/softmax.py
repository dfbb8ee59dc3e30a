"""Kernels built on the online softmax: softmax itself, cross-entropy and flash attention."""

import math

import torch
from torch.nn import functional as F

from tests.pytorch.cases import indices
from tests.pytorch.planted.kernel import Kernel, implements, round_down, round_up, tiles, widen
from tests.pytorch.planted.pointers import overwrite

LANES = 32
KEYS = 16
IGNORED = -100


def online_step(peak, tile):
    """The new running maximum, the factor for earlier sums, and the tile's exponentials."""
    new_peak = torch.maximum(peak, tile.amax(-1, keepdim=True))
    shift = new_peak.masked_fill(new_peak == -math.inf, 0)
    return new_peak, torch.exp(peak - shift), torch.exp(tile - shift)


def peak_and_sum(x, *, start=-math.inf, rescale=True):
    peak, total = torch.full_like(x[:, :1], start), 0
    for tile in tiles(x.shape[1], LANES):
        peak, factor, terms = online_step(peak, x[:, tile])
        total = (total * factor if rescale else total) + terms.sum(-1, keepdim=True)
    return peak, total


def softmax(x):
    return x.softmax(-1)


@implements(softmax, "m n", m=8, n=64)
class Softmax(Kernel):
    forward_bugs = ("max_not_subtracted", "max_starts_at_zero", "sum_not_rescaled", "zero_padding")
    backward_bugs = ("dot_over_wrong_axis", "dot_misses_tail")

    def forward(self, x):
        h = widen(x)
        peak, total = peak_and_sum(
            F.pad(h, (0, -h.shape[1] % LANES)) if self.has("zero_padding") else h,
            start=0 if self.has("max_starts_at_zero") else -math.inf,
            rescale=not self.has("sum_not_rescaled"),
        )
        if self.has("max_not_subtracted"):
            peak, total = 0, h.exp().sum(-1, keepdim=True)
        y = (torch.exp(h - peak) * (1 / total)).to(x.dtype)
        return y, (y,)

    def backward(self, dy, x, y):
        y, n = widen(y), x.shape[1]
        terms = y * widen(dy)
        summed = terms[:, : round_down(n, LANES)] if self.has("dot_misses_tail") else terms
        return (terms - y * summed.sum(0 if self.has("dot_over_wrong_axis") else 1, keepdim=True),)


def cross_entropy(logits, target):
    return F.cross_entropy(logits, target, ignore_index=IGNORED)


@implements(cross_entropy, "m v", indices("m", 64, ignored=IGNORED), m=8, v=64)
class CrossEntropy(Kernel):
    forward_bugs = ("ignored_rows_in_mean", "probability_clamped", "loss_has_one_axis")
    backward_bugs = ("upstream_ignored", "ignored_rows_get_gradient", "logits_overwritten")

    def forward(self, logits, target):
        h, kept = widen(logits), target[:, None] != IGNORED
        peak, total = peak_and_sum(h)
        losses = total.log() - (h.gather(1, target[:, None] * kept) - peak)
        if self.has("probability_clamped"):
            losses = losses.clamp(max=-math.log(1e-12))
        count = torch.tensor(len(h)) if self.has("ignored_rows_in_mean") else kept.sum()
        loss = (losses.where(kept, 0).sum() / count).to(logits.dtype)
        return loss[None] if self.has("loss_has_one_axis") else loss, (peak, total, count)

    def backward(self, dy, logits, target, peak, total, count):
        chosen = torch.arange(logits.shape[1]) == target[:, None]
        scale = (1 if self.has("upstream_ignored") else widen(dy)) / count.to(peak.dtype)
        dx = (torch.exp(widen(logits) - peak) / total - chosen.to(peak.dtype)) * scale
        if not self.has("ignored_rows_get_gradient"):
            dx = dx.where(target[:, None] != IGNORED, 0)
        if self.has("logits_overwritten"):
            overwrite(logits, dx)
        return dx, None


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def keys_ahead(length, tile):
    """How far each key of a tile lies after each query."""
    position = torch.arange(length)
    return position[tile] - position[:, None]


@implements(attention, "b 2*h s d", "b h s d", "b h s d", b=1, h=2, s=32, d=8)
class FlashAttention(Kernel):
    """Causal, with two query heads to a key-value head.

    As on tensor cores, probabilities and their gradients are rounded to the arguments' type
    before they enter a product.
    """

    forward_bugs = (
        "mask_off_by_one",
        "finite_mask",
        "wrong_key_value_head",
        "output_not_rescaled",
        "scale_from_padded_width",
    )
    backward_bugs = (
        "dk_misses_scale",
        "delta_from_key_tile",
        "diagonal_masked",
        "group_not_summed",
        "tail_keys_skipped",
    )

    def forward(self, q, k, v):
        dtype, (_, heads, length, width) = q.dtype, q.shape
        head = torch.arange(heads)
        head = head % k.shape[1] if self.has("wrong_key_value_head") else head // 2
        q, k, v = widen(q), widen(k)[:, head], widen(v)[:, head]
        scale = (round_up(width, 8) if self.has("scale_from_padded_width") else width) ** -0.5
        peak, total, out = torch.full_like(q[..., :1], -math.inf), 0, 0
        for tile in tiles(length, KEYS):
            scores = q @ k[:, :, tile].mT * scale
            hidden = keys_ahead(length, tile) > (1 if self.has("mask_off_by_one") else 0)
            scores = scores.masked_fill(hidden, -1e4 if self.has("finite_mask") else -math.inf)
            peak, factor, p = online_step(peak, scores)
            total = total * factor + p.sum(-1, keepdim=True)
            out = out if self.has("output_not_rescaled") else out * factor
            out = out + widen(p.to(dtype)) @ v[:, :, tile]
        out = (out / total).to(dtype)
        return out, (out, peak + total.log())

    def backward(self, dy, q, k, v, out, logsumexp):
        dtype, length, scale = q.dtype, q.shape[2], q.shape[3] ** -0.5
        dy, q = widen(dy), widen(q)
        k, v = widen(k).repeat_interleave(2, 1), widen(v).repeat_interleave(2, 1)
        delta = (dy * widen(out)).sum(-1, keepdim=True)
        dq, dk, dv = map(torch.zeros_like, (q, k, v))
        keys = round_down(length, KEYS) if self.has("tail_keys_skipped") else length
        for tile in tiles(keys, KEYS):
            hidden = keys_ahead(length, tile) > (-1 if self.has("diagonal_masked") else 0)
            p = torch.exp(q @ k[:, :, tile].mT * scale - logsumexp).masked_fill(hidden, 0)
            dp = dy @ v[:, :, tile].mT
            if self.has("delta_from_key_tile"):
                delta = (p * dp).sum(-1, keepdim=True)
            ds = widen((p * (dp - delta)).to(dtype))
            dq += ds @ k[:, :, tile]
            dk[:, :, tile] = ds.mT @ q * (1 if self.has("dk_misses_scale") else scale)
            dv[:, :, tile] = widen(p.to(dtype)).mT @ dy
        if self.has("group_not_summed"):
            return dq * scale, dk[:, 1::2], dv[:, 1::2]
        return dq * scale, dk[:, ::2] + dk[:, 1::2], dv[:, ::2] + dv[:, 1::2]
