"""The geometry of sliding windows, shared by convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .errors import OperandError
from .protocol import Array
from .views import strided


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
                raise OperandError(
                    f"{name} must be {len(self.kernel)} positive integers, got {list(values)}"
                )
        if len(self.before) != len(self.kernel) or len(self.after) != len(self.kernel):
            raise OperandError(f"padding must have two entries for each of {len(self.kernel)} axes")

    @cached_property
    def spans(self) -> list[int]:
        """The extent of the dilated kernel."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def padded(self, space: Sequence[int]) -> list[int]:
        return [b + n + a for b, n, a in zip(self.before, space, self.after, strict=True)]

    def positions(self, space: Sequence[int]) -> list[int]:
        """How many windows fit along each axis."""
        axes = zip(self.padded(space), self.spans, self.strides, strict=True)
        return [max((size - span) // stride + 1, 0) for size, span, stride in axes]

    def transposed_sizes(self, space: Sequence[int]) -> list[int]:
        """The extent that so many windows cover along each axis, less the padding."""
        axes = zip(space, self.strides, self.spans, self.before, self.after, strict=True)
        return [(n - 1) * stride + span - before - after for n, stride, span, before, after in axes]

    def slide(self, data: Array, fill: Array) -> Array:
        """[N, C, *space] padded with `fill`, as a view [N, C, *kernel, *positions]."""
        space = data.shape[2:]
        if min(*self.before, *self.after) < 0:
            raise OperandError(f"padding cannot be negative, got {[*self.before, *self.after]}")
        padded, positions = self.padded(space), self.positions(space)
        if min(positions) < 1:
            raise OperandError(
                f"the kernel spans {self.spans}, more than the padded input {padded}"
            )
        if tuple(padded) != space:
            inside: list[Any] = [slice(b, b + n) for b, n in zip(self.before, space, strict=True)]
            canvas = np.empty_like(data, order="C", shape=(*data.shape[:2], *padded))
            canvas[(..., *inside)] = data
            for axis, part in enumerate(inside, 2):
                canvas[(*[slice(None)] * axis, slice(part.start))] = fill
                canvas[(*[slice(None)] * axis, slice(part.stop, None))] = fill
            data = canvas
        shape = (*data.shape[:2], *self.kernel, *positions)
        steps = zip(shape[2:], data.strides[2:] * 2, (*self.dilations, *self.strides), strict=True)
        # An axis of one element may have a step too large for a stride.
        strides = [stride * step if size > 1 else 0 for size, stride, step in steps]
        return strided(data, shape, (*data.strides[:2], *strides))
