"""Matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .lowerings import Call, lowers
from .writer import Ref, Scalar

Sizes = Sequence[int]


@lowers("mm bmm mv dot vdot _int_mm")
def matmul(call: Call, a: Tensor, b: Tensor, *_: Any) -> Ref:
    return call(a).to(call.result.dtype).op("MatMul", call(b).to(call.result.dtype))


@lowers("addmm.default")
def add_product(
    call: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Ref | Tensor:
    if beta == alpha == 1 and a.is_floating_point():
        return call(a).op("Gemm", call(b), call(bias))
    return _scaled_sum(bias, a @ b, beta, alpha)


@lowers("baddbmm.default addmv")
def add_products(
    call: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    return _scaled_sum(bias, a @ b, beta, alpha)


@lowers("addbmm")
def add_summed_products(
    call: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    return _scaled_sum(bias, a.transpose(0, 1).flatten(1) @ b.flatten(0, 1), beta, alpha)


def _scaled_sum(bias: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """With beta 0, even a NaN in the bias is ignored."""
    if beta == 0:
        return product * alpha
    return torch.add(bias if beta == 1 else bias * beta, product, alpha=alpha)


def _each_axis(x: Tensor, *lists: Sizes) -> list[list[int]]:
    return [list(sizes) * (x.ndim - 2 if len(sizes) == 1 else 1) for sizes in lists]


@lowers("convolution")
def convolution(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Ref | None:
    if not call.result.numel():
        return None
    stride, padding, dilation, extra = _each_axis(x, stride, padding, dilation, output_padding)
    window: dict[str, Any] = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    window |= {"group": groups, "output_padding": extra if transposed else None}
    op = "ConvTranspose" if transposed else "Conv"
    return call(x).op(op, call(weight), call.optional(bias), **window)


@lowers("convolution_backward")
def convolution_backward(
    call: Call,
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    stride, padding, dilation = _each_axis(x, stride, padding, dilation)

    def convolved(a: Tensor, b: Tensor, steps: Sizes, gaps: Sizes, extra: Sizes = ()) -> Tensor:
        return torch.convolution(
            a, b, None, steps, padding, gaps, bool(extra), extra or [0], groups
        )

    def cropped(y: Tensor, like: Tensor) -> Tensor:
        return y[tuple(map(slice, like.shape))]

    def of_input() -> Tensor:
        axes = zip(x.shape[2:], padding, weight.shape[2:], dilation, stride, strict=True)
        unread = [
            (size + 2 * pad - (taps - 1) * gap - 1) % step for size, pad, taps, gap, step in axes
        ]
        return cropped(convolved(grad, weight, stride, dilation, () if transposed else unread), x)

    def of_weight() -> Tensor:
        # The batch becomes the channels that are summed, and the smaller image the filter.
        image, taps = (grad, x) if transposed else (x, grad)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        return cropped(
            convolved(image, taps.transpose(0, 1), dilation, stride).transpose(0, 1), weight
        )

    def of_bias() -> Tensor:
        return grad.sum([0, *range(2, grad.ndim)])

    gradients = zip((of_input, of_weight, of_bias), wanted, strict=True)
    return [gradient() if asked else None for gradient, asked in gradients]
