"""ONNX's attributes for sliding windows, which convolutions and pools share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from softfloat.protocol import Array
from softfloat.windows import Window

from ..errors import RefnxError, one_of
from ..graph.limits import require_size


def require_one_padding(auto_pad: str, pads: Sequence[int] | None) -> None:
    if auto_pad not in ("NOTSET", "") and any(pads or ()):
        raise RefnxError("pads and auto_pad cannot both be given")


def explicit_window(
    space: Sequence[int],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Window:
    """The window before any automatic padding."""
    rank = len(kernel)
    if len(space) != rank or not rank:
        raise RefnxError(f"a kernel of {list(kernel)} does not fit the spatial sizes {list(space)}")
    one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require_one_padding(auto_pad, pads)
    pads = pads or [0] * 2 * rank
    return Window(kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])


def with_total_padding(window: Window, totals: Sequence[int], auto_pad: str) -> Window:
    """An odd total leaves its extra at the end for SAME_UPPER, and otherwise at the start."""
    less = [total // 2 for total in totals]
    more = [total - total // 2 for total in totals]
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return replace(window, before=before, after=after)


def window_of(attributes: Mapping[str, Any], space: Sequence[int], kernel: Sequence[int]) -> Window:
    """A convolution's or a pool's, from its attributes: with auto_pad, and before ceil_mode.

    auto_pad overrides pads, as it does in ONNX Runtime's pools and in onnx.reference.
    """
    names = attributes.keys() & {"auto_pad", "dilations", "pads", "strides"}
    given = {name: attributes[name] for name in names}
    if given.get("auto_pad", "") not in ("NOTSET", ""):
        given.pop("pads", None)
    window, auto_pad = explicit_window(space, kernel, **given), given.get("auto_pad", "")
    if auto_pad.startswith("SAME"):
        axes = zip(space, window.strides, window.spans, strict=True)
        totals = [max((size - 1) // step * step + span - size, 0) for size, step, span in axes]
        window = with_total_padding(window, totals, auto_pad)
    require_window((1, 1, *space), window)
    return window


def tap_counts(
    window: Window, space: Sequence[int], outputs: Sequence[int], *, padding: bool
) -> Array:
    """For each output, how many taps fall on the input, or on it and the window's padding."""
    counts = []
    for axis, size in enumerate(space):
        taps = np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]
        indices = np.arange(outputs[axis])[:, None] * window.strides[axis] + taps
        low, high = (-window.before[axis], size + window.after[axis]) if padding else (0, size)
        counts.append(((indices >= low) & (indices < high)).sum(axis=1))
    return np.asarray(reduce(np.multiply.outer, counts))


def for_ceil_mode(window: Window, space: Sequence[int]) -> Window:
    """With the end padding that ceil_mode needs. No window starts in that padding."""
    after = []
    for axis, size in enumerate(space):
        stride, span, end = window.strides[axis], window.spans[axis], window.before[axis] + size
        last = -((span - end - window.after[axis]) // stride) * stride
        last -= stride * (last >= end)
        after.append(max(last + span - end, 0))
    return replace(window, after=after)


def require_window(shape: Sequence[int], window: Window, *, copied: bool = False) -> list[int]:
    """The output's spatial sizes, once the padded input [N, C, ...] is known not to be too large.

    With `copied`, neither are all the windows together.
    """
    sizes = window.positions(shape[2:])
    require_size((*shape[:2], *window.padded(shape[2:])))
    if copied:
        require_size((*window.kernel, *sizes))
    return sizes
