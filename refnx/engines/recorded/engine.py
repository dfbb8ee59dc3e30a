"""The native engine, with its kernel calls written to a tape and not made."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..calls import Call
from ..native import NativeEngine
from .pending import is_pending, pending, record
from .tape import Entry, NotRecordable

# A result of constants is kept if it has no more elements than this, and else made in each run.
_FOLDED = 1 << 16


class RecordingEngine(NativeEngine):
    def __init__(self, engine: NativeEngine, room: int) -> None:
        """It computes as `engine` does, and records at most `room` calls."""
        vars(self).update(vars(engine))
        self.tape: list[Entry] = []
        self._room = room

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return pending(self.tape, shape, dtype)

    def _result(
        self, call: Call, operands: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> tuple[Array, int]:
        if prod(shape) <= _FOLDED and not any(map(is_pending, operands)):
            return super()._result(call, operands, shape, dtype)
        if len(self.tape) >= self._room:
            raise NotRecordable
        return record(call, operands, self._empty(shape, dtype)), 0
