"""What the fused operators share."""

from functools import partial

from softfloat.protocol import Tensor

from ...errors import RefnxError
from ..checks import require_shape
from ..registry import operator

contrib_operator = partial(operator, domain="com.microsoft")


def vector_for(x: Tensor, values: Tensor, name: str) -> Tensor:
    if not x.ndim:
        raise RefnxError("the input cannot be a scalar")
    require_shape(name, values, x.shape[-1])
    return values


def with_bias(x: Tensor, bias: Tensor | None, name: str = "bias") -> Tensor:
    return x if bias is None else x + vector_for(x, bias, name)


def channels_first(x: Tensor) -> Tensor:
    require_shape("the input", x, "N", "size", ..., "C")
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def channels_at_end(x: Tensor) -> Tensor:
    return x.transpose(0, *range(2, x.ndim), 1)
