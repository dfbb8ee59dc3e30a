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


# The others are in torch.nn.functional, under the gate's name.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": torch.matmul,
    "sum": lambda x: x.sum(-1),
    "group_norm": torch.group_norm,
    "layer_norm": lambda x, *rest: functional.layer_norm(x, x.shape[-1:], *rest),
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "attention": lambda q, k, v, mask=None: functional.scaled_dot_product_attention(q, k, v, mask),
    "resblock": _resblock,
}


def _tensor(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    # PyTorch reads no NumPy array of bf16. The way through f32 is exact.
    return torch.from_numpy(x.astype(np.float32)).to(getattr(torch, x.dtype.name))


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(
        *map(_tensor, args), **{name: _tensor(x) for name, x in kwargs.items()}
    )


def pytorch_kernel(op: str) -> Callable[..., Any]:
    torch.set_num_threads(1)
    return on_arrays(_FUNCTIONS.get(op) or getattr(functional, op))
