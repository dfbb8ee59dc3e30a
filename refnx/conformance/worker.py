"""The child process that holds the runner. It reads pickled requests, and answers each."""

import os
import pickle
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.ir import Model
from ..runners.base import Runner, RunnerSpec
from .detours import Detours, detours


@dataclass(frozen=True)
class Answer:
    # The outputs of each run.
    outputs: list[dict[str, Array]]
    # Known after a model's first runs.
    record: dict[str, Any]
    detours: Detours


class Sessions:
    """One model at a time on a runner."""

    def __init__(self, kind: type[Runner], spec: RunnerSpec, threads: int | None) -> None:
        self._kind, self._spec, self._threads = kind, spec, threads
        self._runner: Runner | None = None

    def run(self, model: Model | None, runs: Sequence[Mapping[str, Array]]) -> Answer:
        """Without a model, the last one runs again."""
        if model:
            self.close()
            with about(f"runner {self._spec}"):
                self._runner = self._kind(self._spec, model, self._threads)
        assert self._runner
        outputs = [self._runner.run(feeds) for feeds in runs]
        if not model:
            return Answer(outputs, {}, Detours([], []))
        return Answer(outputs, self._runner.record(), detours(self._runner, runs[0]))

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()


def serve() -> None:
    # Drivers print, and that must not mix with the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sessions = Sessions(*pickle.load(sys.stdin.buffer))
    while request := pickle.load(sys.stdin.buffer):
        answer: Answer | RefnxError | str
        try:
            answer = sessions.run(*request)
        except RefnxError as error:
            answer = RefnxError(str(error))
        except Exception:
            answer = traceback.format_exc()
        pickle.dump(answer, answers)
        answers.flush()
    sessions.close()
