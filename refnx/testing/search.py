"""The gate: search for an input on which a kernel fails, and shrink it."""

import hashlib
import math
import os
import pickle
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path
from random import Random
from typing import Any

import hypothesis
from hypothesis.errors import NoSuchExample, Unsatisfiable
from numpy.typing import DTypeLike

from ..errors import RefnxError
from ..frontends.sources import ModelSource
from ..judging.kernel_model import WINOGRAD_TILES
from . import replay_files
from .checks import Checker, Report, reported
from .examples import Call
from .outcomes import VACUOUS, CheckOutcome
from .strategies import calls_of, chosen_kinds

Kernel = Callable[..., Any]

# Shrinking stops after this many more examples.
_SHRINK_BUDGET = 400


def gate(
    op: ModelSource,
    kernel: Kernel,
    *,
    dtype: DTypeLike = "float32",
    examples: int = 300,
    seed: int = 0,
    kinds: Iterable[str] | None = None,
    failures: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Test `kernel` against the reference, or raise AssertionError with the smallest failing case.

    Args:
        op: An operator's name, or a small ONNX graph.
        kernel: Takes NumPy arrays, and returns anything that NumPy or DLPack can read.
        dtype: `"float32"`, `"float16"` or `"bfloat16"`.
        examples: How many inputs to try.
        seed: Which inputs those are.
        kinds: The kinds of values, from `strategies.KINDS`. By default, all that apply.
        failures: The folder for the file that replays a failure.
        options: Describe the kernel (`algorithm`, `accumulator`, `operands`, `elementary`,
            `flush_to_zero`), ask for `bit_exact` results, waive `deterministic`, or limit a size.

    Example:
        >>> refnx.testing.gate("matmul", np.matmul, examples=12, k=[1, 64]).op
        'matmul'
    """
    __tracebackhide__ = True
    if not callable(kernel):
        raise RefnxError(f"gate(op, kernel) needs a function as its kernel, not {kernel!r}")
    if not isinstance(examples, Integral) or examples < 1:
        raise RefnxError(f"examples must be a whole number of 1 or more, not {examples!r}")
    checker = Checker.taking_options(op, options)
    if checker.operation.name == "conv2d" and checker.options["algorithm"] in WINOGRAD_TILES:
        options = {"kernel_size": 3, "stride": 1} | options
    search, chosen = _Search(checker, kernel), chosen_kinds(kinds, checker.operation.kinds)
    settings = hypothesis.settings(
        parent=hypothesis.settings.get_profile("default"),
        max_examples=math.ceil(examples / len(chosen)),
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        verbosity=hypothesis.Verbosity.quiet,
    )
    # One search for each kind: left to itself, Hypothesis dwells on some and may skip others.
    for kind in chosen:
        strategy = calls_of(checker.operation, dtype, [kind], options)
        random = Random(f"{seed} {kind}")
        try:
            smallest = hypothesis.find(strategy, search.fails, settings=settings, random=random)
        except (NoSuchExample, Unsatisfiable):
            continue
        raise search.failure(smallest, failures) from search.outcome(smallest).raised
    return search.report()


def replay(file: str | os.PathLike[str], kernel: Kernel) -> None:
    """Run a kernel on the case that a gate saved, under the same options, and raise as it did.

    Args:
        file: The path that the gate's failure names.
        kernel: The function to test.

    Example:
        >>> import pathlib, pytest
        >>> with pytest.raises(AssertionError):
        ...     refnx.testing.gate("matmul", lambda a, b: -a @ b, failures="failed")
        >>> refnx.testing.replay(next(pathlib.Path("failed").iterdir()), np.matmul)
    """
    __tracebackhide__ = True
    checker, call = replay_files.load(Path(file))
    checker.require(call, checker.run(kernel, call))


class _Search:
    def __init__(self, checker: Checker, kernel: Kernel) -> None:
        self._checker, self._kernel = checker, kernel
        # Remembered, so that a kernel that fails only at times still gives Hypothesis one answer.
        self._outcomes: dict[bytes, CheckOutcome] = {}
        self._first: CheckOutcome | None = None
        self._budget = _SHRINK_BUDGET
        self._refusal: RefnxError | None = None

    def outcome(self, call: Call) -> CheckOutcome:
        key = hashlib.sha256(pickle.dumps((call.args, call.kwargs))).digest()
        if key not in self._outcomes:
            self._budget -= self._first is not None
            self._outcomes[key] = (
                self._checker.run(self._kernel, call) if self._budget > 0 else CheckOutcome()
            )
        return self._outcomes[key]

    def fails(self, call: Call) -> bool:
        try:
            outcome = self.outcome(call)
        except RefnxError as error:
            # A graph may refuse some sizes, such as an image smaller than its filter.
            if not self._checker.operation.graph:
                raise
            self._refusal = error
            hypothesis.reject()
        if outcome.failure and self._first is None:
            self._first = outcome
        return outcome.failure is not None

    def report(self) -> Report:
        __tracebackhide__ = True
        name, outcomes = self._checker.operation.name, list(self._outcomes.values())
        if not outcomes:
            raise self._refusal or RefnxError(f"{name}: no example fits the limits given")
        # A true result of all zeros is no evidence against a kernel that always gives zeros.
        if not any(outcome.informative for outcome in outcomes) and any(
            o.vacuous for o in outcomes
        ):
            raise AssertionError(f"{name}: the gate is vacuous: in every example, {VACUOUS}")
        return reported(name, outcomes)

    def failure(self, call: Call, folder: str | os.PathLike[str] | None) -> AssertionError:
        outcome = self.outcome(call)
        lines = self._checker.describe(call, outcome)
        if self._first and self._first.where and self._first.where != outcome.where:
            lines.append(f"  before shrinking: {self._first.where}")
        try:
            path = replay_files.save(self._checker, call, folder)
            lines.append(f"  replay: refnx.testing.replay({str(path)!r}, kernel)")
        except RefnxError as error:
            lines.append(f"  the case could not be saved: {error}")
        return AssertionError("\n".join(lines))
