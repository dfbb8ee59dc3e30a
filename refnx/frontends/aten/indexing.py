"""Operators that pick, join, pad and scatter elements."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import RefnxError
from .lowerings import Call, lowers
from .recorder import Unsupported
from .writer import Ref, Scalar, int64s

_REDUCTIONS = {None: "none", "sum": "add", "prod": "mul", "amax": "max", "amin": "min"}
_REDUCTIONS |= {"add": "add", "multiply": "mul", "mean": "mean"}


@lowers("cat")
def concatenate(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Ref | None:
    parts = [call(x).to(call.result.dtype) for x in tensors if x.numel()]
    return parts[0].op("Concat", *parts[1:], axis=dim) if parts else None


@lowers("flip prims.rev")
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Ref:
    if not x.ndim or not dims:
        return call(x)
    back, far = np.full(len(dims), -1, np.int64), np.full(len(dims), -(2**63), np.int64)
    return call(x).op("Slice", back, far, int64s(dims), back)


@lowers("constant_pad_nd")
def pad(call: Call, x: Tensor, widths: Sequence[int], value: Scalar = 0) -> Ref:
    axes = int64s(range(x.ndim - 1, x.ndim - 1 - len(widths) // 2, -1))
    return call(x).op("Pad", int64s([*widths[::2], *widths[1::2]]), value, axes)


@lowers("repeat")
def repeat(call: Call, x: Tensor, counts: Sequence[int]) -> Ref:
    return call(x[(None,) * (len(counts) - x.ndim)]).op("Tile", int64s(counts))


@lowers("index_select")
def index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Ref:
    picked = call(torch.atleast_1d(x)).op("Gather", call(index.reshape(-1)), axis=dim)
    return picked if x.ndim else picked.reshape([])


@lowers("embedding")
def embedding(call: Call, weight: Tensor, indices: Tensor, *_: Any) -> Ref:
    return call(weight).op("Gather", call(indices))


@lowers("gather")
def gather(call: Call, x: Tensor, dim: int, index: Tensor, **_: Any) -> Ref | None:
    if not index.numel():
        return None
    picked = call(torch.atleast_1d(x)).op("GatherElements", call(torch.atleast_1d(index)), axis=dim)
    return picked if index.ndim else picked.reshape([])


@lowers("scatter")
def scatter(
    call: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor | Scalar,
    reduce: str | None = None,
) -> Tensor:
    if not index.numel():
        return x
    x, index = torch.atleast_1d(x, index)
    if isinstance(source, Tensor):
        updates = torch.atleast_1d(source)[tuple(map(slice, index.shape))]
    else:
        updates = x.new_full(index.shape, source)
    how = _REDUCTIONS[reduce]
    written = call(x).op("ScatterElements", call(index), call(updates), axis=dim, reduction=how)
    return call.tensor(written, x.shape)


@lowers("scatter_add")
def scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(call, x, dim, index, source, "sum")


@lowers("scatter_reduce")
def scatter_reduce(
    call: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    if include_self:
        return scatter(call, x, dim, index, source, reduce)
    if reduce in ("amax", "amin"):
        return x.scatter(dim, index, source).scatter_reduce(dim, index, source, reduce)
    blank = x.scatter(dim, index, int(reduce == "prod"))
    total = blank.scatter_reduce(dim, index, source, "sum" if reduce == "mean" else reduce)
    if reduce != "mean":
        return total
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(source)).clamp_min(1)
    return total.div(counts, rounding_mode=None if x.is_floating_point() else "floor")


@lowers("_local_scalar_dense", dynamic=True)
def item(call: Call, x: Tensor) -> Any:
    value = call.tensors.peek(x).reshape(())
    return float(value) if x.is_floating_point() else value.item()


@lowers("equal", dynamic=True)
def equal(call: Call, a: Tensor, b: Tensor) -> bool:
    return bool(a.shape == b.shape and (a == b).all())


@lowers("_assert_async _assert_scalar _assert_tensor_metadata", dynamic=True)
def ignore(call: Call, *_: Any, **__: Any) -> None:
    return None


@lowers("nonzero", dynamic=True)
def nonzero(call: Call, x: Tensor) -> Tensor:
    mask = x if x.dtype == torch.bool else x != 0
    count = int(np.count_nonzero(call.tensors.peek(x if call.tensors.live else mask)))
    return call.tensor(call(mask).op("NonZero").typed(torch.int64), [x.ndim, count]).T.contiguous()


@lowers("masked_select", dynamic=True)
def masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(*torch.atleast_1d(x, mask))
    return x[mask]


@lowers("masked_scatter")
def masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x) if source.numel() else x


@lowers("masked_scatter_backward")
def masked_scatter_backward(call: Call, grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    picked = grad.masked_select(mask)
    return torch.constant_pad_nd(picked, [0, prod(shape) - len(picked)])


@lowers("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def edge_pad_backward(call: Call, grad: Tensor, x: Tensor, widths: Sequence[int]) -> Tensor:
    for axis, before in zip(range(x.ndim - 1, -1, -1), widths[::2], strict=False):
        sources = (np.arange(grad.shape[axis], dtype=np.int64) - before).clip(0, x.shape[axis] - 1)
        blank = grad.new_zeros([*grad.shape[:axis], *x.shape[axis:]])
        grad = blank.index_add(axis, call.constant(sources), grad)
    return grad


@lowers("repeat_interleave.Tensor", dynamic=True)
def repeated_places(call: Call, counts: Tensor, **_: Any) -> Tensor:
    values = call.tensors.peek(counts)
    return call.constant(np.arange(values.size, dtype=values.dtype).repeat(values))


def _indexed(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[int], Tensor, int]:
    """The axes of `x` with the indexed ones first, the indices stacked on a last axis, and the
    place of their axes in the result."""
    places: list[Tensor | None] = []
    for each in indices:
        if each is not None and each.dtype in (torch.bool, torch.uint8):
            if each.shape != x.shape[len(places) :][: each.ndim]:
                raise RefnxError(f"a mask of {list(each.shape)} cannot index {list(x.shape)}")
            places += each.nonzero().unbind(1)
        else:
            places.append(each)
    found = {axis: each.long() for axis, each in enumerate(places) if each is not None}
    if not found or len(places) > x.ndim:
        raise Unsupported("is not supported with these indices")
    axes = list(found)
    stacked = torch.stack(torch.broadcast_tensors(*found.values()), -1)
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    return [*axes, *(a for a in range(x.ndim) if a not in found)], stacked, axes[0] * adjacent


@lowers("index.Tensor _unsafe_index.Tensor", dynamic=True)
def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    order, stacked, place = _indexed(x, indices)
    x, (*outer, depth) = x.permute(order), stacked.shape
    picked = call.tensor(call(x).op("GatherND", call(stacked)), [*outer, *x.shape[depth:]])
    first = list(range(len(outer)))
    return picked.movedim(first, [place + axis for axis in first]).contiguous()


@lowers("index_put _unsafe_index_put _index_put_impl", dynamic=True)
def index_put(
    call: Call,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and not accumulate:
        # No shape then depends on the mask.
        wide = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
        return torch.where(wide, values.reshape(()).to(x.dtype), x)
    order, stacked, place = _indexed(x, indices)
    x, (*outer, depth) = x.permute(order), stacked.shape
    rest, first = x.shape[depth:], list(range(len(outer)))
    updates = values.to(x.dtype).expand([*rest[:place], *outer, *rest[place:]])
    updates = updates.movedim([place + axis for axis in first], first)
    how = "add" if accumulate else "none"
    written = call(x).op("ScatterND", call(stacked), call(updates), reduction=how)
    return call.tensor(written, x.shape).permute(np.argsort(order).tolist()).contiguous()


@lowers("slice_scatter")
def slice_scatter(
    call: Call,
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    torch.ops.aten.slice(result := x.clone(), dim, start, end, step).copy_(source)
    return result


@lowers("as_strided_scatter prims.as_strided_scatter")
def strided_scatter(call: Call, x: Tensor, source: Tensor, *geometry: Any) -> Tensor:
    (result := x.clone()).as_strided(*geometry).copy_(source)
    return result
