"""A tape as the C library runs it. It never changes, so threads may share it."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from softfloat.engine import ELEMENTWISE
from softfloat.protocol import Array

from ..arena import Buffer, assign_offsets, lined
from ..library import library
from ..product_pieces import EMULATED_WORK, PLAIN_WORK
from .engine import RecordingEngine
from .groups import Group, grouped

# The bases of constants, whose offsets are addresses, and of the arena. Given buffers follow.
_ABSOLUTE, _ARENA = 0, 1
# How often one group may be run again with more of its hard cases settled.
_ROUNDS = 8


class Program:
    def __init__(self, engine: RecordingEngine, given: Sequence[Buffer]) -> None:
        """Each run is given memory for `given`. The other buffers share an arena."""
        self._library, self._run = library(), engine.kernels.run
        self._threads = engine.threads
        groups = grouped(engine.tape, engine.threads)
        bases = {buffer: index for index, buffer in enumerate(given, _ARENA + 1)}
        for index, group in enumerate(groups):
            for buffer in group.touched:
                buffer.use(index)
        locals_ = [_local_buffers(group, bases) for group in groups]
        scratch = [lined(assign_offsets(list(each.values()))) for each in locals_]
        kept = {
            b
            for group, own in zip(groups, locals_, strict=True)
            for b in group.written
            if b not in own
        }
        start = lined(assign_offsets([buffer for buffer in kept if buffer not in bases]))
        self.arena_bytes = start + engine.threads * max(scratch, default=0)

        ffi = self._library.ffi
        calls: list[Any] = []
        views: list[Any] = []
        described, places, self._constants = [], [], []
        for group, own, thread_bytes in zip(groups, locals_, scratch, strict=True):
            head = len(calls), len(group.entries), len(views), group.threads(engine.threads)
            described.append((*head, group.rows, group.rows_at_once, thread_bytes))
            calls += (self._library.call(entry.call) for entry in group.entries)
            for place in (place for entry in group.entries for place in entry.places):
                memory, base, offset, row_bytes = place.memory, _ARENA, 0, 0
                if not isinstance(memory, Buffer):
                    base = _ABSOLUTE
                    self._constants.append(memory)
                elif memory in own:
                    offset, row_bytes = start + own[memory].offset, memory.size // group.rows
                elif memory in bases:
                    base = bases[memory]
                else:
                    offset = memory.offset
                address = ffi.cast("void *", offset + place.offset)
                views.append((address, len(place.shape), place.shape, place.strides))
                places.append((base, row_bytes))
        self._tables = (
            ffi.new("refnx_call[]", [call[0] for call in calls]),
            ffi.new("refnx_group[]", described),
            ffi.new("refnx_view[]", views),
            ffi.new("refnx_place[]", places),
        )
        self._ends = list(_pauses(groups, engine.threads))

    def run(self, arena: Array, given: Sequence[Array]) -> bool:
        """Whether it ran to the end. It gives up where too many roundings are hard to decide.

        The arrays are contiguous and aligned, and as large as `arena_bytes` and the given buffers.
        """
        ffi, room = self._library.ffi, self._threads * self._library.c.REFNX_HARD_CASES
        addresses = [0, *(x.__array_interface__["data"][0] for x in (arena, *given))]
        bases, unsettled = ffi.new("uintptr_t[]", addresses), ffi.new("refnx_hard_case[]", room)
        program: Any = ffi.new("refnx_program *", (*self._tables, bases, ffi.NULL, 0, unsettled))
        done, rounds = 0, 0
        cases: list[tuple[int, ...]] = []
        for end in self._ends:
            while (reached := self._run(program, done, end)) != end:
                if reached < 0:
                    raise MemoryError("There is no room for a matrix product's buffers.")
                if reached != done:
                    done, rounds, cases = reached, 0, []
                if (rounds := rounds + 1) > _ROUNDS:
                    return False
                cases += (self._settled(case) for case in unsettled if case.function)
                program.settled = settled = ffi.new("refnx_hard_case[]", cases)
                program.unsettled = unsettled = ffi.new("refnx_hard_case[]", room)
                program.settled_count = len(settled)
            done = end
        return True

    def _settled(self, case: Any) -> tuple[int, ...]:
        ffi = self._library.ffi
        constant = str(ffi.string(ffi.cast("refnx_map", case.function)))
        name = constant.removeprefix("REFNX_MAP_").lower()
        arguments = np.array([[case.x], [case.y]][: 1 + (name == "pow")])
        return case.function, case.x, case.y, int(ELEMENTWISE[name](*arguments)[0])


def _local_buffers(group: Group, given: dict[Buffer, int]) -> dict[Buffer, Buffer]:
    """For each buffer that only this group touches, one for the rows that it takes at once."""
    rows = min(group.rows_at_once, group.rows)
    own = {
        buffer: Buffer(buffer.size // group.rows * rows)
        for buffer, whole in group.written.items()
        if rows and whole and buffer.first == buffer.last and buffer not in given
    }
    for index, entry in enumerate(group.entries):
        for buffer in own.keys() & entry.buffers:
            own[buffer].use(index)
    return own


def _pauses(groups: Sequence[Group], threads: int) -> Iterator[int]:
    """Where C returns, so that Python can see Ctrl-C."""
    work = 0
    for index, group in enumerate(groups):
        call, places = group.entries[0]
        own = group.largest * len(group.entries) * PLAIN_WORK // EMULATED_WORK
        if call.kernel.endswith("matmul"):
            slower = 1 if call.arithmetic == "exact" else PLAIN_WORK // EMULATED_WORK
            own = prod(places[-1].shape) * places[0].shape[-1] * slower
        if (work := work + own) > threads * PLAIN_WORK:
            work = own
            yield index
    yield len(groups)
