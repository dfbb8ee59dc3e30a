"""Operators that make a tensor from numbers alone."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .lowerings import Call, lowers
from .writer import Ref, Scalar

EMPTY = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"


def _filled(value: Scalar, call: Call, *_: Any, **__: Any) -> Ref:
    number = call.writer.scalar(value, call.result.dtype)
    return number.expand(call.result.shape) if call.result.ndim else number.op("Identity")


lowers("zeros zeros_like new_zeros zero _efficientzerotensor")(partial(_filled, 0))
lowers("ones ones_like new_ones")(partial(_filled, 1))


@lowers(EMPTY)
def empty(call: Call, *_: Any, **__: Any) -> Ref:
    return _filled(math.nan if call.result.is_floating_point() else 0, call)


@lowers("full full_like new_full scalar_tensor fill.Scalar")
def full(call: Call, *args: Any, **_: Any) -> Ref:
    return _filled(args[-1], call)


@lowers("fill.Tensor")
def fill(call: Call, x: Tensor, value: Tensor) -> Tensor:
    return value.to(x.dtype).expand(x.shape).clone()


@lowers("arange")
def arange(call: Call, *args: Scalar, **_: Any) -> Ref:
    """start + i * step in binary64, unless all are whole."""
    start, step = args[0] if len(args) > 1 else 0, args[2] if len(args) > 2 else 1
    places = call.writer.constant(np.arange(call.result.numel(), dtype=np.int64))
    whole = not call.result.is_floating_point() or all(isinstance(x, int) for x in (start, step))
    return (places if whole else places.to(torch.float64)) * step + start


@lowers("prims.iota")
def iota(call: Call, length: int, *, start: int, step: int, **_: Any) -> Ref:
    return arange(call, start, 0, step)
