"""The kernel calls that a computation would make, and the memory that each reads and writes."""

from dataclasses import dataclass
from typing import NamedTuple

from softfloat.protocol import Array
from softfloat.views import Sizes

from ..arena import Buffer
from ..calls import Call


class NotRecordable(BaseException):
    """The computation reads values that only a run will have. No operator's handler catches it."""


@dataclass(eq=False, slots=True)
class Place:
    """A strided view, in bytes, of a buffer or of a constant that it keeps alive."""

    memory: Buffer | Array
    offset: int
    shape: Sizes
    strides: Sizes
    itemsize: int

    def merged(self) -> "Place":
        """The same elements in the same order, with as few axes as can be, and at least one."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if shape and strides[-1] == size * stride:
                shape[-1], strides[-1] = shape[-1] * size, stride
            elif size != 1:
                shape.append(size)
                strides.append(stride)
        sizes, steps = tuple(shape or [1]), tuple(strides or [self.itemsize])
        return Place(self.memory, self.offset, sizes, steps, self.itemsize)


class Entry(NamedTuple):
    call: Call
    # The operands, and then the result, which is always in a buffer.
    places: list[Place]

    @property
    def buffers(self) -> list[Buffer]:
        return [place.memory for place in self.places if isinstance(place.memory, Buffer)]

    @property
    def written(self) -> Buffer:
        memory = self.places[-1].memory
        assert isinstance(memory, Buffer)
        return memory
