"""The protocol of primitives that every engine implements, and the tensors it works on."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .conversions import convert_kernel
from .errors import OperandError
from .formats import F64, Format
from .rounding import round_rational
from .views import broadcast, ensure_array

Array = NDArray[Any]
Number = int | float | Fraction


class Engine(Protocol):
    """The primitives. The tensors of one call share their format."""

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        """A tensor from patterns in `format.storage`. It may share their memory."""

    def to_bits(self, x: Tensor) -> Array:
        """The patterns, in `format.storage`."""

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        """The elementwise primitive of that name in `softfloat`, with broadcasting."""

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        """`equal`, `less` or `less_equal`, with broadcasting."""

    def convert(self, x: Tensor, format: Format) -> Tensor: ...

    def from_integer(self, values: Array, format: Format) -> Tensor: ...

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array: ...

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        """`sum` or `max` of one tensor, or `dot` of two of one shape, along the last axis.

        That axis stays, with length 1.
        """

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        """Every `dot` of a row of `a` and a column of `b`, with its bias.

        a is [*batch, M, K], and bias and the result are [*batch, M, N]. b is [*batch, K, N] with K
        spread over `depth_axes` axes and N over the rest, so that a view of sliding windows can be
        passed without a copy.
        """


@dataclass(eq=False, slots=True)
class Tensor:
    """A floating-point tensor. Only its engine knows what an element of `data` means.

    Nothing changes a tensor, or writes to `data`. Each operator here is one primitive, so a formula
    rounds as written.
    """

    engine: Engine
    format: Format
    data: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    def move(self, function: Callable[..., Any], *others: Tensor) -> Tensor:
        """function(self, *others), for a NumPy function that only moves elements."""
        moved = function(self.data, *[other.data for other in self._operands(others)])
        return Tensor(self.engine, self.format, ensure_array(moved))

    def reshape(self, *shape: int) -> Tensor:
        return Tensor(self.engine, self.format, self.data.reshape(shape))

    def transpose(self, *axes: int) -> Tensor:
        return Tensor(self.engine, self.format, self.data.transpose(axes))

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        if (sizes := tuple(shape)) == self.data.shape:
            return self
        return Tensor(self.engine, self.format, broadcast(self.data, sizes))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(self.engine, self.format, ensure_array(self.data[index]))

    def constant(self, value: Number) -> Tensor:
        """`value` rounded to this tensor's format."""
        pattern = _float_pattern(value) if isinstance(value, float) else value
        return self.engine.from_bits(_constant_bits(pattern, self.format), self.format)

    def to(self, format: Format) -> Tensor:
        return (
            self
            if format is self.format or format == self.format
            else self.engine.convert(self, format)
        )

    def apply(self, name: str, *others: Tensor | Number) -> Tensor:
        return self.engine.apply(name, self, *self._operands(others))

    def compare(self, name: str, other: Tensor | Number) -> Array:
        return self.engine.compare(name, self, *self._operands([other]))

    def sum(self) -> Tensor:
        return self.engine.reduce("sum", self)

    def max(self) -> Tensor:
        return self.engine.reduce("max", self)

    def dot(self, other: Tensor) -> Tensor:
        return self.engine.reduce("dot", self, *self._operands([other.broadcast_to(self.shape)]))

    def __add__(self, other: Tensor | Number) -> Tensor:
        return self.apply("add", other)

    def __sub__(self, other: Tensor | Number) -> Tensor:
        return self.apply("sub", other)

    def __mul__(self, other: Tensor | Number) -> Tensor:
        return self.apply("mul", other)

    def __truediv__(self, other: Tensor | Number) -> Tensor:
        return self.apply("div", other)

    def __neg__(self) -> Tensor:
        return self.apply("neg")

    def __abs__(self) -> Tensor:
        return self.apply("absolute")

    def _operands(self, others: Sequence[Tensor | Number]) -> list[Tensor]:
        tensors = []
        for other in others:
            if not isinstance(other, Tensor):
                other = self.constant(other)
            elif other.format is not self.format and other.format != self.format:
                raise OperandError(f"types differ: {self.format.name} and {other.format.name}")
            tensors.append(other)
        return tensors


def _float_pattern(value: float) -> bytes:
    # Reading the bytes keeps the FPU, and so its rounding and flush modes, out of the conversion.
    return struct.pack("<d", value)


@lru_cache(maxsize=1024)
def _constant_bits(value: bytes | int | Fraction, format: Format) -> Array:
    if isinstance(value, bytes):
        bits = convert_kernel(int.from_bytes(value, "little", signed=True), F64, format)
    else:
        bits = round_rational(Fraction(value), format)
    result = np.array(bits, np.int64).astype(format.storage)
    result.flags.writeable = False
    return result
