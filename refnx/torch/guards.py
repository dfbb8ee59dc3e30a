"""Tensors with guard values around them, which show a kernel's reads and writes out of bounds."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from softfloat.protocol import Array

from ..frontends.aten.filling import EMPTY
from ..frontends.aten.tensors import as_bits, to_torch

LAYOUTS = ("transposed", "sliced", "strided", "offset", "expanded", "channels-last")
# Repeated, these 16 bits are a NaN in every float type. An argument's differ from a result's, so
# that a NaN which is read from one guard shows when it is written to another.
ARGUMENT_NAN, RESULT_NAN = -1, 0x7FF5
# And these are large and finite, for a maximum that drops NaNs.
LARGE = 0x7B7B
# A guard holds a block of rows, within these numbers of bytes. Both keep any alignment.
_ROWS, _LEAST, _MOST = 128, 1 << 14, 1 << 22
# A kernel that allocates in a loop would fill the memory with guards.
_MOST_ALLOCATIONS = 200
_ZEROS = ("zeros", "zeros_like", "new_zeros")


class Guarded:
    """`tensor` has a storage of its own, which lies in the middle of a larger allocation."""

    def __init__(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        offset: int,
        dtype: torch.dtype,
        device: torch.device,
        pattern: int,
    ) -> None:
        span = offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        size = span * dtype.itemsize * (0 not in shape)
        wanted = _ROWS * dtype.itemsize * max(strides, default=1)
        self._start = -(-min(max(wanted, _LEAST), _MOST) // _LEAST) * _LEAST
        self._end, self._pattern = self._start + size, pattern
        self._whole = torch.full(
            [self._start + -(-size // 2)], pattern, dtype=torch.int16, device=device
        )
        storage = self._whole.untyped_storage()[self._start : self._end]
        self.tensor = torch.empty(0, dtype=dtype, device=device).set_(
            storage, offset, shape, strides
        )

    def snapshot(self) -> torch.Tensor:
        return self._whole.clone()

    def written_outside(self) -> str:
        """Where, or "" if nowhere."""
        before, after = self._whole[: self._start // 2], self._whole[-(-self._end // 2) :]
        sides = {"before": before.flip(0), "past": after} if self._stray(before, after) else {}
        for side, guard in sides.items():
            if len(places := (guard != self._pattern).nonzero()):
                count = int(places[-1]) * 2 // self.tensor.element_size() + 1
                end = "start" if side == "before" else "end"
                return f"up to {count} element{'s' * (count > 1)} {side} the {end} of"
        return ""

    def _stray(self, *guards: torch.Tensor) -> bool:
        return any(tuple(map(int, guard.aminmax())) != (self._pattern,) * 2 for guard in guards)


def placed(
    array: Array, layout: str, like: torch.Tensor, device: torch.device, pattern: int
) -> Guarded:
    """With no `layout`, its axes lie in memory in the order of those of `like`."""
    strides, offset = _strides(array, layout, like), int(layout == "offset")
    guarded = Guarded(array.shape, strides, offset, like.dtype, device, pattern)
    fill(guarded, array)
    return guarded


def fill(guarded: Guarded, array: Array) -> None:
    once = tuple(slice(None if step else 1) for step in guarded.tensor.stride())
    as_bits(guarded.tensor.detach())[once].copy_(as_bits(to_torch(array[once])))


def applies(layout: str, shape: Sequence[int]) -> bool:
    least = {"transposed": 2, "sliced": 2, "channels-last": 3}.get(layout, 1)
    return len(shape) >= least and prod(shape) > 1


def _strides(array: Array, layout: str, like: torch.Tensor) -> list[int]:
    order, sizes = list(range(array.ndim)), list(array.shape)
    if not layout and not like.is_contiguous() and 0 not in like.stride():
        order.sort(key=lambda axis: -like.stride(axis))
    elif layout == "transposed":
        order[-2:] = order[:-3:-1]
    elif layout == "channels-last":
        order.append(order.pop(1))
    elif layout == "sliced":
        sizes[-1] += 3
    strides, step = [0] * array.ndim, 2 if layout == "strided" else 1
    for axis in reversed(order):
        repeated = (
            layout == "expanded" and sizes[axis] > 1 and (array == array.take([0], axis)).all()
        )
        if not repeated:
            strides[axis], step = step, step * max(sizes[axis], 1)
    return strides


class GuardedAllocations(TorchDispatchMode):  # type: ignore[misc]
    """Puts guards around what `torch.empty` and `torch.zeros` give, and into the former."""

    def __init__(self, device: torch.device, pattern: int) -> None:
        super().__init__()
        self._device, self._pattern = device, pattern
        self.made: list[Guarded] = []

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        x = operator(*args, **kwargs or {})
        name = getattr(operator, "__name__", "").partition(".")[0]
        if name not in _ZEROS and name not in EMPTY.split():
            return x
        # PyTorch resizes empty and scalar tensors in place, which a guarded one would not survive.
        plain = type(x) is torch.Tensor and x.layout == torch.strided and x.ndim and x.numel()
        if not plain or x.device != self._device or "out" in (kwargs or {}):
            return x
        if len(self.made) == _MOST_ALLOCATIONS:
            return x
        self.made.append(Guarded(x.shape, x.stride(), 0, x.dtype, x.device, self._pattern))
        # Autograd may take over the tensor that it is given.
        result = self.made[-1].tensor.detach()
        return result.zero_() if name in _ZEROS else result
