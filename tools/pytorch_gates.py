"""PyTorch's CPU kernel for each named gate, wrapped as its user would."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional


def _resblock(x: Any, *weights: Any, groups: int, eps: float) -> Any:
    h = x
    for gamma, beta, weight, bias in (weights[:4], weights[4:]):
        h = functional.silu(torch.group_norm(h, groups, gamma, beta, eps))
        h = functional.conv2d(h, weight, bias, 1, 1)
    return x + h


def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    window: int | None = None,
    align: str = "top-left",
    kv_heads: int | None = None,
) -> Any:
    # PyTorch's own causal mask starts at the top left, and goes with no other mask.
    if window or (causal and (align != "top-left" or mask is not None)):
        queries, keys = q.shape[-2], k.shape[-2]
        diagonal, reach = 0 if align == "top-left" else keys - queries, (window or 1 << 30) - 1
        seen = torch.ones(queries, keys, dtype=torch.bool).triu(diagonal - reach)
        seen = seen.tril(diagonal if causal else diagonal + reach)
        mask, causal = seen if mask is None else mask.masked_fill(~seen, -torch.inf), False
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, enable_gqa=kv_heads is not None
    )


def _rope(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    """PyTorch has no kernel for it. This is a product of complex numbers, which are in f32."""
    axis = -1 if interleaved else -2
    pairs = x.float().unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    y = torch.complex(*pairs) * torch.complex(cos.float(), sin.float())
    return torch.stack([y.real, y.imag], axis).flatten(-2).to(x.dtype)


def _cross_entropy(logits: Any, labels: Any, reduction: str = "none", **settings: Any) -> Any:
    return functional.cross_entropy(logits, labels, reduction=reduction, **settings)


# The others are in torch.nn.functional, under the gate's name.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": torch.matmul,
    "sum": lambda x: x.sum(-1),
    "group_norm": torch.group_norm,
    "layer_norm": lambda x, *rest: functional.layer_norm(x, x.shape[-1:], *rest),
    "rms_norm": lambda x, *rest: functional.rms_norm(x, x.shape[-1:], *rest),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "attention": _attention,
    "rope": _rope,
    "cross_entropy": _cross_entropy,
    "resblock": _resblock,
}


def _tensor(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    if x.dtype.kind == "i":
        return torch.from_numpy(x)
    # PyTorch reads no NumPy array of bf16. The way through f32 is exact.
    return torch.from_numpy(x.astype(np.float32)).to(getattr(torch, x.dtype.name))


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(
        *map(_tensor, args), **{name: _tensor(x) for name, x in kwargs.items()}
    )


def pytorch_kernel(op: str) -> Callable[..., Any]:
    torch.set_num_threads(1)
    return on_arrays(_FUNCTIONS.get(op) or getattr(functional, op))
