"""Kernels that slide along a sequence: a causal convolution, a pooling and a scan."""

import math

import torch
from torch.nn import functional as F

from tests.pytorch.planted.kernel import Kernel, implements, through_bfloat16, tiles, widen
from tests.pytorch.planted.pointers import load, offsets_of

TAPS = 4
CHUNK = 32


def causal_conv1d(x, w):
    return F.conv1d(F.pad(x, (TAPS - 1, 0)), w[:, None], groups=len(w))


@implements(causal_conv1d, "n c l", "c 4", n=2, c=4, l=32)
class CausalConv1d(Kernel):
    forward_bugs = ("load_before_start", "halo_lost_between_chunks")
    backward_bugs = ("taps_not_reversed", "dw_overwritten_per_batch")

    def forward(self, x, w):
        return (widen(self.windows(x)) * widen(w)[:, None]).sum(-1).to(x.dtype), ()

    def backward(self, dy, x, w):
        dy, w = widen(dy), widen(w)
        later = F.pad(dy, (0, TAPS - 1)).unfold(-1, TAPS, 1)
        dx = (later * (w if self.has("taps_not_reversed") else w.flip(1))[:, None]).sum(-1)
        dw = (widen(self.windows(x)) * dy[..., None]).sum(2)
        return dx, dw[-1] if self.has("dw_overwritten_per_batch") else dw.sum(0)

    def windows(self, x):
        back = torch.arange(1 - TAPS, 1)
        position = torch.arange(x.shape[-1])[:, None]
        if self.has("load_before_start"):
            # The mask is applied by a product, which an infinity or a NaN survives.
            return load(x, offsets_of(x)[..., None] + back * x.stride(-1)) * (position + back >= 0)
        windows = F.pad(x, (TAPS - 1, 0)).unfold(-1, TAPS, 1)
        if self.has("halo_lost_between_chunks"):
            return windows.where(position % CHUNK + back >= 0, 0)
        return windows


def max_pool1d(x):
    return F.max_pool1d(x, 3, stride=2, padding=1)


@implements(max_pool1d, "n c l", n=2, c=4, l=32)
class MaxPool1d(Kernel):
    forward_bugs = ("zero_padding", "length_rounded_down")
    backward_bugs = ("overlaps_overwritten", "every_tie_gets_gradient")

    def forward(self, x):
        padding = 0 if self.has("zero_padding") else -math.inf
        windows = F.pad(x, (1, 1), value=padding).unfold(-1, 3, 2)
        if self.has("length_rounded_down"):
            windows = windows[:, :, : x.shape[-1] // 2]
        y, winner = windows.max(-1)
        return y, (y, winner)

    def backward(self, dy, x, y, winner):
        dy = widen(dy)
        padded, dx = F.pad(x, (1, 1), value=-math.inf), F.pad(widen(torch.zeros_like(x)), (1, 1))
        for tap in range(3):
            places = (..., slice(tap, tap + 2 * y.shape[-1] - 1, 2))
            won = padded[places] == y if self.has("every_tie_gets_gradient") else winner == tap
            earlier = 0 if self.has("overlaps_overwritten") else dx[places]
            dx[places] = torch.where(won, earlier + dy, dx[places])
        return (dx[..., 1:-1],)


def cumsum(x):
    return x.cumsum(-1)


@implements(cumsum, "m n", m=8, n=64)
class Cumsum(Kernel):
    forward_bugs = ("carry_from_last_chunk_only", "narrow_carry")
    backward_bugs = ("exclusive_scan",)

    def forward(self, x):
        return self.scan(widen(x)).to(x.dtype), ()

    def backward(self, dy, x):
        dx = self.scan(widen(dy).flip(1)).flip(1)
        return (F.pad(dx[:, 1:], (0, 1)) if self.has("exclusive_scan") else dx,)

    def scan(self, x):
        """Hillis and Steele's doubling within a chunk, and a carry between chunks."""
        out, carry = torch.empty(x.shape, dtype=x.dtype), 0
        for chunk in tiles(x.shape[1], CHUNK):
            sums, step = x[:, chunk], 1
            while step < sums.shape[1]:
                sums, step = sums + F.pad(sums[:, :-step], (step, 0)), 2 * step
            out[:, chunk] = carry + sums
            carry = sums[:, -1:] + (0 if self.has("carry_from_last_chunk_only") else carry)
            if self.has("narrow_carry"):
                carry = through_bfloat16(carry)
        return out
