"""A tiled matrix product, and a linear layer with a GELU epilogue."""

import math

import torch
from torch.nn import functional as F

from tests.pytorch.cases import normal
from tests.pytorch.planted.kernel import (
    Kernel,
    implements,
    round_down,
    round_up,
    through_bfloat16,
    tiles,
    widen,
)
from tests.pytorch.planted.pointers import load, load_as_contiguous, offsets_of

TILE = 16


def tiled_product(a, b, after_tile=lambda total: total):
    total = a.new_zeros(a.shape[0], b.shape[1])
    for tile in tiles(a.shape[1], TILE):
        total = after_tile(total + a[:, tile] @ b[tile])
    return total


def matmul(a, b):
    return a @ b


@implements(matmul, "m k", "k n", m=16, k=64, n=16)
class Matmul(Kernel):
    forward_bugs = (
        "tail_tile_dropped",
        "tail_masked_in_one_operand",
        "tail_rows_unwritten",
        "narrow_accumulator",
        "strides_ignored",
        "packed_weights_cached",
    )
    backward_bugs = ("upstream_assumed_contiguous", "db_misses_tail_rows", "b_not_transposed")

    def forward(self, a, b):
        m, k = a.shape
        left = widen(a)
        right = widen(load_as_contiguous(b) if self.has("strides_ignored") else b)
        if self.has("packed_weights_cached"):
            right = self.cache.setdefault(b.shape, right.clone())
        if self.has("tail_tile_dropped"):
            left, right = left[:, : round_down(k, TILE)], right[: round_down(k, TILE)]
        if self.has("tail_masked_in_one_operand"):
            # What lies past a row of `a` meets zeros, so only an infinity or a NaN there shows.
            padded = round_up(k, TILE)
            left = widen(load(a, offsets_of(a)[:, :1] + a.stride(1) * torch.arange(padded)))
            right = F.pad(right, (0, 0, 0, padded - k))
        if self.has("narrow_accumulator"):
            total = tiled_product(left, right, through_bfloat16)
        else:
            total = tiled_product(left, right)
        out = torch.empty(total.shape, dtype=a.dtype)
        rows = round_down(m, TILE) if self.has("tail_rows_unwritten") else m
        out[:rows] = total[:rows]
        return out, ()

    def backward(self, dy, a, b):
        if self.has("upstream_assumed_contiguous"):
            dy = load_as_contiguous(dy)
        dy, a, b = map(widen, (dy, a, b))
        transposed = b.reshape(b.T.shape) if self.has("b_not_transposed") else b.T
        rows = round_down(len(a), TILE) if self.has("db_misses_tail_rows") else len(a)
        return tiled_product(dy, transposed), tiled_product(a[:rows].T, dy[:rows])


def normal_cdf(z, *, approximate):
    if approximate:
        return 0.5 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))
    return 0.5 * (1 + torch.erf(z * math.sqrt(0.5)))


def linear_gelu(x, w, b):
    return F.gelu(F.linear(x, w, b))


@implements(linear_gelu, "m k", normal("n k", 0.2), "n", m=16, k=32, n=16)
class LinearGelu(Kernel):
    forward_bugs = ("tanh_for_erf", "bias_added_per_split", "bias_along_rows", "truncating_store")
    backward_bugs = ("slope_misses_density", "slope_without_bias", "db_skips_activation")

    def forward(self, x, w, b):
        left, right, bias = widen(x), widen(w).T, widen(b)
        if self.has("bias_along_rows"):
            bias = bias[torch.arange(len(x)) % len(b), None]
        splits = [tiled_product(left[:, s], right[s]) for s in tiles(len(right), 4 * TILE)]
        z = sum(splits) + bias * (len(splits) if self.has("bias_added_per_split") else 1)
        y = z * normal_cdf(z, approximate=self.has("tanh_for_erf"))
        if self.has("truncating_store"):
            # The conversion to bfloat16 by a shift, which is applied whatever the type.
            y = (y.float().view(torch.int32) & -0x10000).view(torch.float32)
        return y.to(x.dtype), (z,)

    def backward(self, dy, x, w, b, z):
        dy, x, w, b = map(widen, (dy, x, w, b))
        if self.has("slope_without_bias"):
            z = z - b
        slope = normal_cdf(z, approximate=False)
        if not self.has("slope_misses_density"):
            slope = slope + z * torch.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
        dz = dy * slope
        db = (dy if self.has("db_skips_activation") else dz).sum(0)
        return tiled_product(dz, w), tiled_product(dz.T, x), db
