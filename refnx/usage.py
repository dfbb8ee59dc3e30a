"""The reports of checks that passed, on their way to the pytest plugin's summary."""

from __future__ import annotations

from collections import deque
from typing import Any

# Bounded, since nothing empties it outside pytest.
_RECORDS: deque[dict[str, Any]] = deque(maxlen=1000)


def note_usage(record: dict[str, Any]) -> None:
    _RECORDS.append(dict(record))


def take_usage() -> list[dict[str, Any]]:
    return [_RECORDS.popleft() for _ in range(len(_RECORDS))]
