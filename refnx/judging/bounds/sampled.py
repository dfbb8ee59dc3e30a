"""The bounds of a few chosen elements, at the cost of only what those depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NoReturn

import numpy as np

from softfloat.block_weights import BlockWeights
from softfloat.formats import Format
from softfloat.protocol import Array, Tensor

from ...errors import InternalError
from .bounded import DEVIATIONS, Bounded
from .engine import ROUNDINGS, BoundsEngine, repeats


class Branching(InternalError):
    """A recipe asked for values, which a tape does not have."""


class TooCostly(Exception):
    """The chosen elements depend on more elements than the budget allows."""


@dataclass(frozen=True)
class _Call:
    # From flat places in the result to the parts of the operands that those need. None for inputs.
    needs: Callable[[Array], list[Tensor]] | None
    # From the places and those parts, as the bounds engine holds them, to the result there.
    compute: Callable[..., Tensor]


class Tape:
    """An engine that only records. A tensor's data number its elements, across all tensors.

    Recipes move those numbers as they would values, so `bounds` can follow them backward.
    """

    def __init__(self, engine: BoundsEngine) -> None:
        self.engine, self._budget = engine, np.inf
        self.scales_first = engine.scales_first
        self._calls: list[_Call] = []
        self._starts = [0]

    @property
    def elements(self) -> int:
        """How many it has numbered."""
        return self._starts[-1]

    def clear(self) -> None:
        """Its records refer to it, so they would hold their arrays until a full collection."""
        self._calls.clear()

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        return self._input(self.engine.from_bits, bits, format)

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return self._input(self.engine.from_integer, values, format)

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        if name in ROUNDINGS:
            raise Branching
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        wide = [x.broadcast_to(shape) for x in operands]
        return self._each(wide, wide[0].format, lambda *parts: self.engine.apply(name, *parts))

    def convert(self, x: Tensor, format: Format) -> Tensor:
        return self._each([x], format, lambda part: self.engine.convert(part, format))

    def held_as(self, x: Tensor, format: Format) -> Tensor:
        return self._each([x], x.format, lambda part: self.engine.held_as(part, format))

    def with_noise(self, x: Tensor, noise: Array) -> Tensor:
        """With further noise in each element, of which one deviation may be systematic."""

        def compute(places: Array, part: Tensor) -> Tensor:
            bounds, added = Bounded.of(part.data), noise.flat[places]
            bounds = bounds._replace(
                worst=bounds.worst + (1 + DEVIATIONS) * added,
                bias=bounds.bias + added,
                noise=np.hypot(bounds.noise, added),
            )
            return self.engine.tensor(bounds, x.format)

        call = _Call(lambda places: [x.move(lambda data: data.flat[places])], compute)
        return self._record(call, x.format, x.shape)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        shape, format = (*rows[0].shape[:-1], 1), rows[0].format

        def needs(places: Array) -> list[Tensor]:
            self._spend(places.size * rows[0].shape[-1])
            return [x[None][np.unravel_index(places, (1, *shape[:-1]))] for x in rows]

        def compute(places: Array, *parts: Tensor) -> Tensor:
            return self.engine.reduce(name, *map(self._as_used, rows, parts))[:, 0]

        return self._record(_Call(needs, compute), format, shape)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        depth, width = a.shape[-1], b.shape[a.ndim - 2 + depth_axes :]

        def blocks(places: Array) -> Iterator[tuple[Any, Any, Any]]:
            """For each matrix: its index, and the rows and the columns that hold the places."""
            items, within = np.divmod(places, prod(bias.shape[-2:]))
            for item in np.unique(items):
                lines = np.divmod(within[items == item], bias.shape[-1])
                rows, columns = (np.unique(line, return_inverse=True) for line in lines)
                yield np.unravel_index(item, a.shape[:-2]), rows, columns

        def needs(places: Array) -> list[Tensor]:
            parts = []
            for item, (rows, _), (columns, _) in blocks(places):
                self._spend(depth * (rows.size + columns.size))
                right = b[item][(..., *np.unravel_index(columns, width))]
                addend = bias[item][np.ix_(rows, columns)]
                parts += [a[item][rows], right.reshape(depth, columns.size), addend]
            return parts

        def compute(places: Array, *parts: Tensor) -> Tensor:
            results = [
                self.engine.matmul(parts[3 * i], parts[3 * i + 1], parts[3 * i + 2], 1)[row, column]
                for i, (_, (_, row), (_, column)) in enumerate(blocks(places))
            ]
            return results[0].move(lambda *data: np.concatenate(data), *results[1:])

        return self._record(_Call(needs, compute), a.format, bias.shape)

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        """Only the columns that are asked for are ever unpacked."""

        def lines(places: Array) -> list[Any]:
            return [np.unique(x, return_inverse=True) for x in np.divmod(places, bias.shape[1])]

        def needs(places: Array) -> list[Tensor]:
            (rows, _), (columns, _) = lines(places)
            self._spend(a.shape[1] * (rows.size + columns.size))
            part = weights.columns(columns)
            return [a[rows], part.scales, part.zeros, bias[np.ix_(rows, columns)]]

        def compute(places: Array, *parts: Tensor) -> Tensor:
            (_, row), (columns, column) = lines(places)
            part = replace(weights, codes=weights.codes[columns], scales=parts[1], zeros=parts[2])
            return self.engine.block_matmul(parts[0], part, parts[3])[row, column]

        return self._record(_Call(needs, compute), a.format, bias.shape)

    def to_bits(self, x: Tensor) -> Array:
        """Those of an input, such as the scores by which experts are picked, are in no doubt."""
        if any(self._calls[index].needs for index, _, _ in self._owners(x)):
            raise Branching
        bounds = self.bounds(x, np.arange(x.size), np.inf)
        if bounds.worst.any():
            raise Branching
        return self.engine.to_bits(self.engine.tensor(bounds, x.format)).reshape(x.shape)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        raise Branching

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> NoReturn:
        raise Branching

    def bounds(self, x: Tensor, places: Array, budget: float) -> Bounded:
        """Those of `x` at some flat places."""
        self._budget = budget
        wanted: dict[int, list[Array]] = defaultdict(list)
        plans: dict[int, tuple[Array, list[Tensor]]] = {}
        results: dict[int, Tensor] = {}

        def want(numbers: Tensor) -> None:
            for index, _, within in self._owners(numbers):
                wanted[index].append(within)

        def fetched(numbers: Tensor) -> Tensor:
            records = Bounded(np.zeros(0)).records()
            for index, owned, within in self._owners(numbers):
                if index in plans:
                    found = results[index].data[np.searchsorted(plans[index][0], within)]
                else:
                    found = self._calls[index].compute(within).data
                if found.size == numbers.size:
                    records = found
                else:
                    records = records if records.size else np.empty(numbers.size, found.dtype)
                    records[owned] = found
            return Tensor(self.engine, numbers.format, records.reshape(numbers.shape))

        want(chosen := x.move(lambda data: data.flat[places]))
        for index, call in reversed(list(enumerate(self._calls))):
            if call.needs and index in wanted:
                unique = _distinct(np.concatenate(wanted.pop(index)))
                plans[index] = unique, call.needs(unique)
                for operand in plans[index][1]:
                    want(operand)
        for index, (unique, operands) in reversed(plans.items()):
            results[index] = self._calls[index].compute(unique, *map(fetched, operands))
        return Bounded.of(fetched(chosen).data)

    def _owners(self, numbers: Tensor) -> Iterator[tuple[int, Any, Array]]:
        """For each call that made some of these elements: which ones, and their places in it."""
        flat = numbers.data.ravel()
        if not flat.size:
            return
        first, last = np.searchsorted(self._starts, [flat.min(), flat.max()], "right") - 1
        if first == last:
            yield first, ..., flat - self._starts[first]
            return
        owners = np.searchsorted(self._starts, flat, "right") - 1
        for index in np.flatnonzero(np.bincount(owners)).tolist():
            yield index, (owned := owners == index), flat[owned] - self._starts[index]

    def _input(self, make: Callable[..., Tensor], values: Array, format: Format) -> Tensor:
        call = _Call(None, lambda places: make(np.ravel(values)[places], format))
        return self._record(call, format, values.shape)

    def _each(self, operands: Sequence[Tensor], format: Format, function: Any) -> Tensor:
        def needs(places: Array) -> list[Tensor]:
            self._spend(places.size)
            index = np.unravel_index(places, (1, *operands[0].shape))
            return [x[None][index] for x in operands]

        call = _Call(needs, lambda _, *parts: function(*map(self._as_used, operands, parts)))
        return self._record(call, format, operands[0].shape)

    def _as_used(self, whole: Tensor, part: Tensor) -> Tensor:
        """Picking elements hides from the bounds engine that they were broadcast."""
        if not repeats(whole):
            return part
        return self.engine.tensor(Bounded.of(part.data).shared(), part.format)

    def _record(self, call: _Call, format: Format, shape: Sequence[int]) -> Tensor:
        self._calls.append(call)
        self._starts.append(end := self._starts[-1] + prod(shape))
        kind = np.int32 if end < 2**31 else np.int64
        return Tensor(self, format, np.arange(self._starts[-2], end, dtype=kind).reshape(shape))

    def _spend(self, elements: int) -> None:
        self._budget -= elements
        if self._budget < 0:
            raise TooCostly


def _distinct(numbers: Array) -> Array:
    """As np.unique, whose hashing is several times slower on runs that are nearly sorted."""
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) > 0]
