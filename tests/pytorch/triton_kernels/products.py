"""A tiled matrix product with bias and GELU, and causal flash attention.

`tl.dot` gets narrow values as float32, since the interpreter cannot multiply bfloat16. Their
products are exact either way, as on tensor cores.
"""

import torch
import triton
import triton.language as tl

from tests.pytorch.triton_kernels.interpreter import jit
from tests.pytorch.triton_kernels.tiles import load, rounded, store, strided

TILE = tl.constexpr(32)
TOKENS = tl.constexpr(16)


@jit
def linear_gelu_forward(A, sa, B, sb, BIAS, sbias, Y, sy, m, n, k):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    z = tl.full((TILE, TILE), 0.0, tl.float32)
    for start in range(0, k, TILE):
        inner = start + tl.arange(0, TILE)
        a = load(A, sa, i, inner[None, :], (i < m) & (inner[None, :] < k))
        b = load(B, sb, inner[:, None], j, (inner[:, None] < k) & (j < n))
        z = tl.dot(a, b, z, input_precision="ieee")
    z += load(BIAS, sbias, 0, j, j < n)
    store(Y, sy, i, j, (i < m) & (j < n), 0.5 * z * (1 + tl.erf(z * 0.5**0.5)))


def linear_gelu(a, b, bias):
    (m, k), n = a.shape, b.shape[1]
    y = a.new_empty(m, n)
    grid = triton.cdiv(m, TILE.value), triton.cdiv(n, TILE.value)
    linear_gelu_forward[grid](*strided(a, b, bias[None], y), m, n, k)
    return y


@jit
def attention_forward(Q, sq, K, sk, V, sv, OUT, so, LSE, s, d, scale, D: tl.constexpr):
    """A program takes one head and TOKENS queries, and keeps a running softmax over the keys."""
    head, first = tl.program_id(0), tl.program_id(1) * TOKENS
    i, c = first + tl.arange(0, TOKENS)[:, None], tl.arange(0, D)[None, :]
    q = load(Q + head * sq[0], sq, i, c, (i < s) & (c < d))
    peak = tl.full((TOKENS, 1), -float("inf"), tl.float32)
    total = tl.full((TOKENS, 1), 0.0, tl.float32)
    out = tl.full((TOKENS, D), 0.0, tl.float32)
    for start in range(0, first + 1, TOKENS):
        j = start + tl.arange(0, TOKENS)[:, None]
        k = load(K + head * sk[0], sk, j, c, (j < s) & (c < d))
        v = load(V + head * sv[0], sv, j, c, (j < s) & (c < d))
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        scores = tl.where(tl.trans(j) <= i, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        p, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(p, 1, keep_dims=True)
        out = tl.dot(rounded(p, V.dtype.element_ty), v, out * decay, input_precision="ieee")
        peak = new_peak
    store(OUT + head * so[0], so, i, c, (i < s) & (c < d), out / total)
    tl.store(LSE + head * s + i, peak + tl.log(total), mask=i < s)


@jit
def attention_backward(
    Q, sq, K, sk, V, sv, DO, sdo, DK, DV, DQ, sg, LSE, DELTA, s, d, scale, D: tl.constexpr
):
    """A program takes one head and TOKENS keys, and adds its share to DQ, which is float32."""
    head, first = tl.program_id(0), tl.program_id(1) * TOKENS
    j, c = first + tl.arange(0, TOKENS)[:, None], tl.arange(0, D)[None, :]
    keys = (j < s) & (c < d)
    k, v = load(K + head * sk[0], sk, j, c, keys), load(V + head * sv[0], sv, j, c, keys)
    dk, dv = tl.full((TOKENS, D), 0.0, tl.float32), tl.full((TOKENS, D), 0.0, tl.float32)
    for start in range(first, s, TOKENS):
        i = start + tl.arange(0, TOKENS)[:, None]
        queries = (i < s) & (c < d)
        q = load(Q + head * sq[0], sq, i, c, queries)
        do = load(DO + head * sdo[0], sdo, i, c, queries)
        lse = tl.load(LSE + head * s + i, mask=i < s, other=0.0)
        delta = tl.load(DELTA + head * s + i, mask=i < s, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        p = tl.exp(tl.where((tl.trans(j) <= i) & (i < s), scores - lse, -float("inf")))
        dp = tl.dot(do, tl.trans(v), input_precision="ieee")
        dscores = rounded(p * (dp - delta), Q.dtype.element_ty)
        dv = tl.dot(tl.trans(rounded(p, Q.dtype.element_ty)), do, dv, input_precision="ieee")
        dk = tl.dot(tl.trans(dscores), q, dk, input_precision="ieee")
        dq = tl.dot(dscores, k, input_precision="ieee") * scale
        tl.atomic_add(DQ + head * sg[0] + i * sg[1] + c * sg[2], dq, mask=queries)
    store(DK + head * sg[0], sg, j, c, keys, dk * scale)
    store(DV + head * sg[0], sg, j, c, keys, dv)


def launch_attention(kernel, shape, *args):
    heads, s, d = shape
    grid = heads, triton.cdiv(s, TOKENS.value)
    kernel[grid](*args, s, d, d**-0.5, D=max(16, triton.next_power_of_2(d)))


class CausalAttention(torch.autograd.Function):
    """The axes are heads, tokens and features."""

    @staticmethod
    def forward(ctx, q, k, v):
        out, lse = q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
        launch_attention(attention_forward, q.shape, *strided(q, k, v, out), lse)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, lse = ctx.saved_tensors
        delta = (out.float() * dout.float()).sum(-1).contiguous()
        dq = q.new_zeros(q.shape, dtype=torch.float32)
        dk, dv = q.new_empty(q.shape), q.new_empty(q.shape)
        args = *strided(q, k, v, dout), dk, dv, *strided(dq), lse, delta
        launch_attention(attention_backward, q.shape, *args)
        return dq.to(q.dtype), dk, dv
