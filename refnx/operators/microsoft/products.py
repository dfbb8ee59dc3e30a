"""Products with their transpositions folded in."""

from typing import Any

from softfloat import products
from softfloat.protocol import Tensor
from softfloat.recipes import widened

from ..checks import require_shape
from ..products import conv, conv_window
from ..traits import Trait
from .common import channels_at_end, channels_first, contrib_operator


@contrib_operator("TransposeMatMul", Trait.PRODUCT | Trait.SCALES, widen=False)
@contrib_operator("FusedMatMul", Trait.PRODUCT | Trait.SCALES, widen=False)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """With alpha 1, MatMul of the transposed operands. Otherwise dot * alpha, with both steps in
    f32 for narrower types, since alpha often brings the dot back into their range."""
    a, b = _transposed(a, transBatchA, transA), _transposed(b, transBatchB, transB)
    if alpha == 1 or a.format != b.format:
        return products.matmul(a, b)
    return (products.matmul(widened(a), widened(b)) * alpha).to(a.format)


def _transposed(x: Tensor, batch: int, matrix: int) -> Tensor:
    if batch:
        require_shape("an operand", x, "batch", ..., "rows", "columns")
        x = x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1)
    return x.transpose(*range(x.ndim - 2), -1, -2) if matrix and x.ndim > 1 else x


@contrib_operator("NhwcConv", Trait.CONVOLUTION, widen=False, attributes_of=conv_window)
def nhwc_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **shared: Any) -> Tensor:
    """Conv, with the channels last in x, the weight and the result. Its terms keep Conv's order."""
    return channels_at_end(conv(channels_first(x), channels_first(weight), bias, **shared))
