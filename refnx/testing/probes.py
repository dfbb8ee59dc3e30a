"""Inputs whose sums show how a kernel adds: its accumulator, its tree and its products."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, permutations
from random import Random
from typing import Any

import numpy as np

from softfloat.formats import BF16, F16, F32, F64, Format
from softfloat.protocol import Array

from ..errors import InternalError, RefnxError
from ..graph.values import FORMAT_OF
from ..judging.summation_tree import Additions, SummationTree
from .dlpack import outputs_of
from .examples import brief

# The widest pair of powers of two in f16. In f32, _HUGE absorbs a sum of MAX_LENGTH units.
_HUGE, _UNIT = 2.0**15, 2.0**-24
MAX_LENGTH = 1 << 14
# Up to here every type counts units exactly.
_EXACT_COUNT = 1 << BF16.precision


@dataclass(frozen=True)
class ProbedKernel:
    """A kernel at one shape. It is never called at another, since its order may depend on it."""

    kernel: Callable[..., Any]
    dtype: np.dtype[Any]
    rows: int
    length: int
    # None for `sum`, which has no second operand.
    columns: int | None

    def __call__(self, a: Array, b: Array) -> Array:
        """[rows, columns] for a [rows, length] and b [length, columns]. A sum has one column."""
        arguments = (a, b) if self.columns else (a,)
        try:
            with np.errstate(all="ignore"):
                copies = (x.astype(self.dtype, order="C") for x in arguments)
                (y,) = outputs_of(self.kernel(*copies), 1)
        except InternalError:
            raise
        except Exception as error:
            raise RefnxError(f"the kernel raised {error!r}") from error
        shape = [self.rows, self.columns] if self.columns else [self.rows]
        if (y.dtype, list(y.shape)) != (self.dtype, shape):
            raise RefnxError(f"the result is {brief(y)}, not {self.dtype}{shape}")
        return y.reshape(self.rows, -1)

    def sums(self, probes: Iterable[Array], factor: float = 1) -> Array:
        """The sum of each probe's terms times `factor`. Each row of a call takes one probe."""
        b = np.full((self.length, self.columns or 1), factor, self.dtype)
        pending, sums = iter(probes), []
        while batch := list(islice(pending, self.rows)):
            a = np.zeros((self.rows, self.length), self.dtype)
            a[: len(batch)] = batch
            sums += self(a, b)[: len(batch), 0].astype(np.float64).tolist()
        return np.array(sums)

    def probe(self, places: Sequence[int] | Array, values: Any) -> Array:
        terms = np.zeros(self.length, self.dtype)
        terms[places] = values
        return terms


def find_accumulator(kernel: ProbedKernel) -> Format:
    """The narrowest format whose precision loses a term between a cancelling pair."""
    if kernel.length < 3:
        return F32
    # The range of f16 is too short for f64 to lose a term.
    for format in (BF16, F16, F32) if kernel.dtype == np.float16 else (BF16, F16, F32, F64):
        small = _HUGE * 2.0**-format.precision
        # Whichever two of the three terms meet first, one arrangement puts `small` among them.
        probes = (kernel.probe([0, 1, 2], v) for v in permutations([_HUGE, small, -_HUGE]))
        sums = kernel.sums(probes)
        if wrong := [x for x in sums if not 0 <= x <= 2 * small]:
            raise RefnxError(f"no tree fits: {_HUGE:g}, {small:g} and -{_HUGE:g} gave {wrong[0]:g}")
        if (sums != small).any():
            return format
    raise RefnxError(
        "no tree fits: it loses no small term, yet its bits are not those of exact sums, "
        "in which a zero is +0"
    )


def find_tree(kernel: ProbedKernel, accumulator: Format) -> SummationTree:
    additions = _find_additions(kernel, accumulator)
    zero = kernel.sums([np.full(kernel.length, -0.0, kernel.dtype)])[0]
    products, fused = _find_products(kernel, additions, accumulator)
    return SummationTree(additions, products, fused, from_zero=not np.signbit(zero))


def _find_additions(kernel: ProbedKernel, accumulator: Format) -> Additions:
    """Put a huge term at a pivot and its negative at another place, among units.

    The units in the smallest subtree that holds both are absorbed, and the result counts the rest.
    So places with equal counts form one of the subtrees that are added to the pivot in turn, and
    the highest count is added first. Each of those subtrees is then probed with a pivot of its own.
    """
    huge = 2.0**60 if accumulator == F64 else _HUGE
    random = Random(0)
    # For each pivot, the subtrees that it meets: their rank in time, and their own pivots.
    meets: dict[int, list[tuple[tuple[float, ...], int]]] = {0: []}
    groups: list[tuple[int, tuple[float, ...], Array]] = [(0, (), np.arange(1, kernel.length))]

    def probes() -> Iterator[Array]:
        for pivot, _, places in groups:
            units = kernel.probe(places, _UNIT)
            units[pivot] = huge
            for place in places:
                terms = units.copy()
                terms[place] = -huge
                yield terms

    for depth in count():
        if not (groups := [group for group in groups if len(group[2])]):
            break
        results, later = iter(kernel.sums(probes()) / _UNIT), []
        for pivot, rank, places in groups:
            counts = np.fromiter(results, float, len(places))
            # The subtree that is added last leaves no unit outside.
            if counts.min() != 0 or not np.isfinite(counts).all():
                raise RefnxError(
                    "no tree fits: some cancelling pair should absorb all the small terms, but "
                    f"{counts.min():g} or more were left. The accumulators may differ in width"
                )
            for left in np.unique(counts):
                members = places[counts == left]
                if left >= _EXACT_COUNT and len(members) > 1:
                    # Rounding may have merged several counts, so count again among these alone.
                    later.append((pivot, (*rank, -left), members))
                    continue
                # The first term settles a chain at once; a random one bounds the worst case.
                child = int(members[random.randrange(len(members)) if depth % 2 else 0])
                meets[pivot].append(((*rank, -left), child))
                meets[child] = []
                later.append((child, (), members[members != child]))
        groups = later

    # A pivot entered `meets` after its parent, so in reverse each subtree is ready in time.
    subtrees: dict[int, tuple[int, list[tuple[int, int]]]] = {}
    for pivot in reversed(meets):
        subtrees[pivot] = (pivot, [])
        for _, child in sorted(meets[pivot]):
            (i, additions), (j, others) = sorted([subtrees[pivot], subtrees.pop(child)])
            additions += [*others, (i, j)]
            subtrees[pivot] = (i, additions)
    return tuple(subtrees[0][1])


def _find_products(
    kernel: ProbedKernel, additions: Additions, accumulator: Format
) -> tuple[Format | None, frozenset[int]]:
    """What products are rounded to, and the terms whose products are not.

    With e * e too small for the format, (1 + e) * (1 + e) - (1 + e) is e only if it was rounded.
    """
    if not kernel.columns or not additions:
        return None, frozenset()
    format = min(FORMAT_OF[kernel.dtype], accumulator, key=lambda format: format.precision)
    e = 2.0 ** -((format.precision + 1) // 2)
    # Each term cancels against one from the other side of the first addition that takes it.
    partners: dict[int, int] = {}
    for i, j in additions:
        partners.setdefault(i, j)
        partners.setdefault(j, i)
    sums = kernel.sums((kernel.probe(list(pair), [1 + e, -1]) for pair in partners.items()), 1 + e)
    fused = frozenset(term for term, total in zip(partners, sums, strict=True) if total != e)
    if len(fused) == kernel.length:
        return None, fused
    return format, fused
