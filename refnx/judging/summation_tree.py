"""One kernel's order of additions at one length: computing by it, and saying it in words."""

from dataclasses import dataclass, field
from functools import lru_cache
from zlib import crc32

import numpy as np

from softfloat.formats import F32, F64, Format
from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from ..graph.values import to_array

# A partial sum goes by the index of its first term, and (i, j) with i < j adds sum j to sum i.
# They are listed in postorder, sum i before sum j, so that equal trees have equal lists.
Additions = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class SummationTree:
    additions: Additions = field(repr=False)
    # What products are rounded to, or None if they are all exact or there are none.
    products: Format | None = None
    # The terms whose products are not rounded, since a fused multiply-add takes them.
    fused: frozenset[int] = field(default=frozenset(), repr=False)
    # Whether an accumulator starts at +0, so that the sum of negative zeros is +0.
    from_zero: bool = True

    @property
    def length(self) -> int:
        return len(self.additions) + 1

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, accumulator: Format) -> Tensor:
        """a @ b, and then the bias. The operands are f32 or narrower, so f64 holds each product."""
        if a.shape[-1] != self.length:
            raise RefnxError(
                f"this order was found for sums of {self.length} terms, "
                f"and says nothing about sums of {a.shape[-1]}"
            )
        left, right, last = (to_array(x.to(F64)) for x in (a, b, bias))
        right = right.reshape(*left.shape[:-2], self.length, last.shape[-1])
        sums: dict[int, Array] = {}

        def take(i: int) -> Array:
            if i in sums:
                return sums.pop(i)
            product: Array = left[..., i, None] * right[..., None, i, :]
            if i in self.fused:
                return product
            return _rounded(product, self.products or accumulator)

        with np.errstate(all="ignore"):
            for i, j in self.additions:
                sums[i] = _added(take(i), take(j), accumulator)
            zero = 0.0 if self.from_zero else -0.0
            total = _added(take(0), np.where(last == 0, zero, last), accumulator)
        return a.engine.from_bits(total.view(np.uint64), F64).to(a.format)

    def __str__(self) -> str:
        order = _in_words(self.additions) or _irregular(self.additions)
        if not self.products:
            return order
        if not self.fused:
            kind = "" if self.products == F32 else f" to {self.products}"
            return f"{order}; products rounded{kind}"
        # One addition can fuse only one product, so the other of a pair must be rounded.
        chances = sum(min(sizes) == 1 for sizes in _sizes(self.additions))
        share = "" if len(self.fused) >= chances else f" for {len(self.fused)} of the terms"
        return f"{order}; fused multiply-add{share}"


def _rounded(x: Array, format: Format) -> Array:
    """To nearest even, and still held in f64."""
    if format == F64:
        return x
    unit = np.maximum(np.frexp(x)[1] - format.precision, format.lowest_exponent)
    x = np.ldexp(np.rint(np.ldexp(x, -unit)), unit)
    return np.asarray(np.where(np.abs(x) < 2.0 ** (format.bias + 1), x, x * np.inf))


def _added(x: Array, y: Array, format: Format) -> Array:
    """x + y rounded once: TwoSum's error rounds it to odd in f64, so no double rounding shows."""
    total: Array = x + y
    if format == F64:
        return total
    of_y = total - x
    error = (x - (total - of_y)) + (y - of_y)
    bits, inexact = total.view(np.int64), np.abs(error) > 0
    odd = (bits - (inexact & ((error < 0) != (total < 0)))) | inexact
    return _rounded(odd.view(np.float64), format)


def _sizes(additions: Additions) -> list[tuple[int, int]]:
    """For each addition, how many terms its two sides hold."""
    held, sizes = [1] * (len(additions) + 1), []
    for i, j in additions:
        sizes.append((held[i], held[j]))
        held[i] += held[j]
    return sizes


def _depth(additions: Additions) -> int:
    depths = [0] * (len(additions) + 1)
    for i, j in additions:
        depths[i] = max(depths[i], depths[j]) + 1
    return depths[0]


def _irregular(additions: Additions) -> str:
    checksum = crc32(repr(additions).encode())
    return f"an irregular tree of depth {_depth(additions)} (checksum {checksum:08x})"


@lru_cache(maxsize=256)
def _in_words(additions: Additions) -> str | None:
    """The shortest description, or None if the tree has no regular one."""
    count, sizes = len(additions), _sizes(additions)
    tail = 0
    while tail < count and additions[-1 - tail] == (0, count - tail) and sizes[-1 - tail][1] == 1:
        tail += 1
    if tail == count:
        return "term by term"
    if additions == tuple((j - 1, j) for j in range(count, 0, -1)):
        return "term by term from the last"
    if _depth(additions) == count.bit_length():
        if all(j - i == size for (i, j), (size, _) in zip(additions, sizes, strict=True)):
            return "pairwise"
        if all(j - i == 1 << j.bit_length() - 1 for i, j in additions):
            return "folded in half"
    # A block or a lane ends where the first sum takes in another sum, and not just a term.
    ends = [
        max(pair) for (i, _), pair in zip(additions, sizes, strict=True) if not i and pair[1] > 1
    ]
    found = [_in_parts(additions, largest) for largest in ends[:12]]
    if tail and (head := _in_words(additions[:-tail])):
        found.append(f"{head}, then the last {tail} term by term")
    return min(filter(None, found), key=len, default=None)


def _in_parts(additions: Additions, largest: int) -> str | None:
    """As blocks or interleaved lanes, if the subtrees of up to `largest` terms are such."""
    length = len(additions) + 1
    inner: dict[int, list[tuple[int, int]]] = {i: [] for i in range(length)}
    outer = []
    for (i, j), sizes in zip(additions, _sizes(additions), strict=True):
        if sum(sizes) <= largest:
            inner[i] += [*inner.pop(j), (i, j)]
        else:
            outer.append((i, j))
    parts = [sorted([first, *(j for _, j in inner[first])]) for first in inner]
    *most, last = (_in_words(_renumbered(inner[first])) for first in inner)
    across = _in_words(_renumbered(outer))
    if len(set(most)) != 1 or not (most[0] and last and across):
        return None
    within, across = (f"({text})" if "," in text else text for text in (most[0], across))
    if last != most[0] and len(parts[-1]) > 2:
        within += f" (the last of them: {last.replace(most[0] + ',', 'likewise,')})"
    if all(part[-1] - part[0] == len(part) - 1 for part in parts):
        even = all(len(part) == largest for part in parts[:-1])
        size = largest if even else f"up to {largest}"
        return f"blocks of {size} {within}, then the blocks {across}"
    if all(part == list(range(lane, length, len(parts))) for lane, part in enumerate(parts)):
        return f"{len(parts)} lanes {within}, then the lanes {across}"
    return None


def _renumbered(additions: list[tuple[int, int]]) -> Additions:
    rank = {i: n for n, i in enumerate(sorted({i for pair in additions for i in pair}))}
    return tuple((rank[i], rank[j]) for i, j in additions)
