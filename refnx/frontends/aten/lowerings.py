"""How a function becomes the lowering of an ATen operator.

It gets a `Call`, and then the operator's own arguments with the tensors on the meta device. It may
write nodes with `Ref`s, or call other operators on the tensors. For each result it returns a `Ref`,
a tensor or None, which is then cast to the result's type.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import torch

from softfloat.protocol import Array

from .tensors import NARROW, working_type
from .writer import Ref, Scalar, Writer, holds

Function = TypeVar("Function", bound=Callable[..., Any])


class Tensors(Protocol):
    """What the tensors of a PyTorch program hold."""

    writer: Writer
    # Whether the program really runs, so that the types of its results are the device's own.
    live: bool

    def read(self, x: torch.Tensor) -> Ref: ...

    def write(self, x: torch.Tensor, value: Ref) -> None: ...

    def peek(self, x: torch.Tensor) -> Array:
        """Its values, for a shape or a branch that depends on them."""


@dataclass(frozen=True)
class Call:
    tensors: Tensors
    # What the operator returns. Only shapes and types may be used.
    result: Any = None
    # The arguments that were given, by their names in the operator's schema.
    named: Mapping[str, Any] = field(default_factory=dict)

    @property
    def writer(self) -> Writer:
        return self.tensors.writer

    def __call__(self, x: torch.Tensor) -> Ref:
        return self.tensors.read(x)

    def optional(self, x: torch.Tensor | None) -> Ref | None:
        return None if x is None else self(x)

    def tensor(self, value: Ref, shape: Sequence[int]) -> torch.Tensor:
        """For further operators to be called on."""
        x = torch.empty(shape, dtype=value.dtype, device="meta")
        self.tensors.write(x, value)
        return x

    def constant(self, array: Array) -> torch.Tensor:
        return self.tensor(self.writer.constant(array), array.shape)

    def operands(
        self, dtype: torch.dtype, *values: torch.Tensor | Scalar, steps: int = 1
    ) -> list[Ref]:
        """The operands of an elementwise formula of so many steps, promoted to one type.

        For a narrow `dtype` that is f32, unless one node of that type can do all the work. Kernels
        differ in whether they round a scalar to the narrow type first.
        """

        def wider(x: torch.Tensor | Scalar) -> bool:
            if isinstance(x, Scalar):
                return not holds(dtype, x)
            return bool(x.is_floating_point() and x.dtype != dtype)

        widen = dtype in NARROW and (steps > 1 or any(map(wider, values)))
        work, refs = working_type(dtype) if widen else dtype, []
        for x in values:
            ref = self.writer.scalar(x, work) if isinstance(x, Scalar) else self(x)
            refs.append(ref.to(work).may_round(dtype) if wider(x) else ref.to(work))
        return refs


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    # Whether its results' shapes depend on values. It then gets no result, and returns tensors.
    dynamic: bool = False
    # From its named arguments to its result, where PyTorch's own rule wants a certain layout.
    result: Callable[[Mapping[str, Any]], torch.Tensor] | None = None


# By the operator's name, as `add`, or that of one overload, as `max.dim`.
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, **options: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(function, **options)))
        return function

    return register
