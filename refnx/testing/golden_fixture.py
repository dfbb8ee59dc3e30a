"""Comparing a result with a golden that lies beside the tests."""

import hashlib
import re
from pathlib import Path
from typing import Any

from ..frontends.sources import ModelSource
from ..golden.create import write_golden
from ..judging.metrics import compare_arrays
from ..storage import manifest
from ..storage.golden_folders import open_tensors
from .dlpack import copied_call, outputs_of
from .operations import find_operation
from .outcomes import bit_outcome


class StoredGoldens:
    """The `golden` fixture. A test may call it several times; each call has its own golden."""

    def __init__(self, test_file: Path, test_name: str, update: bool) -> None:
        # The hash keeps apart names that differ only in case or punctuation.
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", test_name).strip("-")[:80]
        suffix = hashlib.sha256(test_name.encode()).hexdigest()[:8]
        self._stem = test_file.parent / "goldens" / test_file.stem / f"{plain}-{suffix}"
        self._update, self._calls = update, 0

    def __call__(
        self, actual: Any, op: ModelSource, *args: Any, arithmetic: str = "exact", **kwargs: Any
    ) -> None:
        """Require the golden's bits. Updating stores the reference's result, never `actual`."""
        __tracebackhide__ = True
        self._calls += 1
        folder = self._stem if self._calls == 1 else Path(f"{self._stem}-{self._calls}")
        problem = find_operation(op).problem_of(copied_call(args, kwargs))
        if self._update:
            write_golden(problem.model, folder, inputs=problem.feeds, arithmetic=arithmetic)
        hint = "run pytest with --refnx-update to write it from the reference"
        if not folder.exists():
            raise AssertionError(f"there is no golden at {folder}; {hint}")
        if (written := manifest.read(folder).arithmetic) != arithmetic:
            raise AssertionError(f"the golden at {folder} is {written}, not {arithmetic}; {hint}")
        stored = open_tensors(folder)
        for name, array in problem.feeds.items():
            if name not in stored or not compare_arrays(name, stored[name], array).equal:
                raise AssertionError(
                    f"input {name!r} is not that of the golden at {folder}; {hint}"
                )
        names = [port.name for port in problem.model.graph.outputs]
        results = outputs_of(actual, len(names))
        if len(results) != len(names):
            raise AssertionError(f"there are {len(results)} results, not {len(names)}")
        for name, result in zip(names, results, strict=True):
            outcome = bit_outcome(result, stored[name], f"the golden at {folder}")
            if outcome.failure:
                lines = [f"output {name!r}: {outcome.failure}", *outcome.details, outcome.where]
                raise AssertionError("\n  ".join(filter(None, lines)))
