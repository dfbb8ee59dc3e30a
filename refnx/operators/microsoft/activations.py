"""Activations, with the additions around them."""

from fractions import Fraction

from softfloat.protocol import Number, Tensor

from ...errors import RefnxError
from ..activations import swish
from ..traits import Trait
from .common import contrib_operator, with_bias


@contrib_operator("Gelu", Trait.ELEMENTWISE | Trait.ERF)
def gelu(x: Tensor) -> Tensor:
    """gelu."""
    return x.apply("gelu")


@contrib_operator("BiasGelu", Trait.ELEMENTWISE | Trait.ERF)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """gelu(x + bias)."""
    return with_bias(x, bias).apply("gelu")


@contrib_operator("FastGelu", Trait.ELEMENTWISE | Trait.TANH_GELU)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """gelu_tanh(x + bias), or gelu_tanh(x) with no bias."""
    return with_bias(x, bias).apply("gelu_tanh")


@contrib_operator("QuickGelu", Trait.ELEMENTWISE | Trait.SCALES)
def quick_gelu(x: Tensor, *, alpha: Number = Fraction(1702, 1000)) -> Tensor:
    """silu if alpha is 1, else x * sigmoid(x * alpha)."""
    return swish(x, alpha=alpha)


@contrib_operator("BiasSplitGelu", Trait.ERF)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """a * gelu(b), where a and b are the halves of x + bias along the last axis."""
    both = with_bias(x, bias)
    half, odd = divmod(x.shape[-1], 2)
    if odd:
        raise RefnxError(f"the last axis of {list(x.shape)} cannot be halved")
    return both[..., :half] * both[..., half:].apply("gelu")


@contrib_operator("BiasAdd", Trait.ELEMENTWISE)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    """(x + bias) + skip."""
    return with_bias(x, bias) + skip.broadcast_to(x.shape)
