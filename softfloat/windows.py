"""The geometry of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .protocol import Array


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis in each field."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    def __post_init__(self) -> None:
        fields = {"kernel": self.kernel, "strides": self.strides, "dilations": self.dilations}
        for name, values in fields.items():
            if len(values) != len(self.kernel) or min(values, default=0) < 1:
                raise ValueError(
                    f"{name} must be {len(self.kernel)} positive integers, got {list(values)}"
                )
        if len(self.before) != len(self.kernel) or len(self.after) != len(self.kernel):
            raise ValueError(f"padding must have two entries for each of {len(self.kernel)} axes")

    @property
    def spans(self) -> list[int]:
        """The extent of the dilated kernel."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def slide(self, data: Array, fill: Array) -> Array:
        """[N, C, *space] padded with `fill`, as a view [N, C, *kernel, *positions]."""
        rank, space = len(self.kernel), data.shape[2:]
        if min(*self.before, *self.after) < 0:
            raise ValueError(f"padding cannot be negative, got {[*self.before, *self.after]}")
        padded = [b + n + a for b, n, a in zip(self.before, space, self.after, strict=True)]
        if any(size < span for size, span in zip(padded, self.spans, strict=True)):
            raise ValueError(f"the kernel spans {self.spans}, more than the padded input {padded}")
        if tuple(padded) != space:
            inside: list[Any] = [slice(b, b + n) for b, n in zip(self.before, space, strict=True)]
            canvas = np.full((*data.shape[:2], *padded), fill)
            canvas[(..., *inside)] = data
            data = canvas
        axes = tuple(range(2, 2 + rank))
        view = sliding_window_view(data, self.spans, axes)
        steps: list[Any] = [slice(None, None, step) for step in (*self.strides, *self.dilations)]
        return np.asarray(view[(..., *steps)].transpose(0, 1, *(a + rank for a in axes), *axes))
