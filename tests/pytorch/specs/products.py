"""Products with epilogues, gated activations, look-ups, and in-place and view operations."""

import torch
from torch.nn import functional as F

from tests.pytorch.cases import indices, normal
from tests.pytorch.specs.registry import fused


@fused("m k", "k n", m=7, k=33, n=13)
def matmul(a, b):
    return a @ b


@fused("m k", normal("n k", 0.2), "n", m=7, k=33, n=13)
def linear_gelu(x, w, b):
    return F.gelu(F.linear(x, w, b))


@fused("m n", "m k", "k n", m=7, k=19, n=11)
def addmm_leaky_relu(c, a, b):
    return F.leaky_relu(torch.addmm(c, a, b, beta=0.5, alpha=2.0), 0.1)


@fused("b k m", "b k n", b=3, m=5, k=17, n=9)
def transposed_bmm_tanh(a, b):
    return torch.tanh(torch.bmm(a.transpose(1, 2), b) * 0.125)


@fused("m k", normal("n k", 0.2), "n", m=7, k=21, n=13)
def linear_clamp_logsumexp_mish(x, w, b):
    y = (F.linear(x, w, b) * 2.0).clamp(-10.0, 10.0)
    return F.mish(torch.logsumexp(y, dim=1, keepdim=True))


@fused("m k", "n k", "r k", "n r", m=7, k=19, n=11, r=3)
def lora_linear(x, w, a, b):
    return x @ w.T + 0.25 * (x @ a.T @ b.T)


@fused("b i j l", "l k", b=2, i=3, j=5, l=17, k=7)
def einsum_triu(x, w):
    return torch.einsum("bijl,lk->bijk", x, w).triu()


@fused("m k", indices("n k", 16), normal("n", 0.1), m=5, k=33, n=9)
def dequantize_matmul(x, codes, scale):
    return x @ ((codes - 8).to(x.dtype) * scale[:, None]).T


@fused("m n", "m n", m=7, n=37)
def swiglu(gate, up):
    return F.silu(gate) * up


@fused("m 2*d", m=7, d=19)
def packed_geglu(x):
    gate, up = x.chunk(2, dim=-1)
    return F.gelu(gate, approximate="tanh") * up


@fused("m n", "n", m=7, n=37)
def bias_gelu_written_out(x, b):
    x = x + b
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3.0))))


@fused("m n", m=7, n=37)
def activation_chain(x):
    return F.softplus(x) * F.hardsigmoid(x) + F.elu(x) - F.relu(x).square()


@fused("m 4*d", "m d", m=5, d=13)
def lstm_cell(gates, cell):
    i, f, g, o = gates.chunk(4, dim=1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


@fused(indices("b s", 11), "v d", "s d", b=3, s=7, v=11, d=13)
def embedding_with_positions(tokens, table, positions):
    return F.embedding(tokens, table) * table.shape[1] ** 0.5 + positions


@fused("n d", indices("n", 5), "m d", "n", m=5, n=13, d=9)
def weighted_index_add(x, rows, base, weight):
    return base.index_add(0, rows, x * weight[:, None])


@fused("m k", normal("e k", 0.2), m=7, k=17, e=9, limits={"e": range(2, 65)})
def top_k_routing(x, router):
    weights, _ = F.linear(x, router).softmax(-1, dtype=torch.float32).topk(2, dim=-1)
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


@fused("m n", "m n", "n", m=7, n=19)
def in_place_epilogue(x, residual, scale):
    y = x * scale
    y += residual
    y.mul_(0.5).relu_()
    return y


@fused("m 2*d", "m d", m=5, d=9)
def assignment_to_views(x, update):
    y = x.clone()
    y[:, ::2] += update
    y.t()[1::2].mul_(-2.0)
    y[0] = 1.0
    return y


@fused("n 2*c h w", n=2, c=3, h=5, w=7)
def shuffle_roll_pad(x):
    n, c, h, w = x.shape
    y = x.reshape(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)
    return F.pad(torch.roll(y, 1, 3) - y.flip(2), (1, 2)).permute(0, 2, 3, 1)
