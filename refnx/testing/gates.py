"""The gate: a search over a kernel's inputs, and what is said of its result."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from ..arguments import checked_path
from ..errors import RefnxError, about
from ..frontends.sources import ModelSource
from . import replay_files
from .checks import Checker, Kernel
from .hints import explanation
from .outcomes import VACUOUS, known
from .report import Report, Tried, reported, too_few_sharp
from .search import Failure, Scope, Search
from .strategies import float_type
from .supported_sizes import limits_that_avoid
from .values import EDGE_KINDS


class _Default(str):
    """Tells a default from the same value given on purpose."""


_FLOAT32 = _Default("float32")


def gate(
    op: ModelSource,
    kernel: Kernel,
    *,
    dtype: DTypeLike = _FLOAT32,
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
        examples: How many inputs to try. Up to half are planned, and the rest are random.
        seed: Which inputs those are.
        kinds: The kinds of values, from `strategies.KINDS` and `strategies.EDGE_KINDS`. By
            default, all that apply.
        failures: The folder for the file that replays a failure.
        options: Describe the kernel (`algorithm`, `accumulator`, `steps`, `scores`, `operands`,
            `elementary`, `flush_to_zero`), ask for `bit_exact` results, waive `deterministic`,
            make `strict` what would be a warning, or limit a size.

    Example:
        >>> refnx.testing.gate("matmul", np.matmul, examples=12, k=[1, 64]).op
        'matmul'
    """
    __tracebackhide__ = True
    if not callable(kernel):
        raise RefnxError(f"gate(op, kernel) needs a function as its kernel, not {kernel!r}")
    checker = Checker.taking_options(op, options)
    search = Search(checker, kernel, Scope.checked(dtype, examples, seed, kinds, options))
    findings = passed(search, failures)
    own = checker.operation.dtype
    if checker.operation.graph and dtype is not _FLOAT32 and float_type(dtype) != own:
        notice = f"dtype={float_type(dtype).name!r} is not used: a graph has its own types"
        findings.notices.append(notice)
    return reported(*findings)


class Passed(NamedTuple):
    """The arguments of `reported`."""

    op: str
    tried: list[Tried]
    element: float | None
    left_out: list[str]
    notices: list[str]


def passed(search: Search, failures: str | os.PathLike[str] | None) -> Passed:
    """Runs the search, and raises AssertionError if the kernel fails or nothing could."""
    __tracebackhide__ = True
    checker, name = search.checker, search.checker.operation.name
    if failure := search.first_failure():
        raise _error(search, failure, failures) from failure.smallest.outcome.raised

    outcomes, gaps = [each.outcome for each in search.tried], search.gaps()
    if not outcomes and not search.excused:
        raise search.refusal or RefnxError(f"{name}: no example fits the limits given")
    # A true result of all zeros is no evidence against a kernel that always gives zeros.
    if not any(o.informative for o in outcomes) and any(o.vacuous for o in outcomes):
        advice = " ".join(checker.tighter_options())
        raise AssertionError(f"{name}: the gate is vacuous: in every example, {VACUOUS}. {advice}")
    notices = [f"left out {gap.text}" for gap in gaps if gap.listed]
    notices += too_few_sharp(search.tried, checker.operation.axes, checker.tighter_options())
    element = min(known(o.relative_element for o in outcomes), default=None)
    return Passed(
        name, search.tried, element, [gap.text for gap in gaps], notices + _excused(search)
    )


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
    op, options, call = replay_files.load(path := checked_path(file, "file"))
    with about(path):
        checker = Checker.taking_options(op, options)
    checker.require(call, lambda each: each.run(kernel, call))


def _error(
    search: Search, failure: Failure, folder: str | os.PathLike[str] | None
) -> AssertionError:
    (call, outcome), first, largest = failure
    lines = search.checker.describe(call, outcome, [])
    before = first.outcome.where
    if before and before != outcome.where:
        lines.append(f"  before shrinking: {before}")
    explained = explanation(search, failure)
    if explained and largest.outcome is not outcome:
        lines.append(f"  a larger case that fails: {largest.call}")
    lines += [f"  {line}" for line in (*explained, *_avoiding(search, failure))]
    try:
        lines.append(f"  replay: {search.checker.saved(call, folder)}")
    except RefnxError as error:
        lines.append(f"  the case could not be saved: {error}")
    return AssertionError("\n".join(lines))


def _avoiding(search: Search, failure: Failure) -> list[str]:
    call, outcome = failure.smallest
    if not outcome.raised or call.kind in EDGE_KINDS:
        return []
    limits = limits_that_avoid(search, call)
    return [f"hint: if it does not support this shape, give the limit {limits}"] if limits else []


def _excused(search: Search) -> list[str]:
    """One warning for each edge kind that failed, and for each limit that a kernel wants."""
    notices: dict[str, str] = {}
    for failure in search.excused:
        call, outcome = failure.smallest
        choices = search.shapes.limits.choices
        large = (
            name for name in search.shapes.operation.axes if call.sizes[name] > choices[name][-1]
        )
        subject = f"{call.kind!r} values" if call.kind in EDGE_KINDS else f"a large {next(large)}"
        if subject not in notices:
            details = search.checker.describe(call, outcome, _avoiding(search, failure))[1:]
            advice = "  A kernel may leave this undefined. With strict=True it fails the gate."
            notices[subject] = "\n".join([f"with {subject}, {outcome.failure}", *details, advice])
    return list(notices.values())
