"""Operators that change a tensor's shape and keep its bits."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from softfloat.protocol import Array
from softfloat.views import broadcast_shape

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.limits import require_size
from ..graph.values import Anything, Value, move
from .checks import checked_axes, checked_axis, checked_shape, integers, require_shape
from .elements import flattened, joined, with_shape
from .registry import Context, operator
from .traits import Trait

# A view of every element of the input.
_WHOLE_VIEW = Trait.VIEW | Trait.PROPAGATES_NAN


# ONNX Runtime writes the two copies into a model that it saves from a GPU.
@operator("MemcpyFromHost", Trait.ELEMENTWISE | _WHOLE_VIEW)
@operator("MemcpyToHost", Trait.ELEMENTWISE | _WHOLE_VIEW)
@operator("Identity", Trait.ELEMENTWISE | _WHOLE_VIEW)
def identity(x: Anything) -> Anything:
    return x


@operator("Reshape", _WHOLE_VIEW, since=5)
def reshape(x: Value, shape: Array, *, allowzero: int = 0) -> Value:
    sizes = integers(shape)
    if min(sizes, default=0) >= -1 and (allowzero or 0 not in sizes[x.ndim :]):
        full = sizes if allowzero else [size or x.shape[axis] for axis, size in enumerate(sizes)]
        # NumPy works out the size that is -1, and refuses sizes that do not fit.
        try:
            return with_shape(x, full)
        except ValueError:
            pass
    raise RefnxError(f"cannot reshape {list(x.shape)} to {sizes}")


@operator("Reshape", _WHOLE_VIEW)
def reshape_by_attribute(
    x: Value, *, shape: list[int], consumed_inputs: list[int] | None = None
) -> Value:
    return reshape(x, np.array(shape, np.int64))


@operator("Flatten", _WHOLE_VIEW)
def flatten(x: Value, *, axis: int = 1) -> Value:
    return flattened(x, axis if axis == x.ndim else checked_axis(axis, x.ndim))


@operator("Transpose", _WHOLE_VIEW)
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    rank = x.ndim
    order = range(rank)[::-1] if perm is None else [axis + rank * (axis < 0) for axis in perm]
    if sorted(order) != list(range(rank)):
        raise RefnxError(f"perm {perm} is not a permutation of {rank} axes")
    return x.transpose(*order)


@operator("Unsqueeze", _WHOLE_VIEW, since=13)
def unsqueeze(x: Value, axes: Array) -> Value:
    shape = list(x.shape)
    for axis in sorted(checked_axes(integers(axes), x.ndim + axes.size)):
        shape.insert(axis, 1)
    return with_shape(x, checked_shape(shape))


@operator("Unsqueeze", _WHOLE_VIEW)
def unsqueeze_by_attribute(x: Value, *, axes: list[int]) -> Value:
    return unsqueeze(x, np.array(axes))


@operator("Squeeze", _WHOLE_VIEW, since=13)
def squeeze(x: Value, axes: Array | None = None) -> Value:
    dropped = None if axes is None else tuple(checked_axes(integers(axes), x.ndim))
    if dropped and any(x.shape[axis] != 1 for axis in dropped):
        raise RefnxError(f"axes {list(dropped)} of {list(x.shape)} must have size 1")
    return move(lambda data: data.squeeze(dropped), x)


@operator("Squeeze", _WHOLE_VIEW)
def squeeze_by_attribute(x: Value, *, axes: list[int] | None = None) -> Value:
    return squeeze(x, np.array(axes) if axes else None)


@operator("Expand", Trait.VIEW, since=8)
def expand(x: Value, shape: Array) -> Value:
    target = checked_shape(broadcast_shape(x.shape, tuple(integers(shape))))
    return move(lambda data: np.broadcast_to(data, target), x)


@operator("Concat", Trait.MOVES_DATA | Trait.PROPAGATES_NAN)
def concat(first: Value, *others: Value, axis: int) -> Value:
    return joined([first, *others], checked_axis(axis, first.ndim))


def pieces(x: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[axis]:
        raise RefnxError(f"cannot split a size of {x.shape[axis]} into {list(sizes)}")
    before = [slice(None)] * axis
    ends = zip(sizes, accumulate(sizes), strict=True)
    return tuple(x[(*before, slice(end - size, end))] for size, end in ends)


@operator("Split", Trait.VIEW, since=13)
def split_by_input(
    context: Context,
    x: Value,
    sizes: Array | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> tuple[Value, ...]:
    axis, count = checked_axis(axis, x.ndim), len(context.node.outputs)
    if num_outputs not in (None, count) or (sizes is not None and sizes.size != count):
        raise RefnxError(f"its sizes or num_outputs do not fit its {count} outputs")
    if sizes is not None:
        return pieces(x, axis, integers(sizes))
    if not count:
        raise RefnxError("it has no outputs")
    size = x.shape[axis]
    step = -(-size // count)
    last = step if num_outputs is None else size - step * (count - 1)
    return pieces(x, axis, [*[step] * (count - 1), last])


@operator("Split", Trait.VIEW)
def split_by_attribute(
    context: Context, x: Value, *, axis: int = 0, split: list[int] | None = None
) -> tuple[Value, ...]:
    return split_by_input(context, x, np.array(split) if split else None, axis=axis)


@operator("Tile", Trait.MOVES_DATA, since=6)
def tile(x: Value, repeats: Array) -> Value:
    counts = integers(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise RefnxError(f"cannot repeat {list(x.shape)} by {counts}")
    require_size((*x.shape, *counts))
    return move(lambda data: np.tile(data, counts), x)


@operator("DepthToSpace", Trait.MOVES_DATA)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, channels, height, width = _image_shape(x, blocksize, mode, 1, blocksize**2, 1, 1)
    b, c = blocksize, channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(n, b, b, c, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c, b, b, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c, height * b, width * b)


@operator("SpaceToDepth", Trait.MOVES_DATA)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    b = blocksize
    n, c, height, width = _image_shape(x, b, mode, 1, 1, b, b)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(n, c, height // b, b, width // b, b).transpose(*order)
    return blocks.reshape(n, c * b * b, height // b, width // b)


def _image_shape(x: Value, blocksize: int, mode: str, *divisors: int) -> tuple[int, ...]:
    one_of("mode", mode, "DCR", "CRD")
    require_shape("the input", x, "N", "C", "H", "W")
    if blocksize < 1 or any(size % step for size, step in zip(x.shape, divisors, strict=True)):
        raise RefnxError(f"{list(x.shape)} does not divide into blocks of {blocksize}")
    checked_shape([n or blocksize**2 for n in x.shape])
    return x.shape


def identity_node(source: str, result: str, name: str) -> Node:
    return Node("Identity", (source,), (result,), {}, name)
