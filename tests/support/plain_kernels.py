"""Correct kernels in plain NumPy, which compute in their operands' own type."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, size, stride, padding, fill=0, dilation=1):
    """[N, C, H, W, size, size]."""
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    view = sliding_window_view(x, [(size - 1) * dilation + 1] * 2, (2, 3))
    return view[:, :, ::stride, ::stride, ::dilation, ::dilation]


def conv2d(x, weight, bias, stride, padding, dilation=1, groups=1):
    patches = np.split(windows(x, weight.shape[2], stride, padding, 0, dilation), groups, 1)
    parts = [
        np.tensordot(patch, filters, [(1, 4, 5), (1, 2, 3)])
        for patch, filters in zip(patches, np.split(weight, groups), strict=True)
    ]
    y = np.concatenate(parts, -1)
    return (y if bias is None else y + bias).transpose(0, 3, 1, 2)


def normalised(rows, eps):
    centred = rows - rows.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps)


def group_norm(x, groups, gamma, beta, eps, normalised=normalised):
    y = normalised(x.reshape(len(x), groups, -1), eps).reshape(x.shape)
    return y * gamma[:, None, None] + beta[:, None, None]


def layer_norm(x, gamma, beta, eps):
    return normalised(x, eps) * gamma + beta


def rms_norm(x, gamma, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma


def sigmoid(x):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def swiglu(gate, up):
    return silu(gate) * up


def gelu(x):
    erf = np.vectorize(math.erf)(x * math.sqrt(0.5)).astype(x.dtype)
    return x * (1 + erf) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sum(x):
    return x.sum(-1)


def matmul(a, b):
    return a @ b


def cross_entropy(logits, labels, ignore_index=None, reduction="none"):
    counted, shifted = labels != ignore_index, logits - logits.max(-1, keepdims=True)
    picked = shifted[np.arange(len(labels)), labels * counted]
    losses = np.where(counted, np.log(np.exp(shifted).sum(-1)) - picked, 0)
    if reduction == "none":
        return losses
    return losses.sum() / (int(counted.sum()) if reduction == "mean" else 1)


def rope(x, cos, sin, interleaved=False):
    half, y = x.shape[-1] // 2, np.empty_like(x)
    first = np.s_[..., ::2] if interleaved else np.s_[..., :half]
    second = np.s_[..., 1::2] if interleaved else np.s_[..., half:]
    y[first], y[second] = x[first] * cos - x[second] * sin, x[first] * sin + x[second] * cos
    return y


def band(queries, keys, causal=False, window=math.inf, align="top-left"):
    """Whether each query sees each key."""
    behind = np.arange(queries)[:, None] - np.arange(keys)
    behind += keys - queries if align == "bottom-right" else 0
    return (np.abs(behind) < window) & ((behind >= 0) | (not causal))


def attention(q, k, v, mask=0, kv_heads=None, **settings):
    if kv_heads:
        k, v = (x.repeat(q.shape[1] // kv_heads, 1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + mask
    return softmax(np.where(band(*scores.shape[-2:], **settings), scores, -np.inf)) @ v


def narrow_attention(q, k, v, mask=0):
    """As a framework runs its formula: each step is computed in f32, and stored as q is."""

    def stored(x):
        with np.errstate(over="ignore"):
            return np.float32(x.astype(q.dtype))

    scores = stored(np.float32(q) @ np.float32(k).swapaxes(-1, -2))
    scores = stored(stored(scores / math.sqrt(q.shape[-1])) + np.float32(mask))
    return (stored(softmax(scores)) @ np.float32(v)).astype(q.dtype)


def flash_attention(q, k, v, mask=0, *, floor=-3e38, rescaled=True):
    """In blocks of 64 keys, with a running maximum. It is right with the default keywords."""
    scores = np.float32(q) @ np.float32(k).swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    scores, top, total, y = scores + np.float32(mask), np.float32(floor), 0, 0
    with np.errstate(all="ignore"):
        for keys in (slice(start, start + 64) for start in range(0, k.shape[-2], 64)):
            old, top = top, np.maximum(top, scores[..., keys].max(-1, keepdims=True))
            powers, scale = np.exp(scores[..., keys] - top), np.exp(old - top)
            total = total * scale + powers.sum(-1, keepdims=True)
            y = y * (scale if rescaled else 1) + powers @ np.float32(v[..., keys, :])
        return (y / total).astype(q.dtype)


def max_pool2d(x, kernel_size, stride, padding):
    return windows(x, kernel_size, stride, padding, -np.inf).max((-2, -1))


def avg_pool2d(x, kernel_size, stride, padding, count_include_pad=True):
    counts = windows(np.ones_like(x), kernel_size, stride, padding, count_include_pad).sum((-2, -1))
    return windows(x, kernel_size, stride, padding).sum((-2, -1)) / counts


def resblock(x, *weights, groups, eps, conv2d=conv2d):
    h = x
    for gamma, beta, weight, bias in (weights[:4], weights[4:]):
        h = conv2d(silu(group_norm(h, groups, gamma, beta, eps)), weight, bias, 1, 1)
    return x + h


def in_order(a, b, start=None):
    """A matrix product as the plainest loop, which has the most error of any honest order."""
    total = np.zeros((len(a), b.shape[1]), a.dtype) if start is None else start
    for column, row in zip(a.T, b, strict=True):
        total = total + column[:, None] * row
    return total


def conv2d_from_its_bias(x, weight, bias, stride, padding):
    patches = windows(x, weight.shape[2], stride, padding).transpose(0, 2, 3, 4, 5, 1)
    filters = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
    y = in_order(patches.reshape(-1, len(filters)), filters, bias)
    return y.reshape(*patches.shape[:3], -1).transpose(0, 3, 1, 2)


def normalised_in_order(rows, eps):
    def mean(values):
        return values.cumsum(-1)[..., -1:] / values.shape[-1]

    scale = 1 / np.sqrt(mean((rows - mean(rows)) ** 2) + eps)
    return rows * scale - mean(rows) * scale


# Lavin and Gray's matrices for F(2, 3), F(4, 3) and F(6, 3): output, filter, input.
_WINOGRAD = {
    2: ("1 1 1 0; 0 1 -1 -1", "2 0 0; 1 1 1; 1 -1 1; 0 0 2", [2] * 4,
        "1 0 -1 0; 0 1 1 0; 0 -1 1 0; 0 1 0 -1"),
    4: ("1 1 1 1 1 0; 0 1 -1 2 -2 0; 0 1 1 4 4 0; 0 1 -1 8 -8 1",
        "1 0 0; 1 1 1; 1 -1 1; 1 2 4; 1 -2 4; 0 0 1", [4, -6, -6, 24, 24, 1],
        "4 0 -5 0 1 0; 0 -4 -4 1 1 0; 0 4 -4 -1 1 0; 0 -2 -1 2 1 0; 0 2 -1 -2 1 0; 0 4 0 -5 0 1"),
    6: ("1 1 1 1 1 32 32 0; 0 1 -1 2 -2 16 -16 0; 0 1 1 4 4 8 8 0; 0 1 -1 8 -8 4 -4 0;"
        "0 1 1 16 16 2 2 0; 0 1 -1 32 -32 1 -1 1",
        "1 0 0; 1 1 1; 1 -1 1; 1 2 4; 1 -2 4; 4 2 1; 4 -2 1; 0 0 1",
        [1, -4.5, -4.5, 90, 90, 180, 180, 1],
        "1 0 -5.25 0 5.25 0 -1 0; 0 1 1 -4.25 -4.25 1 1 0; 0 -1 1 4.25 -4.25 -1 1 0;"
        "0 .5 .25 -2.5 -1.25 2 1 0; 0 -.5 .25 2.5 -1.25 -2 1 0; 0 2 4 -2.5 -5 .5 1 0;"
        "0 -2 4 2.5 -5 -.5 1 0; 0 -1 0 5.25 0 -5.25 0 1"),
}  # fmt: skip


def winograd(tile, x, weight, bias, stride, padding, rounded=lambda factor: factor):
    def matrix(text, divisors=(1,)):
        return np.float32(
            np.array([row.split() for row in text.split(";")], float) / np.c_[divisors]
        )

    a, g, divisors, b = _WINOGRAD[tile]
    a, g, b = matrix(a), matrix(g, divisors), matrix(b)
    rows, columns = (size + 2 * padding - 2 for size in x.shape[2:])
    edges = [(0, 0), (0, 0), *((padding, padding + -size % tile) for size in (rows, columns))]
    tiles = windows(np.pad(x, edges), tile + 2, tile, 0)
    m = np.einsum("mcij,ncyxij->nmyxij", rounded(g @ weight @ g.T), rounded(b @ tiles @ b.T))
    y = (a @ m @ a.T).transpose(0, 1, 2, 4, 3, 5)
    y = y.reshape(len(x), len(weight), y.shape[2] * tile, -1)
    return y[:, :, :rows, :columns] + bias[:, None, None]
