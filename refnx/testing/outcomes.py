"""The outcome of one check, in the words that a failing test shows."""

from dataclasses import dataclass, field, replace

import numpy as np

from softfloat.protocol import Array

from ..judging.bounds.bounded import Bounded
from ..judging.bounds.comparison import Comparison, compare, is_vacuous
from ..judging.error_location import locate
from ..judging.metrics import compare_arrays

_TESTS = {
    "exact": "the result is not exact, though all of its arithmetic is",
    "worst-case": "an error is beyond the worst case of any order of summation",
    "probabilistic": "an error is beyond the probabilistic bound",
    "size": "the errors are too large overall",
    "bias": "the errors lean one way",
}
VACUOUS = "the bounds are so wide that an all-zero output would pass"


@dataclass(frozen=True)
class CheckOutcome:
    # What is wrong, and the lines that show it. None if nothing is.
    failure: str | None = None
    details: tuple[str, ...] = ()
    where: str = ""
    vacuous: bool = False
    # Whether an all-zero output would have failed.
    informative: bool = False
    used: dict[str, float] = field(default_factory=dict)
    raised: Exception | None = None


def bit_outcome(actual: Array, expected: Array, arithmetic: str) -> CheckOutcome:
    """Any NaN equals any other: hardware differs in which it gives."""
    if (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
        with np.errstate(invalid="ignore"):
            actual = np.where((actual != actual) & (expected != expected), expected, actual)
    difference = compare_arrays("", expected, actual)
    if difference.equal:
        return CheckOutcome()
    failure, at = f"the bits are not those of {arithmetic}", difference.first_index
    if at is None or difference.note:
        return CheckOutcome(failure, (difference.summary(),))
    unsigned = f"u{actual.itemsize}"
    where = locate(actual.view(unsigned) != expected.view(unsigned)).text
    return CheckOutcome(
        failure, (difference.summary(), f"there: got {actual[at]}, reference {expected[at]}"), where
    )


def bounded_outcome(actual: Array, expected: Array, bounds: Bounded | Array) -> CheckOutcome:
    if not isinstance(bounds, Bounded):
        wrong = np.asarray(actual != expected)
        if not wrong.any():
            return CheckOutcome()
        return CheckOutcome("integer results differ", where=locate(wrong).text)
    comparison = compare(actual, bounds)
    if not comparison.failed:
        vacuous = is_vacuous(bounds)
        return CheckOutcome(
            vacuous=vacuous, informative=not vacuous and bool(expected.any()), used=comparison.used
        )
    test, wrong = comparison.failed[0], comparison.shares > 1
    details = _worst_element(actual, expected, bounds, comparison)
    if not wrong.any():
        return CheckOutcome(
            _TESTS[test], (f"{test}: {comparison.used[test]:.3g} times its bound", *details)
        )
    return CheckOutcome(
        _TESTS[test], details, f"{wrong.sum()} of {wrong.size} elements, {locate(wrong).text}"
    )


def _worst_element(
    actual: Array, expected: Array, bounds: Bounded, comparison: Comparison
) -> tuple[str, ...]:
    at = comparison.worst_index
    error, likely, worst = abs(comparison.errors[at]), bounds.likely[at], bounds.worst[at]
    against = f"bound {likely:.3g} ({comparison.shares[at]:.3g} times), worst case {worst:.3g}"
    digits = 17 if expected.itemsize == 8 else 9
    got, reference = (f"{float(x[at]):.{digits}g}" for x in (actual, expected))
    return (
        f"worst element {list(at)}: got {got}, reference {reference}",
        f"error {error:.3g}, {against if worst else 'where none is allowed'}",
    )


def largest_shares(shares: list[dict[str, float]]) -> dict[str, float]:
    tests = [test for test in _TESTS if test != "exact" and any(test in used for used in shares)]
    return {test: max(used.get(test, 0.0) for used in shares) for test in tests}


def merged(outcomes: list[CheckOutcome]) -> CheckOutcome:
    for index, outcome in enumerate(outcomes):
        if outcome.failure:
            prefix = f"in output {index}, " if len(outcomes) > 1 else ""
            return replace(outcome, failure=prefix + outcome.failure)
    vacuous = any(outcome.vacuous for outcome in outcomes)
    informative = not vacuous and any(outcome.informative for outcome in outcomes)
    return CheckOutcome(
        vacuous=vacuous, informative=informative, used=largest_shares([o.used for o in outcomes])
    )
