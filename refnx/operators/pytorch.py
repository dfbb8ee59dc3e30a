"""What PyTorch code needs that ONNX lacks: strided memory, and freedoms that kernels have."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.limits import require_size
from ..graph.values import FORMAT_OF, Value, move
from ..storage.onnx_tensors import dtype_of_code
from .checks import checked_axis, checked_shape, computable
from .elements import sort_keys, taken
from .registry import Context, operator
from .traits import Trait


def _strided(
    memory: Array,
    *,
    offset: int = 0,
    shape: list[int] | None = None,
    strides: list[int] | None = None,
) -> Array:
    """A view of a flat, contiguous array."""
    shape, strides = shape or [], strides or []
    require_size(checked_shape(shape))
    if len(shape) != len(strides) or min([offset, *strides]) < 0:
        raise RefnxError(f"shape {shape} cannot have strides {strides} and offset {offset}")
    steps = [
        step * (size > 1 and 0 not in shape) for size, step in zip(shape, strides, strict=True)
    ]
    last = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    if 0 not in shape and last >= memory.size:
        raise RefnxError(f"the view reaches element {last} of a memory of {memory.size}")
    return as_strided(memory[offset:], shape, [step * memory.itemsize for step in steps])


@operator("View", Trait.MOVES_DATA, domain="refnx", attributes_of=_strided)
def view(x: Value, **geometry: Any) -> Value:
    """Moves data. PyTorch's `as_strided`, of the elements in row-major order."""
    return move(lambda data: _strided(data.ravel(), **geometry), x)


@operator("Overwrite", Trait.MOVES_DATA, domain="refnx", attributes_of=_strided)
def overwrite(x: Value, update: Value, **geometry: Any) -> Value:
    """Moves data. All the elements in row-major order, with that View of them replaced."""

    def written(data: Array, new: Array) -> Array:
        target = _strided(memory := data.flatten(), **geometry)
        if target.shape != new.shape:
            raise RefnxError(f"{list(new.shape)} cannot replace {list(target.shape)}")
        target[...] = new
        return memory

    return move(written, x, update)


@operator("MayRound", Trait.ELEMENTWISE | Trait.MAY_ROUND, domain="refnx", widen=False)
def may_round(context: Context, x: Tensor, *, to: int) -> Tensor:
    """The input. A kernel may round it to the type `to`, and bounds allow for that."""
    if not (format := FORMAT_OF.get(dtype_of_code(to))):
        raise RefnxError(f"nothing is rounded to {dtype_of_code(to)}")
    held_as = getattr(context.engine, "held_as", None)
    return held_as(x, format) if held_as and format.precision < x.format.precision else x


@operator("ArgSort", Trait.DISCONTINUOUS, domain="refnx", widen=False)
def arg_sort(
    context: Context, x: Value, *, axis: int = -1, descending: int = 0, stable: int = 1
) -> Array:
    """Compares only. NaN is the largest value, and of equal values the first comes first. Unless it
    is `stable`, a kernel may put equal values in any order."""
    axis = checked_axis(axis, x.ndim)
    keys = sort_keys(computable(x), descending=bool(descending))
    order = np.arange(x.shape[axis], dtype=np.int64)
    tie_order = getattr(context.engine, "tie_order", None)
    if tie_order and not stable and not np.diff(np.sort(keys, axis), axis=axis).all():
        order = tie_order(order)
    return np.asarray(order[taken(keys, order, axis).argsort(axis, kind="stable")])
