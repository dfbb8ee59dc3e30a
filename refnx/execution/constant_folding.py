"""Small results that follow from weights and shapes alone, kept from one run to the next.

An exporter writes several nodes of such bookkeeping for each one that computes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from softfloat.protocol import Array, Engine

from ..graph.containers import TENSORS
from ..graph.values import to_value

if TYPE_CHECKING:
    from .plan import Step

# The most elements of a tensor that is kept.
_SMALL = 4096

Values = dict[str, Any]


@dataclass(frozen=True)
class _Record:
    """One run, by the indices of its steps. A step that is both kept and visited reads a shape."""

    kept: dict[int, Values] = field(default_factory=dict)
    values: Values = field(default_factory=dict)
    visits: list[int] = field(default_factory=list)

    def add(self, index: int, made: Values | None, *, visit: bool) -> None:
        if made is not None:
            self.kept[index] = made
            self.values.update(made)
        if visit:
            self.visits.append(index)

    def before(self, end: int) -> _Record:
        kept = {index: made for index, made in self.kept.items() if index < end}
        values = {name: x for made in kept.values() for name, x in made.items()}
        return _Record(kept, values, [index for index in self.visits if index < end])


class Memo:
    """For one engine, and one choice of the weights that feeds replace. Threads may share it."""

    def __init__(
        self,
        engine: Engine,
        steps: Iterable[Step],
        weights: Mapping[str, Array],
        replaced: frozenset[str],
    ) -> None:
        self.engine, self.replaced = engine, replaced
        # "" names an input that is left out.
        self.constants: Values = {"": None}
        for name, weight in weights.items():
            if weight.size <= _SMALL and name not in replaced:
                self.constants[name] = to_value(engine, weight)
        self._steps = [step for step in steps if not self._folded(step)]
        self._last: _Record | None = None

    def run(self, live: Values, execute: Callable[[Step], Values]) -> Iterator[Values]:
        """Yield what the steps make. `execute` runs one on `live`, which has the constants.

        The last run's results stand until a Shape or Size gives something else than it did then.
        """
        if (last := self._last) is None:
            yield from self._record(_Record(), execute)
            return
        live.update(last.values)
        yield last.values
        for index in last.visits:
            yield (made := execute(self._steps[index]))
            if index in last.kept and _bytes(made) != _bytes(last.kept[index]):
                record = last.before(index)
                record.add(index, made, visit=True)
                yield from self._record(record, execute, index + 1)
                return

    def _record(
        self, record: _Record, execute: Callable[[Step], Values], start: int = 0
    ) -> Iterator[Values]:
        for index, step in enumerate(self._steps[start:], start):
            yield (made := execute(step))
            settled = step.pure and all(
                name in self.constants or name in record.values for name in step.inputs
            )
            keep = (settled or step.node.op in ("Shape", "Size")) and _all_small(made)
            record.add(index, made if keep else None, visit=not (keep and settled))
        self._last = record

    def _folded(self, step: Step) -> bool:
        if not step.pure or not all(name in self.constants for name in step.inputs):
            return False
        made = step.run(self.engine, [self.constants[name] for name in step.inputs])
        if small := _all_small(made):
            self.constants.update(made)
        return small


def _bytes(made: Values) -> list[bytes]:
    return [array.tobytes() for array in made.values()]


def _all_small(made: Values) -> bool:
    return all(isinstance(x, TENSORS) and x.size <= _SMALL for x in made.values())
