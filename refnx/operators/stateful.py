"""Sequence layers that carry a state from one call to the next."""

import numpy as np

from softfloat import products
from softfloat.protocol import Tensor
from softfloat.recipes import widened

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from .attention import merge_heads, split_heads
from .checks import require_shape
from .elements import filled, joined, multiply_add, taken
from .indexing import padded
from .products import conv
from .registry import Context, operator
from .traits import Trait


@operator("CausalConvWithState", Trait.CONVOLUTION, since=27, widen=False)
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    """Conv's dot over the state and the input, then silu if asked for."""
    one_of("activation", activation, "none", "silu", "swish")
    if x.ndim != 3 or weight.ndim != 3 or min(dilation, weight.shape[2]) < 1:
        raise RefnxError(f"cannot filter {list(x.shape)} with {list(weight.shape)}")
    (batch, channels, length), history = x.shape, (weight.shape[2] - 1) * dilation
    require_shape("the state", past, batch, channels, history)
    whole = padded(x, [(0, 0), (0, 0), (history, 0)]) if past is None else joined([past, x], 2)
    y = x
    if x.size:
        operands = widened(whole), widened(weight), bias and widened(bias)
        y = conv(*operands, dilations=[dilation], group=channels)
    return (y if activation == "none" else y.apply("silu")).to(x.format), whole[..., length:]


@operator("LinearAttention", Trait.PRODUCT | Trait.SCALES | Trait.RECURRENT, since=27, widen=False)
def linear_attention(
    context: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> tuple[Tensor, ...]:
    """For each token: S = S * exp(decay) if gated; v = (v - dot(k, S)) * beta for a delta rule;
    S = fma(k, v, S); y = dot(q, S) * scale, or dot(q, S) / sqrt(width) with no scale."""
    one_of("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise RefnxError(f"decay and beta do not fit the rule {update_rule!r}")
    heads = v_num_heads or kv_num_heads
    counts = q_num_heads, kv_num_heads, heads
    q, k, v = (split_heads(widened(x), n) for x, n in zip((query, key, value), counts, strict=True))
    (batch, _, length, width), outputs = q.shape, v_num_heads or q_num_heads
    if outputs % heads or heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise RefnxError(f"the numbers of heads {list(counts)} do not fit")
    if not query.shape[:2] == key.shape[:2] == value.shape[:2] or k.shape[3] != width:
        raise RefnxError("query, key and value do not fit")
    q, k = (taken(x, np.arange(n) // (n // x.shape[1]), 1) for x, n in ((q, outputs), (k, heads)))
    q = q.reshape(batch, heads, outputs // heads, length, width)
    shape = (batch, heads, width, v.shape[3])
    require_size((*shape, length if context.wants(2) else 1))
    state = q.constant(0).broadcast_to(shape) if past is None else past.to(q.format)
    require_shape("the state", state, *shape)
    gates = decay and split_heads(widened(decay).apply("exp"), heads).broadcast_to(k.shape)
    rates = beta and widened(beta).broadcast_to((batch, length, heads))
    # The empty first parts give the results their shapes if there is no token.
    ys, states = [filled(q, 0, (batch, outputs, 0, shape[3]))], [state[:, None][:, :0]]
    for t in range(length):
        state, u = state * gates[:, :, t, :, None] if gates else state, v[:, :, t, None]
        if rates:
            u = (u - products.matmul(k[:, :, t, None], state)) * rates[:, t, :, None, None]
        state = multiply_add(k[:, :, t, :, None], u, state)
        ys.append(products.matmul(q[:, :, :, t], state).reshape(batch, outputs, 1, shape[3]))
        states += [state[:, None]] * context.wants(2)
    y = merge_heads(joined(ys, 2))
    y, kept = y * scale if scale else y / y.constant(width).apply("sqrt"), (past or query).format
    return y.to(query.format), state.to(kept), joined(states, 1).to(kept)
