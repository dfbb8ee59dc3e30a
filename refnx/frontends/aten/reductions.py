"""Reductions, scans and sorts."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .elementwise import truth
from .lowerings import Call, lowers
from .recorder import Unsupported
from .tensors import working_type
from .writer import Ref, int64s

Axes = int | Sequence[int] | None


def _axes(x: Tensor, dim: Axes) -> list[int]:
    """None or an empty list stands for all."""
    chosen = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return [axis % x.ndim for axis in chosen] if x.ndim else []


def _reduce(
    op: str, call: Call, x: Tensor, dim: Axes = None, keepdim: bool = False, **_: Any
) -> Ref:
    dtype = torch.uint8 if call.result.dtype == torch.bool else call.result.dtype
    terms = truth(call(x)) if call.result.dtype == torch.bool else call(x)
    return terms.to(dtype).op(op, int64s(_axes(x, dim)), keepdims=int(keepdim))


for _names, _op in {
    "sum prims.sum": "ReduceSum",
    "mean": "ReduceMean",
    "prod prims.prod": "ReduceProd",
    "amax max.default": "ReduceMax",
    "amin min.default": "ReduceMin",
}.items():
    lowers(_names)(partial(_reduce, _op))


@lowers("logsumexp")
def log_sum_exp(call: Call, x: Tensor, dim: Axes, keepdim: bool = False) -> Ref:
    return _reduce("ReduceLogSumExp", call, x, dim, keepdim)


def _logical(op: str, call: Call, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Ref:
    if dim is not None and not isinstance(dim, int) and not dim:
        return truth(call(x))
    return truth(call(x)).op(op, int64s(_axes(x, dim)), keepdims=int(keepdim))


lowers("any")(partial(_logical, "ReduceMax"))
lowers("all")(partial(_logical, "ReduceMin"))


@lowers("var prims.var")
def variance(
    call: Call, x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    axes, wide = _axes(x, dim), x.to(working_type(x.dtype))
    centred = wide - wide.mean(axes, keepdim=True)
    # As in the normalisation recipe, a second pass corrects the mean.
    centred = centred - centred.mean(axes, keepdim=True)
    degrees = prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (centred * centred).sum(axes, keepdim) / max(degrees, 0)


def _arg_best(op: str, call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Ref:
    if dim is None or not x.ndim:
        found = call(x.reshape(-1)).op(op, keepdims=0)
        return found.typed(torch.int64).reshape([1] * x.ndim * keepdim)
    return call(x).op(op, axis=dim, keepdims=int(keepdim)).typed(torch.int64)


lowers("argmax")(partial(_arg_best, "ArgMax"))
lowers("argmin")(partial(_arg_best, "ArgMin"))


@lowers("max.dim")
def max_with_index(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return x.amax(dim, keepdim), _arg_best("ArgMax", call, x, dim, keepdim)


@lowers("min.dim")
def min_with_index(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return x.amin(dim, keepdim), _arg_best("ArgMin", call, x, dim, keepdim)


def _scan(op: str, call: Call, x: Tensor, dim: int, **_: Any) -> Ref:
    terms = call(x).to(call.result.dtype)
    return terms.op(op, np.array(dim, np.int64)) if x.ndim else terms


lowers("cumsum")(partial(_scan, "CumSum"))
lowers("cumprod")(partial(_scan, "CumProd"))


@lowers("logcumsumexp")
def log_running_sum(call: Call, x: Tensor, dim: int) -> Ref:
    return call(x).op("LogCumSumExp", axis=dim) if x.ndim else call(x)


@lowers("sort")
def sort(
    call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> tuple[Tensor, Tensor]:
    x = torch.atleast_1d(x)

    def order(stable: bool) -> Tensor:
        ranks = call(x).op(
            "refnx.ArgSort", axis=dim, descending=int(descending), stable=int(stable)
        )
        return call.tensor(ranks.typed(torch.int64), x.shape)

    # The order of equal values makes no difference to the values.
    values, indices = x.gather(dim, order(True)), order(bool(stable))
    if stable or not call.tensors.live or x.numel() < 2:
        return values, indices
    return values, _with_the_runs_ties(x, dim, values, indices, call.result[1])


def _with_the_runs_ties(
    x: Tensor, dim: int, values: Tensor, indices: Tensor, theirs: Tensor
) -> Tensor:
    """Each of the run's own indices that names the right value, and is not repeated."""
    values, indices = (each.narrow(dim, 0, theirs.shape[dim]) for each in (values, indices))
    theirs = theirs.clamp(0, x.shape[dim] - 1)
    named, counts = x.gather(dim, theirs), torch.zeros_like(x, dtype=torch.int64)
    once = counts.scatter_add(dim, theirs, torch.ones_like(theirs)).gather(dim, theirs) == 1
    return theirs.where(once & ((named == values) | (named.isnan() & values.isnan())), indices)


@lowers("topk")
def top_k(
    call: Call, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    if call.tensors.live and not sorted:
        raise Unsupported("may give its values in any order")
    return [each.narrow(dim, 0, k if x.ndim else 1) for each in sort(call, x, dim, largest)]
