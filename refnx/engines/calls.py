"""A call to one of the reference's C kernels, as `refnx_call` in refnx.h describes it."""

from typing import NamedTuple

# The formats of the kernels that only move bits, by the bytes of an element.
BITS = {1: "uint8", 2: "uint16", 4: "int32", 8: "int64"}


class Call(NamedTuple):
    """Constants go by their names in refnx.h, in lower case and without REFNX_."""

    kernel: str
    variant: str | int
    # The bytes of an element of each operand, and then of the result.
    itemsizes: tuple[int, ...]
    source: str = "float32"
    target: str = "float32"
    arithmetic: str = "exact"
    core: tuple[str | int, ...] = ()
    depth_axes: int = 1
