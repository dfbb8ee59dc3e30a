"""The `_foreach` operators of optimisers, as one operator for each tensor of their lists."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .lowerings import Call, lowers
from .recorder import Unsupported

_METHODS = "abs add clamp_max clamp_min div exp lerp mul neg reciprocal rsqrt sign sqrt sub"


def _each(function: Any, _: Call, first: list[Tensor], *rest: Any, **options: Any) -> list[Tensor]:
    lists = (x if isinstance(x, list | tuple) else [x] * len(first) for x in rest)
    return [function(*row, **options) for row in zip(first, *lists, strict=True)]


def _scaled(method: Any, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    if isinstance(value, Tensor):
        raise Unsupported("is not supported with its factors in a tensor")
    return method(x, a, b, value=value)


for _suffix in ("", "_"):
    for _name in _METHODS.split():
        lowers(f"_foreach_{_name}{_suffix}")(partial(_each, getattr(Tensor, _name + _suffix)))
    for _name in ("addcdiv", "addcmul"):
        _method = partial(_scaled, getattr(Tensor, _name + _suffix))
        lowers(f"_foreach_{_name}{_suffix}")(partial(_each, _method))


@lowers("_foreach_norm")
def norms(call: Call, tensors: list[Tensor], order: Any = 2, dtype: Any = None) -> list[Tensor]:
    return [torch.linalg.vector_norm(x, order, dtype=dtype) for x in tensors]
