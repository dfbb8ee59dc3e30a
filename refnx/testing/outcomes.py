"""The outcome of one check, in the words that a failing test shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..judging.bounds.bounded import Bounded
from ..judging.bounds.comparison import Comparison, compare, is_vacuous
from ..judging.bounds.precision import spacing
from ..judging.error_location import locate
from ..judging.fits import FEWEST
from ..judging.kernel_model import KernelModel
from ..judging.metrics import compare_arrays
from ..judging.region import Region
from .systematic import SystematicErrors

_TESTS = {
    "exact": "the result is not exact, though all of its arithmetic is",
    "worst-case": "an error is beyond the worst case of rounding",
    "probabilistic": "an error is beyond the probabilistic bound",
    "size": "the errors are too large overall",
    "bias": "the errors lean one way",
    "fit": "the errors are systematic, where rounding's are not",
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
    # What deserves a warning, though it passed.
    notice: str = ""
    # Of a failure: the gain or offset that it mostly is, and the output as the audit judges it.
    pattern: str = ""
    region: Region | None = None
    # Whether that pattern alone failed.
    within_bounds: bool = False
    # Of a pass: the smallest uniform gain that would have failed, and the smallest error of any
    # one element, also as a share of the largest value. None if there is no such value.
    gain: float | None = None
    element: float | None = None
    relative_element: float | None = None

    @property
    def passed(self) -> bool:
        return not self.failure and not self.vacuous


def bit_outcome(actual: Array, expected: Array, arithmetic: str) -> CheckOutcome:
    """Any NaN equals any other: hardware differs in which it gives."""
    if (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
        with np.errstate(invalid="ignore"):
            actual = np.where((actual != actual) & (expected != expected), expected, actual)
    difference = compare_arrays("", expected, actual)
    if difference.equal:
        return _exact_pass(expected)
    failure, at = f"the bits are not those of {arithmetic}", difference.first_index
    if at is None or difference.note:
        return CheckOutcome(failure, (difference.summary(),))
    unsigned = f"u{actual.itemsize}"
    where = locate(actual.view(unsigned) != expected.view(unsigned)).text
    return CheckOutcome(
        failure, (difference.summary(), f"there: got {actual[at]}, reference {expected[at]}"), where
    )


def bounded_outcome(region: Region, bounds: Bounded | Array, model: KernelModel) -> CheckOutcome:
    actual, expected = region.actual, region.expected
    if not isinstance(bounds, Bounded):
        wrong = np.asarray(actual != expected)
        if not wrong.any():
            return _exact_pass(expected)
        return CheckOutcome("integer results differ", where=locate(wrong).text)
    comparison = compare(actual, bounds)
    # Without noise, the bound of a fit is a mean of the elements' bounds, and so no tighter.
    fitted = expected.size >= FEWEST and (comparison.failed or bounds.noise.any())
    systematic = SystematicErrors(region, bounds, model) if fitted else None
    fits = systematic.unpredicted() if systematic else []
    if not comparison.failed and not fits:
        passed = _passed(expected, bounds.value, bounds.likely + np.abs(comparison.errors))
        # Zeros are a gain of -100%.
        vacuous = not (passed.gain or np.inf) < 1 and is_vacuous(bounds)
        if passed.gain and systematic:
            passed = replace(passed, gain=min(passed.gain, systematic.detectable_gain()))
        informative = not vacuous and bool(expected.any())
        return replace(passed, vacuous=vacuous, informative=informative, used=comparison.used)
    test, wrong = (*comparison.failed, "fit")[0], comparison.shares > 1
    at, where = comparison.worst_index, ""
    details = _worst_element(actual, expected, bounds, comparison)
    if wrong.any() and wrong.size > 1:
        where = f"{wrong.sum()} of {wrong.size} elements, {locate(wrong).text}"
    elif comparison.failed and not wrong.any():
        details = (f"{test}: {comparison.used[test]:.3g} times its bound", *details)
    # A fit is worth telling if it is most of what is wrong. One of the whole result is not, if
    # it only averages over parts that are right and parts that are far off.
    told = (fit for fit in fits if fit.share > (0.8 if fit.whole else 0.5) or test == "fit")
    pattern = next(map(str, told), "")
    failed = CheckOutcome(_failure(test, region, at), details, where, region=region)
    return replace(failed, pattern=pattern, within_bounds=not comparison.failed)


def _failure(test: str, region: Region, at: tuple[int, ...]) -> str:
    """`at` is the worst element."""
    got, reference = float(region.actual[at]), float(region.expected[at])
    if test in ("exact", "worst-case") and not np.isfinite([got, reference]).all():
        return f"the result is {_number(got)} where the reference is {_number(reference)}"
    if test == "exact" and not region.sums:
        return "the result is not exact, though nothing in it is rounded"
    return _TESTS[test] + " in any order of summation" * (test == "worst-case" and region.sums)


def _number(value: float) -> str:
    return "finite" if np.isfinite(value) else "NaN" if np.isnan(value) else f"{value:+}"


def _exact_pass(expected: Array) -> CheckOutcome:
    values = expected.astype(np.float64)
    passed = _passed(expected, values, np.zeros(values.shape))
    return replace(passed, informative=bool(values.any()))


def _passed(expected: Array, values: Array, reach: Array) -> CheckOutcome:
    """With the smallest errors that would fail, if an element fails on moving beyond `reach`."""
    finite, format = np.isfinite(values), FORMAT_OF.get(expected.dtype)
    sizes, reach = np.abs(values[finite]), reach[finite]
    if not sizes.size:
        return CheckOutcome()
    # Storing the faulty result rounds it once more.
    moves = reach + (spacing(sizes + reach, format) / 2 if format else 1)
    element, largest = float(moves.max()), float(sizes.max())
    if not largest:
        return CheckOutcome(element=element)
    gain = float((moves / np.maximum(sizes - reach, 0)).min())
    return CheckOutcome(gain=gain, element=element, relative_element=element / largest)


def _worst_element(
    actual: Array, expected: Array, bounds: Bounded, comparison: Comparison
) -> tuple[str, ...]:
    at = comparison.worst_index
    error, likely, worst = abs(comparison.errors[at]), bounds.likely[at], bounds.worst[at]
    against = f"bound {likely:.3g} ({comparison.shares[at]:.3g} times), worst case {worst:.3g}"
    digits = 17 if expected.itemsize == 8 else 9
    got, reference = (f"{float(x[at]):.{digits}g}" for x in (actual, expected))
    lines = (f"worst element {list(at)}: got {got}, reference {reference}",)
    if not np.isfinite(error):
        return lines
    return (*lines, f"error {error:.3g}, {against if worst else 'where none is allowed'}")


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
        vacuous=vacuous,
        informative=informative,
        used=largest_shares([o.used for o in outcomes]),
        # The error may be in any one of the outputs.
        gain=max(known(o.gain for o in outcomes), default=None),
        element=max(known(o.element for o in outcomes), default=None),
        relative_element=max(known(o.relative_element for o in outcomes), default=None),
    )


def known(figures: Iterable[float | None]) -> list[float]:
    return [figure for figure in figures if figure is not None]
