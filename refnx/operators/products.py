"""Matrix products and convolutions. They round straight to the output type."""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from softfloat import products
from softfloat.protocol import Array, Tensor
from softfloat.recipes import widened
from softfloat.views import broadcast_shape
from softfloat.windows import Window

from ..errors import RefnxError
from ..graph.ir import Node
from ..graph.limits import ELEMENTS, element_count, require_size
from ..graph.values import Value, numbers
from .checks import checked_indices, integer_array, require_shape
from .elements import joined
from .registry import operator
from .traits import Trait
from .windows import (
    explicit_window,
    require_one_padding,
    require_window,
    window_of,
    with_total_padding,
)


def require_product(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    """Refuse operands whose matrix product is too large."""
    if len(a) > 1 and len(b) > 1:
        batch = broadcast_shape(a[:-2], b[:-2]) if b[:-2] else a[:-2]
        require_size((*batch, a[-2], b[-1]))


def _features(node: Node, weight: tuple[int, ...]) -> dict[int, int]:
    return {-1: weight[0]} if len(weight) == 2 else {}


@operator("MatMul", Trait.PRODUCT | Trait.PROPAGATES_NAN, widen=False, input_sizes=_features)
def matmul(a: Value, b: Value) -> Value:
    """dot."""
    require_product(a.shape, b.shape)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return products.matmul(a, b)
    products.check_matmul(a.shape, b.shape)
    return np.asarray(np.matmul(numbers(a), numbers(b)))


def gemm_traits(node: Node) -> Trait:
    return Trait.PRODUCT | (Trait.NONE if node.attributes.get("alpha", 1) == 1 else Trait.SCALES)


@operator("Gemm", gemm_traits, widen=False)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """With alpha and beta 1, dot with C as its bias. Otherwise dot * alpha + C * beta, in f32 after
    the dot is rounded to its own type. With beta 0, C is ignored."""
    if a.ndim != 2 or b.ndim != 2:
        raise RefnxError(f"expected two matrices, got {list(a.shape)} and {list(b.shape)}")
    a, b = a.transpose(1, 0) if transA else a, b.transpose(1, 0) if transB else b
    require_size((a.shape[0], b.shape[1]))
    bias = None if c is None or beta == 0 else c.broadcast_to((a.shape[0], b.shape[1]))
    if alpha == 1 and (bias is None or beta == 1):
        return products.matmul(a, b, bias)
    scaled = widened(products.matmul(a, b)) * alpha
    return (scaled if bias is None else scaled + widened(bias) * beta).to(a.format)


@operator("Gemm", gemm_traits, since=29, widen=False, attributes_of=gemm)
def gemm_of_vectors(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, transA: int = 0, **shared: Any
) -> Tensor:
    """As in opset 28, for each vector along the last axis of A."""
    require_shape("A", a, ..., "depth")
    require_shape("B", b, "rows", "columns")
    a = a.move(lambda data: data.swapaxes(-1, -2)) if transA and a.ndim > 1 else a
    rows, shape = prod(a.shape[:-1]), (*a.shape[:-1], b.shape[0 if shared.get("transB") else 1])
    require_size(shape)
    c = c and c.broadcast_to(shape).reshape(rows, shape[-1])
    return gemm(a.reshape(rows, a.shape[-1]), b, c, **shared).reshape(*shape)


@operator("GroupedMatMul", Trait.PRODUCT, since=29)
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Array, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """dot, with the group's bias."""
    require_shape("the input", x, "rows", "depth")
    require_shape("weights", weights, "groups", "rows", "columns")
    require_shape("the group indices", groups, x.shape[0], "choices")
    weights = weights.transpose(0, 2, 1) if transB else weights
    count, _, width = weights.shape
    require_shape("bias", bias, count, width)
    flat = checked_indices(integer_array(groups).astype(np.int64).ravel(), count, negative=False)
    require_size((flat.size, width))
    parts = [x.constant(0).broadcast_to((0, width))]
    for group in np.unique(flat):
        rows = x[np.flatnonzero(flat == group) // groups.shape[1]]
        parts.append(products.matmul(rows, weights[group], bias and bias[group]))
    return joined(parts, 0)[flat.argsort(kind="stable").argsort()].reshape(*groups.shape, width)


def conv_window(
    x: Value,
    weight: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> tuple[Window, int]:
    """The window and the groups of a convolution whose result is not too large."""
    require_one_padding(auto_pad, pads)
    kernel = kernel_shape or weight.shape[2:]
    lists = [tuple(values or ()) for values in (kernel, strides, dilations, pads)]
    window, largest = _conv_geometry(x.shape, weight.shape[:1], auto_pad, *lists)
    ELEMENTS.require(largest)
    return window, group


@lru_cache(maxsize=1024)
def _conv_geometry(
    shape: tuple[int, ...], filters: tuple[int, ...], auto_pad: str, *lists: tuple[int, ...]
) -> tuple[Window, int]:
    """The window, and the elements of the padded input or the result, whichever has more."""
    given = dict(zip(("strides", "dilations", "pads"), lists[1:], strict=True), auto_pad=auto_pad)
    window = window_of(given, shape[2:], lists[0])
    result = (*shape[:1], *filters, *require_window(shape, window))
    padded = (*shape[:2], *window.padded(shape[2:]))
    return window, max(element_count(result), element_count(padded))


def _channels(node: Node, weight: tuple[int, ...]) -> dict[int, int]:
    return {1: weight[1] * node.attributes.get("group", 1)} if len(weight) > 2 else {}


@operator("Conv", Trait.CONVOLUTION, widen=False, attributes_of=conv_window, input_sizes=_channels)
def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **shared: Any) -> Tensor:
    """dot over (channel, row, column), with the bias. Padding is a term of value +0."""
    return products.conv(x, weight, bias, *conv_window(x, weight, **shared))


@operator("ConvTranspose", Trait.CONVOLUTION, widen=False, attributes_of=explicit_window)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **shared: Any,
) -> Tensor:
    """dot over (input channel, kernel row, kernel column), with the bias. Only the terms that
    exist are summed. A size beyond the full result is made up at the end of its axis."""
    space, kernel = x.shape[2:], kernel_shape or weight.shape[2:]
    window, auto_pad = explicit_window(space, kernel, **shared), shared.get("auto_pad", "")
    require_shape("weight", weight, x.shape[1], "filters", *kernel)
    extra = output_padding or [0] * len(space)
    if len(extra) != len(space) or len(output_shape or space) < len(space):
        raise RefnxError(f"output_padding and output_shape need {len(space)} entries")
    if output_shape or auto_pad.startswith("SAME"):
        same = [size * stride for size, stride in zip(space, window.strides, strict=True)]
        wanted = (output_shape or same)[-len(space) :]
        totals = [
            (size - 1) * window.strides[i] + window.spans[i] + extra[i] - wanted[i]
            for i, size in enumerate(space)
        ]
        window = with_total_padding(window, [max(total, 0) for total in totals], auto_pad)
        extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
    window = replace(window, after=[n - more for n, more in zip(window.after, extra, strict=True)])
    sizes = window.transposed_sizes(space)
    require_size((x.shape[0], weight.shape[1], group, *sizes))
    # The terms are written out, and so is a table of the taps that reach each output.
    require_size((x.size, *(-(-k // step) for k, step in zip(kernel, window.strides, strict=True))))
    require_size((max(k * size for k, size in zip(kernel, sizes, strict=True)),))
    return products.conv_transpose(x, weight, bias, window, group)
