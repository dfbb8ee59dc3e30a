"""The gate: search for an input on which a kernel fails, and shrink it."""

import hashlib
import math
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Integral
from random import Random
from typing import Any

import hypothesis
from hypothesis.errors import NoSuchExample, Unsatisfiable
from numpy.typing import DTypeLike

from ..arguments import checked_path
from ..errors import RefnxError
from ..frontends.sources import ModelSource
from ..judging.kernel_model import WINOGRAD_TILES, KernelModel
from ..judging.summation_tree import SummationTree
from . import replay_files
from .checks import Checker, Report, reported
from .emulation import LENGTH_LIMITS
from .examples import Call
from .outcomes import VACUOUS, CheckOutcome, known
from .strategies import calls_of, chosen_kinds

Kernel = Callable[..., Any]

# Shrinking stops after this many more examples.
_SHRINK_BUDGET = 400
# Fits and causes need many elements, so a few more examples look for a failure with this many.
_ENOUGH_ELEMENTS, _GROWING_EXAMPLES = 1000, 30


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
    model = checker.options["bit_exact"]
    if isinstance(model, KernelModel) and isinstance(model.order, SummationTree):
        options = {LENGTH_LIMITS[checker.operation.name]: model.order.length} | options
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
        growing = hypothesis.settings(
            settings, max_examples=_GROWING_EXAMPLES, phases=[hypothesis.Phase.generate]
        )
        with suppress(NoSuchExample, Unsatisfiable):
            hypothesis.find(strategy, search.has_large_failure, settings=growing, random=random)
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
    checker, call = replay_files.load(checked_path(file, "file"))
    checker.require(call, lambda each: each.run(kernel, call))


class _Search:
    def __init__(self, checker: Checker, kernel: Kernel) -> None:
        self._checker, self._kernel = checker, kernel
        # Remembered, so that a kernel that fails only at times still gives Hypothesis one answer.
        self._outcomes: dict[bytes, CheckOutcome] = {}
        # The first call that failed, and the failing call with the most elements in its result.
        self._first: Call | None = None
        self._largest: Call | None = None
        self._most_elements = 0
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
            self._first = call
        if outcome.region and outcome.region.expected.size > self._most_elements:
            self._largest, self._most_elements = call, outcome.region.expected.size
        return outcome.failure is not None

    def has_large_failure(self, call: Call) -> bool:
        if self._largest and self._most_elements < _ENOUGH_ELEMENTS:
            self._budget = _SHRINK_BUDGET
            self.fails(call)
        return not self._largest or self._most_elements >= _ENOUGH_ELEMENTS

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
        element = min(known(o.relative_element for o in outcomes), default=None)
        return reported(name, outcomes, element)

    def failure(self, call: Call, folder: str | os.PathLike[str] | None) -> AssertionError:
        cases = (call, self._first or call, self._largest or call)
        outcome, first, largest = map(self.outcome, cases)

        def passes(checker: Checker) -> bool:
            return not any(checker.run(self._kernel, case).failure for case in cases)

        lines = self._checker.describe(call, outcome, [])
        if first.where and first.where != outcome.where:
            lines.append(f"  before shrinking: {first.where}")
        explanation = self._checker.explain(largest, passes)
        if explanation and largest is not outcome:
            lines.append(f"  a larger case that fails: {cases[-1]}")
        lines += [f"  {line}" for line in explanation]
        try:
            path = replay_files.save(self._checker, call, folder)
            lines.append(f"  replay: refnx.testing.replay({str(path)!r}, kernel)")
        except RefnxError as error:
            lines.append(f"  the case could not be saved: {error}")
        return AssertionError("\n".join(lines))
