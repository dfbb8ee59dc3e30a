"""Scaled dot-product attention as one node, and its backward pass as fused kernels compute it."""

import math
from typing import Any

import torch
from torch import Tensor

from .lowerings import Call, lowers
from .recorder import RANDOM, Unsupported
from .tensors import working_type

_CPU = "_scaled_dot_product_flash_attention_for_cpu"


def _heads(x: Tensor, batch: torch.Size) -> Tensor:
    """[batch, heads, rows, columns], from any number of axes."""
    x = x[(None,) * max(3 - x.ndim, 0)]
    return x.expand(*batch, *x.shape[-3:]).reshape(math.prod(batch), *x.shape[-3:])


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device="meta").triu(1)
        scores = scores.masked_fill(later, -math.inf)
    return scores


def _widened(q: Tensor, *others: Tensor) -> list[Tensor]:
    """In the working type, with the heads of keys and values repeated for their queries."""
    groups = [q.shape[1] // x.shape[1] for x in (q, *others)]
    pairs = zip((q, *others), groups, strict=True)
    return [x.to(working_type(q.dtype)).repeat_interleave(n, 1) for x, n in pairs]


def _scale(q: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if scale is None else scale


@lowers(_CPU)
def attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Any, Tensor]:
    """The result, and each row's logarithm of its sum of exponentials."""
    if dropout_p:
        raise Unsupported(RANDOM)
    mask = None if attn_mask is None else attn_mask.expand(*attn_mask.shape[:-1], k.shape[2])
    y = call(q).op(
        "Attention", call(k), call(v), call.optional(mask), is_causal=int(is_causal), scale=scale
    )
    queries, keys = _widened(q, k)
    scores = _scores(queries, keys, mask, is_causal, _scale(q, scale))
    top = scores.amax(-1, keepdim=True).clamp_min(torch.finfo(scores.dtype).min)
    # Kernels add the weights as they round them, or from an exponential that is no more accurate.
    total = call((scores - top).exp().sum(-1)).may_round(q.dtype)
    # A row with no key has a total of 0, and gives 0. Any other has 1 or more.
    live = call.tensor(total, q.shape[:-1])
    return y, live.clamp_min(0.5).log().add(top[..., 0]) * (2 * live).clamp_max(1)


@lowers(f"{_CPU}_backward")
def attention_backward(
    call: Call,
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    sums: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    if dropout_p:
        raise Unsupported(RANDOM)
    shared, dtype, scale = k.shape[1], k.dtype, _scale(q, scale)

    def stored(x: Tensor) -> Tensor:
        return call.tensor(call(x).may_round(dtype), x.shape)

    q, k, v, y, grad = _widened(q, k, v, y, grad)
    weights = (_scores(q, k, attn_mask, is_causal, scale) - sums[..., None]).exp()
    slopes = weights * (grad @ v.mT - (grad * y).sum(-1, keepdim=True))
    # Kernels round both, so that the products below have factors of one type.
    weights, slopes = stored(weights), stored(slopes)
    by_key = [slopes.mT @ q * scale, weights.mT @ grad]
    if shared != q.shape[1]:
        # Kernels store the share of each query head before they add them.
        by_key = [stored(each).unflatten(1, (shared, -1)).sum(2) for each in by_key]
    return [slopes @ k * scale, *by_key]


def whole_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """`scaled_dot_product_attention` as one operator, or None where only its parts will do.

    On the meta device PyTorch always takes it apart.
    """
    tensors = (query, key, value)
    heads = [x.shape[-3] if x.ndim > 2 else 1 for x in tensors]
    grouped = heads[1] == heads[2] and (enable_gqa or heads[1] in (1, heads[0]))
    learned = attn_mask is not None and attn_mask.requires_grad
    alike = len({(x.ndim, x.dtype, x.shape[-1]) for x in tensors}) == 1
    if dropout_p or learned or not (grouped and alike and all(x.numel() for x in tensors)):
        return None
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in tensors))
    mask = None if attn_mask is None else _heads(attn_mask, batch)
    operator = getattr(torch.ops.aten, _CPU)
    y, _ = operator(
        *(_heads(x, batch) for x in tensors), 0.0, is_causal, attn_mask=mask, scale=scale
    )
    return y.reshape(*batch, *query.shape[-3:])


@lowers("_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention")
@lowers("_scaled_dot_product_cudnn_attention")
def gpu_attention(call: Call, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> Any:
    """The result alone. These pad and scale their sums of exponentials, each in its own way."""
    settings = _settings(call, q, k)
    return attention(call, q, k, v, **settings)[:1]


@lowers("_scaled_dot_product_flash_attention_backward")
@lowers("_scaled_dot_product_efficient_attention_backward")
@lowers("_scaled_dot_product_cudnn_attention_backward")
def gpu_attention_backward(
    call: Call, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any
) -> list[Tensor]:
    settings = _settings(call, q, k)
    sums = attention(call, q, k, v, **settings)[1]
    return attention_backward(call, grad, q, k, v, call.named["out"], sums, **settings)


def _settings(call: Call, q: Tensor, k: Tensor) -> dict[str, Any]:
    named = call.named
    causal = bool(named.get("is_causal"))
    if causal and q.shape[2] != k.shape[2]:
        # FlashAttention aligns the mask with the last key, and the others with the first.
        raise Unsupported("is not supported with a causal mask that is not square")
    given = {"attn_mask": named.get("attn_bias"), "scale": named.get("scale")}
    return {"dropout_p": named.get("dropout_p", 0), "is_causal": causal, **given}


@lowers("scaled_dot_product_attention")
def attention_in_inference_mode(call: Call, *args: Any, **kwargs: Any) -> Tensor:
    """Without autograd, a mode sees the operator before PyTorch has chosen its kernel."""
    y = whole_attention(*args, **kwargs)
    in_parts = torch.ops.aten.scaled_dot_product_attention.default.decompose
    return in_parts(*args, **kwargs) if y is None else y
