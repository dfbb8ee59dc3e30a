"""Kernels in which a program takes ROWS whole rows of a matrix. Vectors are passed as matrices."""

import torch
import triton
import triton.language as tl

from tests.pytorch.triton_kernels.interpreter import jit
from tests.pytorch.triton_kernels.tiles import load, store, strided

ROWS = tl.constexpr(8)
EPSILON = 1e-5
IGNORED = tl.constexpr(-100)


def programs(x):
    return triton.cdiv(len(x), ROWS.value)


def launch(kernel, *tensors, **constants):
    """The first tensor gives the shape."""
    m, n = tensors[0].shape
    kernel[(programs(tensors[0]),)](
        *strided(*tensors), m, n, N=triton.next_power_of_2(n), **constants
    )


@jit
def row_tile(m, n, N: tl.constexpr):
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.arange(0, N)[None, :]
    return i, j, (i < m) & (j < n)


@jit
def below_maximum(x, mask):
    x = tl.where(mask, x, -float("inf"))
    return x - tl.max(x, 1, keep_dims=True)


@jit
def softmax_forward(X, sx, Y, sy, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    e = tl.exp(below_maximum(load(X, sx, i, j, mask), j < n))
    store(Y, sy, i, j, mask, e / tl.sum(e, 1, keep_dims=True))


@jit
def softmax_backward(Y, sy, DY, sdy, DX, sdx, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    y, dy = load(Y, sy, i, j, mask), load(DY, sdy, i, j, mask)
    store(DX, sdx, i, j, mask, y * (dy - tl.sum(y * dy, 1, keep_dims=True)))


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.new_empty(x.shape)
        launch(softmax_forward, x, y)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        dx = dy.new_empty(dy.shape)
        launch(softmax_backward, *ctx.saved_tensors, dy, dx)
        return dx


@jit
def normalize(x, mask, n, eps, CENTER: tl.constexpr):
    if CENTER:
        x = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) / n, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / n + eps)
    return x * scale, scale


@jit
def norm_forward(X, sx, W, sw, B, sb, Y, sy, m, n, eps, N: tl.constexpr, CENTER: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    unit, _ = normalize(load(X, sx, i, j, mask), mask, n, eps, CENTER)
    y = unit * load(W, sw, 0, j, j < n)
    if CENTER:
        y += load(B, sb, 0, j, j < n)
    store(Y, sy, i, j, mask, y)


@jit
def norm_backward(
    X, sx, W, sw, DY, sdy, DX, sdx, SUMS, ss, m, n, eps, N: tl.constexpr, CENTER: tl.constexpr
):
    """Each program leaves its share of the weight's and the bias's gradients in SUMS."""
    i, j, mask = row_tile(m, n, N)
    unit, scale = normalize(load(X, sx, i, j, mask), mask, n, eps, CENTER)
    dy = load(DY, sdy, i, j, mask)
    dunit = dy * load(W, sw, 0, j, j < n)
    dx = dunit - unit * (tl.sum(dunit * unit, 1, keep_dims=True) / n)
    sums = SUMS + tl.program_id(0) * ss[1] + j * ss[2]
    tl.store(sums, tl.sum(dy * unit, 0, keep_dims=True), mask=j < n)
    if CENTER:
        dx -= tl.sum(dunit, 1, keep_dims=True) / n
        tl.store(sums + ss[0], tl.sum(dy, 0, keep_dims=True), mask=j < n)
    store(DX, sdx, i, j, mask, dx * scale)


class Norm(torch.autograd.Function):
    """Layer norm, or RMS norm if the bias is None."""

    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.save_for_backward(x, weight)
        ctx.center = bias is not None
        y, bias = x.new_empty(x.shape), bias if ctx.center else weight
        launch(norm_forward, x, weight[None], bias[None], y, eps=EPSILON, CENTER=ctx.center)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        dx = x.new_empty(x.shape)
        sums = x.new_empty(1 + ctx.center, programs(x), len(weight), dtype=torch.float32)
        launch(norm_backward, x, weight[None], dy, dx, sums, eps=EPSILON, CENTER=ctx.center)
        sums = sums.sum(1).to(x.dtype)
        return dx, sums[0], sums[1] if ctx.center else None


@jit
def swiglu_forward(A, sa, B, sb, Y, sy, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    a = load(A, sa, i, j, mask)
    store(Y, sy, i, j, mask, a * tl.sigmoid(a) * load(B, sb, i, j, mask))


@jit
def swiglu_backward(A, sa, B, sb, DY, sdy, DA, sda, DB, sdb, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    a, b, dy = load(A, sa, i, j, mask), load(B, sb, i, j, mask), load(DY, sdy, i, j, mask)
    sigmoid = tl.sigmoid(a)
    store(DA, sda, i, j, mask, dy * b * sigmoid * (1 + a * (1 - sigmoid)))
    store(DB, sdb, i, j, mask, dy * (a * sigmoid))


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        y = a.new_empty(a.shape)
        launch(swiglu_forward, a, b, y)
        return y

    @staticmethod
    def backward(ctx, dy):
        da, db = dy.new_empty(dy.shape), dy.new_empty(dy.shape)
        launch(swiglu_backward, *ctx.saved_tensors, dy, da, db)
        return da, db


@jit
def cross_entropy_forward(X, sx, T, st, LOSS, sl, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    target = tl.load(T + i * st[0], mask=i < m, other=IGNORED)
    x = below_maximum(load(X, sx, i, j, mask), j < n)
    chosen = tl.sum(tl.where(j == target, x, 0.0), 1, keep_dims=True)
    loss = tl.log(tl.sum(tl.exp(x), 1, keep_dims=True)) - chosen
    store(LOSS, sl, i, 0, i < m, tl.where(target == IGNORED, 0.0, loss))


@jit
def cross_entropy_backward(X, sx, T, st, DLOSS, sdl, DX, sdx, m, n, N: tl.constexpr):
    i, j, mask = row_tile(m, n, N)
    target = tl.load(T + i * st[0], mask=i < m, other=IGNORED)
    e = tl.exp(below_maximum(load(X, sx, i, j, mask), j < n))
    slope = e / tl.sum(e, 1, keep_dims=True) - tl.where(j == target, 1.0, 0.0)
    dx = slope * load(DLOSS, sdl, i, 0, i < m)
    store(DX, sdx, i, j, mask, tl.where(target == IGNORED, 0.0, dx))


class CrossEntropy(torch.autograd.Function):
    """One loss for each row."""

    @staticmethod
    def forward(ctx, logits, targets):
        ctx.save_for_backward(logits, targets)
        loss = logits.new_empty(len(logits))
        launch(cross_entropy_forward, logits, targets, loss[:, None])
        return loss

    @staticmethod
    def backward(ctx, dloss):
        logits, targets = ctx.saved_tensors
        dlogits = logits.new_empty(logits.shape)
        launch(cross_entropy_backward, logits, targets, dloss[:, None], dlogits)
        return dlogits, None


@jit
def scan(X, sx, Y, sy, m, n, N: tl.constexpr, CHUNK: tl.constexpr, REVERSE: tl.constexpr):
    i, offsets, _ = row_tile(m, n, CHUNK)
    carry = tl.full((ROWS, 1), 0.0, tl.float32)
    for start in range(0, n, CHUNK):
        j = start + offsets
        mask = (i < m) & (j < n)
        if REVERSE:
            j = n - 1 - j
        x = load(X, sx, i, j, mask)
        store(Y, sy, i, j, mask, carry + tl.cumsum(x, 1))
        carry += tl.sum(x, 1, keep_dims=True)


def cumulative_sum(x, reverse):
    y = x.new_empty(x.shape)
    launch(scan, x, y, CHUNK=32, REVERSE=reverse)
    return y


class CumulativeSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return cumulative_sum(x, reverse=False)

    @staticmethod
    def backward(ctx, dy):
        return cumulative_sum(dy, reverse=True)
