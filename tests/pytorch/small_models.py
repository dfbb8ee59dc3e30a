"""A transformer block that is small enough to audit many times."""

import inspect

import torch
import torch.nn.functional as F
from torch import nn


class RmsNorm(nn.Module):
    widen = True

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(width) / 8)

    def forward(self, x):
        h = x.float() if self.widen else x
        variance = h.pow(2).mean(-1, keepdim=True)
        return (h * torch.rsqrt(variance + 1e-6)).to(x.dtype) * self.weight


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = RmsNorm(32), nn.Linear(32, 96)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32))

    def forward(self, x):
        h = self.norm(x)
        q, k, v = self.qkv(h).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        h = h + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(h)


def seeded(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)
