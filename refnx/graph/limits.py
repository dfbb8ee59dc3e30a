"""Limits that turn a runaway model into a quick refusal. An environment variable sets each."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path

from ..errors import RefnxError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text and not text.isdecimal():
            raise RefnxError(f"{self.variable} must be a whole number, not {text!r}")
        return int(text) if text else self.default

    def require(self, count: int) -> None:
        if count > self.value:
            raise RefnxError(
                f"{count:,} {self.unit} exceed the limit of {self.value:,}; "
                f"set {self.variable} to raise it"
            )


def _memory() -> int:
    """The bytes that the machine or its container has, where the system tells."""
    known = [1 << 62]
    with suppress(AttributeError, OSError, ValueError):
        known.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            known.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(size for size in known if size > 0)


# A node holds its operands, its result and a temporary or two, at 4 bytes an element or more.
ELEMENTS = Limit("REFNX_MAX_ELEMENTS", min(1 << 32, _memory() // 16), "elements in one tensor")
DEPTH = Limit("REFNX_MAX_DEPTH", 24, "levels of subgraphs and functions")
ITERATIONS = Limit("REFNX_MAX_ITERATIONS", 250_000, "loop iterations")
NODES = Limit("REFNX_MAX_NODES", 2_000_000, "nodes after expanding functions")
# NumPy's own limit.
MAX_RANK = 64


def element_count(shape: Iterable[int]) -> int:
    """An empty tensor's other axes count, since indices along them are still made."""
    return prod([int(size) or 1 for size in shape])


def require_size(shape: Iterable[int]) -> None:
    """Call this before making a tensor that may be far larger than the node's inputs."""
    ELEMENTS.require(element_count(shape))


def refuse_high_rank(values: Iterable[object]) -> None:
    """Call this when a node has failed. NumPy broadcasts 32 axes, and windows double the rank."""
    if (rank := max((getattr(x, "ndim", 0) for x in values), default=0)) > 16:
        raise RefnxError(f"it cannot take a tensor with {rank} axes")
