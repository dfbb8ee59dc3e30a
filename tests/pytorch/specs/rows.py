"""Norms, reductions, scans and losses along rows."""

import torch
from torch.nn import functional as F

from tests.pytorch.cases import constant, flags, indices
from tests.pytorch.specs.registry import fused


@fused("m n", "n", m=7, n=37)
def rms_norm(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w


@fused("b s n", "b s n", "n", b=2, s=5, n=37)
def residual_rms_norm_upcast(x, residual, w):
    residual = x + residual
    h = residual.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    return w * h.to(x.dtype), residual


@fused("m n", "n", "n", m=7, n=37)
def layer_norm(x, w, b):
    return F.layer_norm(x, x.shape[-1:], w, b)


@fused("b s n", "b n", "b n", b=2, s=5, n=37)
def modulated_layer_norm(x, scale, shift):
    centered = x - x.mean(-1, keepdim=True)
    normalized = centered / torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
    return normalized * (1 + scale[:, None]) + shift[:, None]


@fused("m n", "m n", m=7, n=37)
def cosine_similarity(a, b):
    return (F.normalize(a, dim=-1, eps=1e-4) * F.normalize(b, dim=-1, eps=1e-4)).sum(-1)


@fused("m n", flags("m n"), m=7, n=37)
def masked_softmax(x, keep):
    return (x * 0.125).masked_fill(~keep, float("-inf")).softmax(-1)


@fused("m n", m=19, n=7, limits={"m": range(2, 130)})
def column_statistics(x):
    return x.mean(0), x.std(0), x.amax(0) - x.min(0).values


@fused("b s d", flags("b s"), b=3, s=11, d=13)
def masked_mean_pool(x, keep):
    keep = keep[..., None].to(x.dtype)
    return (x * keep).sum(1) / keep.sum(1).clamp(min=1.0)


@fused("m n", m=5, n=37)
def reverse_cumsum(x):
    return x.flip(1).cumsum(1).flip(1)


@fused("b s d", "b s d", b=2, s=7, d=9, limits={"s": range(1, 13)})
def gated_recurrence(x, gate):
    decay = gate.sigmoid()
    state, states = torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        state = decay[:, t] * state + x[:, t]
        states.append(state)
    return torch.stack(states, 1)


@fused("m v", indices("m", 37, ignored=-100), m=7, v=37)
def smoothed_cross_entropy(logits, target):
    return F.cross_entropy(logits, target, label_smoothing=0.1)


@fused("m k", "v k", indices("m", 19), m=7, k=13, v=19)
def linear_cross_entropy_z_loss(x, w, target):
    logits = (x @ w.T).float()
    return F.cross_entropy(logits, target) + 1e-2 * logits.logsumexp(-1).square().mean()


@fused("m v", constant("m v"), m=7, v=19)
def distillation_kl(student, teacher):
    student, teacher = F.log_softmax(student / 2, -1), F.log_softmax(teacher / 2, -1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


@fused("2 s v", indices("2 s", 19), s=5, v=19)
def preference_loss(logits, tokens):
    chosen, rejected = logits.log_softmax(-1).gather(-1, tokens[..., None]).sum((1, 2))
    return -F.logsigmoid(0.1 * (chosen - rejected))


@fused("m n", "m n", m=7, n=19)
def regression_losses(prediction, target):
    return F.mse_loss(prediction, target), F.smooth_l1_loss(prediction, target)


@fused("m n", flags("m n"), m=7, n=19)
def binary_cross_entropy(logits, labels):
    return F.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
