"""Specs that are modules, from one layer with an epilogue to a whole transformer block."""

import torch
from torch import nn
from torch.nn import functional as F

from tests.pytorch.cases import indices
from tests.pytorch.specs.convolutions import PLANE
from tests.pytorch.specs.registry import fused


@fused("m 19", m=7)
class LinearGroupNormHardtanh(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(19, 21), nn.GroupNorm(3, 21), nn.Hardtanh(-2.0, 2.0))


@fused("n 3 h w", n=2, h=7, w=9, limits=PLANE)
class ConvBatchNormEval(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(inplace=True))
        self.eval()


@fused("m 13", m=11, limits={"m": range(2, 130)})
class LinearBatchNormTraining(nn.Sequential):
    """Each call also updates the running statistics."""

    def __init__(self):
        super().__init__(nn.Linear(13, 9, bias=False), nn.BatchNorm1d(9), nn.Sigmoid())


@fused(indices("b s", 11), b=3, s=7)
class EmbeddingRmsNorm(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Embedding(11, 19, padding_idx=0), nn.RMSNorm(19, eps=1e-6))


@fused("m 19", m=7)
class DeepMlp(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Linear(19, 33), nn.ReLU()),
            *(nn.Linear(33, 29), nn.GELU()),
            *(nn.Linear(29, 21), nn.Tanh()),
            nn.Linear(21, 7),
        )


@fused("b s 19", b=2, s=5)
class DeepGatedMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(19, eps=1e-5)
        self.gate = nn.Linear(19, 37, bias=False)
        self.up = nn.Linear(19, 37, bias=False)
        self.down = nn.Linear(37, 19, bias=False)

    def forward(self, x):
        h = self.norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


@fused("b s 21", b=2, s=7)
class DeepTransformerBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(21)
        self.qkv = nn.Linear(21, 63)
        self.out = nn.Linear(21, 21)
        self.mlp = nn.Sequential(nn.LayerNorm(21), nn.Linear(21, 43), nn.GELU(), nn.Linear(43, 21))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 3, 7)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


@fused("n 5 h w", n=2, h=5, w=7, limits=PLANE)
class DeepResidualConvBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(5, 7, 3, padding=1, bias=False), nn.BatchNorm2d(7), nn.ReLU()),
            *(nn.Conv2d(7, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5)),
        )
        self.eval()

    def forward(self, x):
        out = self.body(x)
        out += x
        return torch.relu(out)
