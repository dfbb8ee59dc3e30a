"""Norms that save their statistics, and sum the gradients of weights over groups of rows."""

import torch
from torch.nn import functional as F

from tests.pytorch.planted.kernel import Kernel, implements, round_down, round_up, tiles, widen
from tests.pytorch.planted.pointers import load, overwrite

ROWS = 4
LANES = 32
RMS_EPS = 1e-6
LAYER_EPS = 1e-5


def row_mean(x):
    return x.sum(-1, keepdim=True) / x.shape[-1]


def partial_sums(terms):
    """One row of column sums for each program, to be added up by a second launch."""
    return torch.stack([terms[rows].sum(0) for rows in tiles(len(terms), ROWS)])


def rms_norm(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + RMS_EPS) * w


@implements(rms_norm, "m n", "n", m=8, n=64)
class RmsNorm(Kernel):
    forward_bugs = (
        "eps_outside_root",
        "eps_hard_coded",
        "mean_over_padded_width",
        "squares_in_float16",
        "row_stride_assumed",
    )
    backward_bugs = (
        "projection_misses_weight",
        "dw_misses_tail_rows",
        "dw_kept_from_last_call",
        "upstream_overwritten",
    )

    def forward(self, x, w):
        m, n = x.shape
        if self.has("row_stride_assumed"):
            x = load(x, n * torch.arange(m)[:, None] + x.stride(1) * torch.arange(n))
        h = widen(x)
        squares = h.half().square().to(h.dtype) if self.has("squares_in_float16") else h * h
        width = round_up(n, LANES) if self.has("mean_over_padded_width") else n
        mean = squares.sum(-1, keepdim=True) / width
        eps = 1e-5 if self.has("eps_hard_coded") else RMS_EPS
        rstd = 1 / (mean.sqrt() + eps if self.has("eps_outside_root") else (mean + eps).sqrt())
        return (h * rstd * widen(w)).to(x.dtype), (rstd,)

    def backward(self, upstream, x, w, rstd):
        dy, normalized = widen(upstream), widen(x) * rstd
        weighted = dy * widen(w)
        projected = dy if self.has("projection_misses_weight") else weighted
        dx = rstd * (weighted - normalized * row_mean(projected * normalized))
        terms = dy * normalized
        if self.has("dw_misses_tail_rows"):
            terms[round_down(len(x), ROWS) :] = 0
        dw = partial_sums(terms).sum(0)
        if self.has("dw_kept_from_last_call"):
            dw = self.cache.setdefault(w.shape, torch.zeros_like(dw)).add_(dw).clone()
        if self.has("upstream_overwritten"):
            overwrite(upstream, dx)
        return dx, dw


def add_rms_norm(x, residual, w):
    total = x + residual
    return rms_norm(total, w), total


@implements(add_rms_norm, "m n", "m n", "n", m=8, n=64)
class AddRmsNorm(Kernel):
    forward_bugs = ("residual_overwritten", "statistics_before_add")
    backward_bugs = ("second_upstream_ignored",)

    def forward(self, x, residual, w):
        total = widen(x) + widen(residual)
        measured = widen(x) if self.has("statistics_before_add") else total
        rstd = torch.rsqrt(row_mean(measured * measured) + RMS_EPS)
        if self.has("residual_overwritten"):
            overwrite(residual, total)
        stored = total.to(x.dtype)
        return ((total * rstd * widen(w)).to(x.dtype), stored), (stored, rstd)

    def backward(self, dy, dtotal, x, residual, w, total, rstd):
        dx, dw = RmsNorm().backward(dy, total, w, rstd)
        if not self.has("second_upstream_ignored"):
            dx = dx + widen(dtotal)
        return dx, dx.clone(), dw


def layer_norm(x, w, b):
    return F.layer_norm(x, x.shape[-1:], w, b, LAYER_EPS)


@implements(layer_norm, "m n", "n", "n", m=8, n=64)
class LayerNorm(Kernel):
    forward_bugs = ("unbiased_variance", "one_pass_variance", "masked_lanes_in_variance")
    backward_bugs = ("dx_misses_mean", "late_partial_sums_dropped", "db_starts_uninitialized")

    def forward(self, x, w, b):
        h, n = widen(x), x.shape[-1]
        mean = row_mean(h)
        lanes = F.pad(h, (0, -n % LANES)) if self.has("masked_lanes_in_variance") else h
        count = n - 1 if self.has("unbiased_variance") else n
        variance = (lanes - mean).square().sum(-1, keepdim=True) / count
        if self.has("one_pass_variance"):
            variance = row_mean(h * h) - mean * mean
        rstd = torch.rsqrt(variance + LAYER_EPS)
        return ((h - mean) * rstd * widen(w) + widen(b)).to(x.dtype), (mean, rstd)

    def backward(self, dy, x, w, b, mean, rstd):
        dy, normalized = widen(dy), (widen(x) - mean) * rstd
        weighted = dy * widen(w)
        dx = weighted - normalized * row_mean(weighted * normalized)
        if not self.has("dx_misses_mean"):
            dx = dx - row_mean(weighted)
        dw = partial_sums(dy * normalized)
        if self.has("late_partial_sums_dropped"):
            # The second launch loads one block of partial sums, and has no loop.
            dw = dw[:8]
        allocate = torch.empty if self.has("db_starts_uninitialized") else torch.zeros
        db = allocate(b.shape, dtype=dy.dtype) + partial_sums(dy).sum(0)
        return dx * rstd, dw.sum(0), db
