"""Matrix products and convolutions: recipes in which every output is one `dot`."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from math import prod

import numpy as np

from .errors import OperandError
from .protocol import Array, Tensor
from .views import broadcast_shape
from .windows import Window


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b by NumPy's rules of shape. `bias` broadcasts to the result, for matrices only."""
    check_matmul(a.shape, b.shape)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if b.ndim == 2 and a.ndim != 2:
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return _batched_matmul(a, b.broadcast_to((*batch, *b.shape[-2:])), bias, len(batch), 1)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int) -> Tensor:
    """x [N, C, *space] with weight [M, C / groups, *kernel]. Padding is a term of value +0."""
    check_conv(x.shape, weight.shape, window, groups)
    filters, depth = weight.shape[:2]
    windows = x.move(window.slide, x.constant(0))
    windows = windows.reshape(x.shape[0], groups, depth, *windows.shape[2:])
    rows = weight.reshape(groups, filters // groups, prod(weight.shape[1:]))
    result = _batched_matmul(
        rows, windows, _grouped_bias(bias, filters, groups), 2, weight.ndim - 1
    )
    return result.reshape(x.shape[0], filters, *windows.shape[-len(window.kernel) :])


def conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    """x [N, C, *space] with weight [C, M / groups, *kernel]. Only terms that exist are summed.

    The window's padding is cut from the full result; negative padding extends it.
    """
    _check_filters(x.shape, weight.shape, window, groups)
    batch, channels, *space = x.shape
    if channels != weight.shape[0]:
        raise OperandError(f"the input has {channels} channels, but weight takes {weight.shape[0]}")
    depth, width, rank = channels // groups, weight.shape[1], len(space)
    sizes = window.transposed_sizes(space)
    if min(sizes) < 1:
        raise OperandError(f"the padding leaves an output of size {sizes}")
    column = _grouped_bias(bias, width * groups, groups)
    x = x.reshape(batch, groups, depth, *space)
    weight = weight.move(lambda w: w.reshape(groups, depth, *w.shape[1:]).swapaxes(1, 2))
    slices, pieces = [], []
    for phases in product(*(_phases(window, i, space[i], sizes[i]) for i in range(rank))):
        taps, outputs, sources = zip(*phases, strict=True)
        rows = weight.move(partial(_gathered, [chosen[:, None] for chosen in taps]))
        rows = rows.reshape(groups, width, depth * prod(map(len, taps)))
        piece = _batched_matmul(rows, x.move(partial(_gathered, sources)), column, 2, 1 + rank)
        pieces.append(piece.reshape(batch, groups * width, *map(len, outputs)))
        slices.append([slice(run.start, run.stop, run.step) for run in outputs])

    def assemble(*parts: Array) -> Array:
        whole = np.empty_like(parts[0], order="C", shape=(batch, groups * width, *sizes))
        for index, part in zip(slices, parts, strict=True):
            whole[:, :, *index] = part
        return whole

    return pieces[0].move(assemble, *pieces[1:])


def _batched_matmul(
    a: Tensor, b: Tensor, bias: Tensor | None, batch_axes: int, depth: int
) -> Tensor:
    # No sum is an exact -0, so adding +0 changes only a tensor core's result that underflowed.
    bias = a.constant(0) if bias is None else bias
    if (a.format, a.format) != (b.format, bias.format):
        raise OperandError(f"types differ: {a.format.name}, {b.format.name} and {bias.format.name}")
    batch = b.shape[:batch_axes]
    shape = (*batch, a.shape[-2], prod(b.shape[batch_axes + depth :]))
    a = a.broadcast_to((*batch, *a.shape[-2:]))
    return a.engine.matmul(a, b, bias.broadcast_to(shape), depth)


def check_matmul(a: Sequence[int], b: Sequence[int]) -> None:
    """Refuse shapes whose inner sizes differ."""
    if not a or not b or a[-1] != b[max(len(b) - 2, 0)]:
        raise OperandError(f"cannot multiply shapes {list(a)} and {list(b)}")


def check_conv(x: Sequence[int], weight: Sequence[int], window: Window, groups: int) -> None:
    """Refuse shapes that do not make a convolution."""
    _check_filters(x, weight, window, groups)
    if x[1] != weight[1] * groups:
        raise OperandError(
            f"the input has {x[1]} channels, but weight {list(weight)} "
            f"in {groups} group(s) takes {weight[1] * groups}"
        )


def _check_filters(x: Sequence[int], weight: Sequence[int], window: Window, groups: int) -> None:
    if len(x) != len(weight) or list(weight[2:]) != list(window.kernel):
        raise OperandError(
            f"input {list(x)} and weight {list(weight)} "
            f"do not fit a kernel of {list(window.kernel)}"
        )
    if groups < 1 or weight[0] % groups:
        raise OperandError(f"weight {list(weight)} cannot be split into {groups} groups")


def _grouped_bias(bias: Tensor | None, filters: int, groups: int) -> Tensor | None:
    if bias is None:
        return None
    if bias.shape != (filters,):
        raise OperandError(f"bias must have shape [{filters}], got {list(bias.shape)}")
    return bias.reshape(groups, filters // groups, 1)


def _phases(
    window: Window, axis: int, inputs: int, outputs: int
) -> Sequence[tuple[Array, range, Array]]:
    """The polyphase split of one axis: (taps, the outputs that use just those taps, inputs)."""
    stride = window.strides[axis]
    offsets = np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]
    phases = []
    for phase in range(min(stride, outputs)):
        members = range(phase, outputs, stride)
        taps = np.flatnonzero((phase - offsets) % stride == 0)
        # Member j reads input first + j through each of these taps, where that input exists.
        first = (phase - offsets[taps]) // stride
        cuts = np.clip([0, *-first, *(inputs - first), len(members)], 0, len(members))
        for start, end in pairwise(sorted(set(cuts.tolist()))):
            in_range = (first + start >= 0) & (first + start < inputs)
            phases.append(
                (taps[in_range], members[start:end], first[in_range, None] + np.arange(start, end))
            )
    return phases


def _gathered(sources: Sequence[Array], data: Array) -> Array:
    """[N, groups, C, *space] as [N, groups, C, *taps of each axis, *outputs of each axis]."""
    for axis, source in enumerate(sources):
        data = data.take(source, 3 + 2 * axis)
    return data.transpose(0, 1, 2, *range(3, data.ndim, 2), *range(4, data.ndim, 2))
