"""A plan's steps, recorded for one set of input shapes, so that later runs spend little in Python.

Each stretch of steps that never read a value in Python becomes one program for the C library. The
steps between stretches run as ever, and so do those of a stretch whose inputs no longer fit it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine
from softfloat.views import contiguous, ensure_array

from ..engines import buffers
from ..engines.arena import Buffer, aligned_bytes
from ..engines.native import NativeEngine
from ..engines.recorded.engine import RecordingEngine
from ..engines.recorded.pending import is_pending, pending, place_of
from ..engines.recorded.program import Program
from ..engines.recorded.tape import NotRecordable
from ..errors import InternalError, RefnxError
from ..graph.values import TENSORS, Value, dtype_of, to_array, to_value
from ..operators.registry import Scope
from ..operators.traits import Trait
from .executor import Step, Values, execute

# The most kernel calls in a recording. Each takes about 1 kB.
_CALLS = 50_000


def signature(value: Any) -> tuple[Any, ...] | None:
    return (value.shape, dtype_of(value)) if isinstance(value, TENSORS) else None


@dataclass
class _Trace:
    """A stretch while it is recorded."""

    engine: RecordingEngine
    steps: list[Step] = field(default_factory=list)
    # What it reads from earlier steps, as the real run had it.
    inputs: Values = field(default_factory=dict)
    # Those and its own results, for its engine. What varies is pending.
    values: Values = field(default_factory=dict)

    def take(
        self,
        step: Step,
        inputs: Sequence[Any],
        constants: Collection[str],
        weights: Collection[str],
    ) -> bool:
        """Record the step, if that can be done."""
        named = {
            n: x for n, x in zip(step.inputs, inputs, strict=True) if n and n not in self.values
        }
        if step.bodies or Trait.RANDOM in step.traits or not all(map(signature, named.values())):
            return False
        engine, length, new = self.engine, len(self.engine.tape), {}
        for name, x in named.items():
            known = name in constants or name in weights
            data = to_array(x) if known else pending(engine.tape, x.shape, dtype_of(x))
            new[name] = to_value(engine, data)
        # The step has just run on real values, so any error here comes from a stand-in.
        with suppress(NotRecordable, RefnxError, InternalError):
            results = step.run(engine, [new.get(n, self.values.get(n)) for n in step.inputs])
            if all(map(signature, results.values())):
                self.steps.append(step)
                self.inputs |= {name: x for name, x in named.items() if name not in weights}
                self.values |= new | results
                return True
        del engine.tape[length:]
        return False


class _Stretch:
    def __init__(self, trace: _Trace, engine: Engine, needed: Collection[str]) -> None:
        self.steps, self._engine = trace.steps, engine
        self.freed = [name for step in self.steps for name in step.last_uses]
        stand_ins: dict[str, Any] = {name: to_array(x) for name, x in trace.values.items()}
        varying = [name for name in trace.inputs if is_pending(stand_ins[name])]
        self._shapes = {name: signature(trace.inputs[name]) for name in varying}
        self._known = {name: x for name, x in trace.inputs.items() if name not in self._shapes}
        made = {n: stand_ins[n] for step in self.steps for n in step.node.outputs if n in needed}
        self.constants = {n: to_value(engine, x) for n, x in made.items() if not is_pending(x)}
        self._views = {n: (place_of(x), x.dtype) for n, x in made.items() if is_pending(x)}
        given: list[Buffer] = [stand_ins[name].buffer for name in varying]
        self._buffers = list(dict.fromkeys([*given, *(made[n].buffer for n in self._views)]))
        self.program = Program(trace.engine, self._buffers)

    def run(self, live: Values, arena: Array) -> Values | None:
        """What later steps need of its results, or None if it must run step by step."""
        if any(signature(live[name]) != shape for name, shape in self._shapes.items()):
            return None
        if not all(x is live[name] or _same(x, live[name]) for name, x in self._known.items()):
            return None
        given = [contiguous(ensure_array(to_array(live[name]))) for name in self._shapes]
        given = [x if x.flags.aligned else x.copy() for x in given]
        given += (buffers.empty((b.size,), np.dtype(np.uint8)) for b in self._buffers[len(given) :])
        if not self.program.run(arena, given):
            return None
        memory, results = dict(zip(self._buffers, given, strict=True)), dict(self.constants)
        for name, (place, dtype) in self._views.items():
            assert isinstance(place.memory, Buffer)
            view = np.ndarray(place.shape, dtype, memory[place.memory], place.offset, place.strides)
            results[name] = to_value(self._engine, view)
        return results


def _same(a: Value, b: Any) -> bool:
    if signature(a) != signature(b):
        return False
    bits = f"u{dtype_of(a).itemsize}"
    return np.array_equal(to_array(a).view(bits), to_array(b).view(bits))


class Recording:
    """Threads may share one."""

    def __init__(
        self, engine: NativeEngine, weights: Mapping[str, Array], wanted: set[str]
    ) -> None:
        self._engine, self._weights, self._wanted = engine, weights, wanted
        self.parts: list[Step | _Stretch] = []
        self._arena_bytes = 0
        # Whoever pops one owns it.
        self._arenas: list[Array] = []

    def record(self, steps: Sequence[Step], feeds: Values, scope: Scope) -> Values:
        """Run the steps, and give the wanted values. Each program is held to that run's bits."""
        weights, room = self._weights.keys() - feeds, _CALLS
        constants: set[str] = set()
        live, found = dict(feeds), dict[str, Any]()
        trace = _Trace(RecordingEngine(self._engine, room))
        for step, inputs, _, outputs in execute(
            steps, self._engine, self._weights, values=feeds, scope=scope
        ):
            if not trace.take(step, inputs, constants, weights):
                constants.update(self._close(trace, live, found))
                self.parts.append(step)
                trace = _Trace(RecordingEngine(self._engine, room := room - len(trace.engine.tape)))
            self._pass_on(outputs, step.last_uses, live, found)
        self._close(trace, live, found)
        return found

    def _close(self, trace: _Trace, live: Values, found: Values) -> Iterable[str]:
        """Returns the names of the constants that it passes on."""
        if not trace.steps:
            return ()
        real = live | found
        self.parts.append(stretch := _Stretch(trace, self._engine, real))
        self._arena_bytes = max(self._arena_bytes, stretch.program.arena_bytes)
        results = stretch.run(trace.inputs, aligned_bytes(stretch.program.arena_bytes)) or {}
        for name, x in results.items():
            if not _same(x, real[name]):
                raise InternalError(
                    f"the recorded calls give other bits for {name!r} than its node"
                )
        return stretch.constants

    def run(self, feeds: Values, scope: Scope) -> Values:
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = aligned_bytes(self._arena_bytes)
        live: Values = {**feeds, "": None}
        found: Values = {}
        for part in self.parts:
            if isinstance(part, _Stretch) and (results := part.run(live, arena)) is not None:
                self._pass_on(results, part.freed, live, found)
                continue
            for step in part.steps if isinstance(part, _Stretch) else [part]:
                inputs = [
                    live[name] if name in live else to_value(self._engine, self._weights[name])
                    for name in step.inputs
                ]
                self._pass_on(step.run(self._engine, inputs, scope), step.last_uses, live, found)
        self._arenas.append(arena)
        return found

    def _pass_on(self, results: Values, freed: Sequence[str], live: Values, found: Values) -> None:
        live.update(results)
        found.update((name, results[name]) for name in self._wanted.intersection(results))
        for name in live.keys() & freed:
            del live[name]
