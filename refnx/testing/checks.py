"""Holding one result against the reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..bounds.assumptions import Assumptions
from ..bounds.bounded import Bounded
from ..bounds.clusters import locate
from ..bounds.derive import derive
from ..bounds.judge import Judgement, is_vacuous, judge
from ..errors import about
from ..golden.compare import compare_arrays
from ..interpreter import Interpreter
from ..model.sources import ModelSource
from ..plan import Plan
from ..usage import note_usage
from ..values import DTYPES, FORMAT_OF
from .examples import Call, brief
from .foreign import as_argument, as_array
from .operations import Operation, find_operation

_TESTS = {
    "exact": "the result is not exact, though all of its arithmetic is",
    "worst-case": "an error is beyond the worst case of any order of summation",
    "probabilistic": "an error is beyond the probabilistic bound",
    "size": "the errors are too large overall",
    "bias": "the errors lean one way",
}
VACUOUS = "the bounds are so wide that an all-zero output would pass"


@dataclass(frozen=True)
class Report:
    """Of a check that passed. `used` maps each test to the largest share of its bound used."""

    op: str
    examples: int
    vacuous: int
    used: dict[str, float]


@dataclass(frozen=True)
class Outcome:
    # What is wrong, and the lines that show it. None if nothing is.
    failure: str | None = None
    details: tuple[str, ...] = ()
    where: str = ""
    vacuous: bool = False
    # Whether an all-zero output would have failed.
    telling: bool = False
    used: dict[str, float] = field(default_factory=dict)
    raised: Exception | None = None


@dataclass(frozen=True)
class Checker:
    operation: Operation
    assumptions: Assumptions
    # The arithmetic whose bits are required, if any.
    bit_exact: str | None = None
    deterministic: bool = True

    @staticmethod
    def taking_options(op: ModelSource, options: dict[str, Any]) -> Checker:
        """Removes the options that it understands."""
        declared = {f.name: options.pop(f.name) for f in fields(Assumptions) if f.name in options}
        own = {
            name: options.pop(name) for name in ("bit_exact", "deterministic") if name in options
        }
        return Checker(find_operation(op), Assumptions(**declared), **own)

    def run(self, kernel: Callable[..., Any], call: Call) -> Outcome:
        """Call the kernel on copies, and check its result and its manners."""
        expected = self._reference(call)
        results = []
        for _ in range(1 + self.deterministic):
            args = [as_argument(value) for value in call.args]
            kwargs = {name: as_argument(value) for name, value in call.kwargs.items()}
            try:
                results.append(outputs_of(kernel(*args, **kwargs), len(expected)))
            except Exception as error:
                return Outcome(f"the kernel raised {error!r}", raised=error)
            after = self.operation.named_arguments(Call(tuple(args), kwargs))
            for name, before in self.operation.named_arguments(call).items():
                if isinstance(before, np.ndarray) and not _identical(before, after[name]):
                    return Outcome(f"the kernel changed its input {name}")
        outcome = self._compare(results[0], expected, call)
        if not outcome.failure and not all(map(_identical, results[0], results[-1])):
            return Outcome("two runs on the same input gave different bits")
        return outcome

    def check(self, actual: Any, call: Call) -> Outcome:
        expected = self._reference(call)
        return self._compare(outputs_of(actual, len(expected)), expected, call)

    def describe(self, call: Call, outcome: Outcome) -> list[str]:
        arguments = self.operation.named_arguments(call)
        shown = ", ".join(f"{name}={brief(value)}" for name, value in arguments.items())
        lines = [f"{self.operation.name}: {outcome.failure}", f"  arguments: {shown}"]
        lines += [f"  values: {call.kind}"] if call.kind else []
        lines += [f"  {line}" for line in outcome.details]
        return lines + ([f"  where: {outcome.where}"] if outcome.where else [])

    def _reference(self, call: Call) -> list[Array]:
        problem = self.operation.problem_of(call)
        interpreter = Interpreter(problem.model, arithmetic=self.bit_exact or "exact", threads=1)
        with about(self.operation.name):
            return interpreter.run(None, problem.feeds)

    def _compare(self, actual: list[Array], expected: list[Array], call: Call) -> Outcome:
        for ours, theirs in zip(expected, actual, strict=False):
            if theirs.dtype.name not in DTYPES:
                return Outcome(f"the result is not an array of numbers, but {theirs.dtype}")
            if ours.shape != theirs.shape:
                return Outcome(f"the result has shape {list(theirs.shape)}, not {list(ours.shape)}")
        if len(actual) != len(expected):
            return Outcome(f"there are {len(actual)} results, not {len(expected)}")
        if self.bit_exact:
            return _merged(
                [bit_outcome(a, e, self.bit_exact) for a, e in zip(actual, expected, strict=True)]
            )
        problem, assumptions = self.operation.problem_of(call), self.assumptions
        if (
            assumptions.operands == "float32"
            and expected[0].dtype.itemsize == 2
            and expected[0].dtype in FORMAT_OF
        ):
            # Fused kernels round the factors of an inner product to their own type.
            assumptions = replace(assumptions, operands=expected[0].dtype.name)
        derived = derive(
            Plan(problem.model.graph, problem.model.opsets), problem.feeds, assumptions
        )
        outcome = _merged(list(map(_bounded_outcome, actual, expected, derived.outputs)))
        return Outcome(vacuous=True) if outcome.failure and derived.undecided else outcome


def assert_matches(actual: Any, op: ModelSource, *args: Any, **options: Any) -> Report:
    """Check one result, which a kernel computed from `args`, as a gate would."""
    __tracebackhide__ = True
    checker = Checker.taking_options(op, options)
    call = Call(
        tuple(map(as_argument, args)), {name: as_argument(x) for name, x in options.items()}
    )
    outcome = checker.check(actual, call)
    if outcome.vacuous and not outcome.failure:
        outcome = Outcome(f"the check is vacuous: {VACUOUS}")
    if outcome.failure:
        raise AssertionError("\n".join(checker.describe(call, outcome)))
    return reported(checker.operation.name, [outcome])


def reported(op: str, outcomes: list[Outcome]) -> Report:
    report = Report(
        op, len(outcomes), sum(o.vacuous for o in outcomes), _largest([o.used for o in outcomes])
    )
    note_usage(vars(report))
    return report


def bit_outcome(actual: Array, expected: Array, arithmetic: str) -> Outcome:
    """Any NaN equals any other: hardware differs in which it gives."""
    if (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
        with np.errstate(invalid="ignore"):
            actual = np.where((actual != actual) & (expected != expected), expected, actual)
    difference = compare_arrays("", expected, actual)
    if difference.equal:
        return Outcome()
    failure, at = f"the bits are not those of {arithmetic}", difference.first_index
    if at is None or difference.note:
        return Outcome(failure, (difference.summary(),))
    unsigned = f"u{actual.itemsize}"
    where = locate(actual.view(unsigned) != expected.view(unsigned)).text
    return Outcome(
        failure, (difference.summary(), f"there: got {actual[at]}, reference {expected[at]}"), where
    )


def _bounded_outcome(actual: Array, expected: Array, bounds: Bounded | Array) -> Outcome:
    if not isinstance(bounds, Bounded):
        wrong = np.asarray(actual != expected)
        return (
            Outcome("integer results differ", where=locate(wrong).text)
            if wrong.any()
            else Outcome()
        )
    judgement = judge(actual, bounds)
    if not judgement.failed:
        vacuous = is_vacuous(bounds)
        return Outcome(
            vacuous=vacuous, telling=not vacuous and bool(expected.any()), used=judgement.used
        )
    test, wrong = judgement.failed[0], judgement.shares > 1
    details = _worst_element(actual, expected, bounds, judgement)
    if not wrong.any():
        return Outcome(
            _TESTS[test], (f"{test}: {judgement.used[test]:.3g} times its bound", *details)
        )
    return Outcome(
        _TESTS[test], details, f"{wrong.sum()} of {wrong.size} elements, {locate(wrong).text}"
    )


def _worst_element(
    actual: Array, expected: Array, bounds: Bounded, judgement: Judgement
) -> tuple[str, ...]:
    at = judgement.worst_index
    error, likely, worst = abs(judgement.errors[at]), bounds.likely[at], bounds.worst[at]
    against = f"bound {likely:.3g} ({judgement.shares[at]:.3g} times), worst case {worst:.3g}"
    got, reference = float(actual[at]), float(expected[at])
    return (
        f"worst element {list(at)}: got {got:.9g}, reference {reference:.9g}",
        f"error {error:.3g}, {against if worst else 'where none is allowed'}",
    )


def outputs_of(returned: Any, count: int) -> list[Array]:
    """A list is the outputs in order, unless it is one output's own rows."""
    several = isinstance(returned, list | tuple) and (
        count > 1 or (len(returned) == 1 and hasattr(returned[0], "shape"))
    )
    return [as_array(value) for value in (returned if several else [returned])]


def _identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _largest(shares: list[dict[str, float]]) -> dict[str, float]:
    tests = [test for test in _TESTS if test != "exact" and any(test in used for used in shares)]
    return {test: max(used.get(test, 0.0) for used in shares) for test in tests}


def _merged(outcomes: list[Outcome]) -> Outcome:
    for index, outcome in enumerate(outcomes):
        if outcome.failure:
            prefix = f"in output {index}, " if len(outcomes) > 1 else ""
            return replace(outcome, failure=prefix + outcome.failure)
    vacuous = any(outcome.vacuous for outcome in outcomes)
    telling = not vacuous and any(outcome.telling for outcome in outcomes)
    return Outcome(vacuous=vacuous, telling=telling, used=_largest([o.used for o in outcomes]))
