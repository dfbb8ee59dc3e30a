"""Which recorded calls share one pass over their tensors, a few rows at a time.

No rounding changes: each call still writes its result, but to memory that stays in the cache.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import gcd, prod

from ..arena import Buffer
from ..library import library
from .tape import Entry, Place

# In elements: what a pass takes at once, the longest row that it takes, and what repays a thread.
_AT_ONCE, _LONGEST_ROW, _WORTH_A_THREAD = 4096, 1 << 17, 16_000
# How many basic operations an elementary function costs.
_ELEMENTARY = 8


@dataclass(eq=False)
class Group:
    entries: list[Entry] = field(default_factory=list)
    # As in refnx_group. With no rows, it is one call that shares its work out by itself.
    rows: int = 0
    # The elements of its largest tensor.
    largest: int = 0
    # The buffers that it writes, and whether one call writes all of each.
    written: dict[Buffer, bool] = field(default_factory=dict)
    touched: set[Buffer] = field(default_factory=set)

    @property
    def rows_at_once(self) -> int:
        return max(_AT_ONCE * self.rows // self.largest, 1)

    def threads(self, most: int) -> int:
        if not self.rows:
            return most
        return min(most, self.rows, sum(map(_cost, self.entries)) // _WORTH_A_THREAD + 1)

    def precedes(self, entry: Entry) -> bool:
        """Whether the call must come after it."""
        return entry.written in self.touched or not self.written.keys().isdisjoint(entry.buffers)

    def take(self, entry: Entry, threads: int) -> bool:
        """Add the call if it fits. An empty group takes any."""
        *operands, out = entry.places
        rows = gcd(self.rows, prod(out.shape)) if _goes_by_rows(entry) else 0
        largest = max(self.largest, prod(operands[0].shape), prod(out.shape))
        if self.entries:
            if not rows or not self.rows or entry.written in self.touched:
                return False
            for place in operands:
                if isinstance(place.memory, Buffer) and place.memory in self.written:
                    if not self.written[place.memory]:
                        return False
                    rows = gcd(rows, _separate_parts(place.merged(), place.memory.size))
            if largest > _AT_ONCE and (rows < 4 * threads or largest > rows * _LONGEST_ROW):
                return False
        self.entries.append(entry)
        self.touched.update(entry.buffers)
        self.rows, self.largest = rows, largest
        merged = out.merged()
        whole = (
            merged.strides == (out.itemsize,)
            and merged.shape[0] * out.itemsize == entry.written.size
        )
        self.written[entry.written] = whole
        return True


def grouped(tape: Iterable[Entry], threads: int) -> list[Group]:
    groups = [Group()]
    for entry in tape:
        if groups[-1].take(entry, threads):
            continue
        # A small call that does not depend on the last group goes before it, and leaves it open.
        early = prod(entry.places[-1].shape) < groups[-1].largest and not groups[-1].precedes(entry)
        early = early and _goes_by_rows(entry)
        if not (early and len(groups) > 1 and groups[-2].take(entry, threads)):
            groups.insert(len(groups) - early, group := Group())
            group.take(entry, threads)
    return [group for group in groups if group.entries]


def _goes_by_rows(entry: Entry) -> bool:
    source = entry.places[0]
    if entry.call.kernel == "copy":
        # A large transposition has a kernel of its own.
        return source.strides[-1] in (0, source.itemsize) or prod(source.shape) <= _AT_ONCE
    return entry.call.kernel in ("map", "reduce")


def _separate_parts(place: Place, size: int) -> int:
    """Into how many parts a view splits, each within the same part of a buffer of `size` bytes."""
    reaches = [(n - 1) * step for n, step in zip(place.shape[1:], place.strides[1:], strict=True)]
    low = place.offset + sum(reach for reach in reaches if reach < 0)
    high = place.offset + sum(reach for reach in reaches if reach > 0)
    count, stride = place.shape[0], place.strides[0]
    return count if count * stride == size and low >= 0 and high < stride else 1


def _cost(entry: Entry) -> int:
    code = library().code
    elementary = entry.call.kernel == "map" and code(entry.call.variant) >= code("map_pow")
    return prod(entry.places[0].shape) * (_ELEMENTARY if elementary else 1)
