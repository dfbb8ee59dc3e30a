"""What the fused operators share."""

from functools import partial

from softfloat.errors import OperandError
from softfloat.protocol import Tensor

from ...errors import RefnxError
from ..checks import require_shape
from ..registry import operator

contrib_operator = partial(operator, domain="com.microsoft")


def vector_for(x: Tensor, values: Tensor, name: str) -> Tensor:
    if not x.ndim or values.shape != x.shape[-1:]:
        raise RefnxError(
            f"{name} must have one value for each of the last axis of {list(x.shape)}, "
            f"got {list(values.shape)}"
        )
    return values


def with_bias(x: Tensor, bias: Tensor | None, name: str = "bias") -> Tensor:
    return x if bias is None else x + vector_for(x, bias, name)


def with_skip(x: Tensor, skip: Tensor) -> Tensor:
    try:
        skip = skip.broadcast_to(x.shape)
    except OperandError:
        raise RefnxError(f"skip {list(skip.shape)} does not fit {list(x.shape)}") from None
    return x + skip


def channels_first(x: Tensor) -> Tensor:
    require_shape("the input", x, "N", "size", ..., "C")
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def channels_at_end(x: Tensor) -> Tensor:
    return x.transpose(0, *range(2, x.ndim), 1)
