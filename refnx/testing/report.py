"""What a check that passes reports, and warns of."""

import warnings
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from .limits import Sizes
from .outcomes import CheckOutcome, known, largest_shares

# As in an audit, a check says little if a gain this large would pass it.
GROSS_GAIN = 0.1
# A gate warns unless this share of its examples would fail on such a gain.
_SHARP_SHARE = 1 / 3
# The reports of checks that passed, until the pytest plugin takes them.
PASSED: deque["Report"] = deque(maxlen=1000)


class GateWarning(UserWarning):
    """A gate passed, but its user should know something: see `Report.warnings`.

    Example:
        >>> import pytest
        >>> with pytest.warns(refnx.testing.GateWarning, match="is float64, not float32"):
        ...     _ = refnx.testing.gate("sum", lambda x: x.sum(-1, np.float64), examples=12)
    """


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `gate` and `assert_matches` return when the kernel passes. Print it for a summary.

    Args:
        op: The operator's name.
        examples: How many distinct inputs were tried.
        vacuous: On how many of them an all-zero output would have passed.
        used: For each test, the largest share of its bound that was used.
        detectable_gain: The smallest share by which every element could be too large, or too
            small, and be sure to fail. None if every result is zero.
        detectable_element: The same for an error in any one element. It is absolute for
            `assert_matches`, and for `gate` a share of each result's largest magnitude.
        sizes: For each size and setting, the values that were run.
        kinds: For each kind of values, how many examples had it.
        left_out: What the gate's plan could not run, and why.
        warnings: The text of each `GateWarning`.

    Example:
        >>> refnx.testing.gate("matmul", np.matmul, examples=12, k=[1, 64]).sizes["k"]
        (1, 64)
    """

    op: str
    examples: int
    vacuous: int
    used: dict[str, float]
    detectable_gain: float | None = None
    detectable_element: float | None = None
    sizes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    kinds: dict[str, int] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.op}: passed {self.examples} examples, {self.vacuous} of them vacuous"]
        if self.sizes:
            lines.append("sizes: " + "; ".join(f"{n} {_span(x)}" for n, x in self.sizes.items()))
        if self.kinds:
            lines.append("kinds: " + ", ".join(f"{kind} {n}" for kind, n in self.kinds.items()))
        if self.detectable_gain is not None and self.detectable_element is not None:
            lines.append(
                f"blind spot: a gain below {self.detectable_gain:.1e}, "
                f"or an error below {self.detectable_element:.1e} in one element"
            )
        lines += [f"left out: {text}" for text in self.left_out]
        lines += [f"warning: {text.splitlines()[0]}" for text in self.warnings]
        return "\n  ".join(lines)


class Tried(NamedTuple):
    """An example that passed."""

    sizes: Sizes
    kind: str
    outcome: CheckOutcome

    @property
    def sharp(self) -> bool:
        return self.outcome.informative and (self.outcome.gain or 0) < GROSS_GAIN


def reported(
    op: str,
    tried: Sequence[Tried],
    element: float | None,
    left_out: Sequence[str] = (),
    notices: Sequence[str] = (),
) -> Report:
    """Also gives the warnings, in the name of whoever called its caller."""
    outcomes = [each.outcome for each in tried]
    notices = [*[o.notice for o in outcomes if o.notice][:1], *notices]
    names = dict.fromkeys(name for each in tried for name in each.sizes)
    report = Report(
        op=op,
        examples=len(outcomes),
        vacuous=sum(o.vacuous for o in outcomes),
        used=largest_shares([o.used for o in outcomes]),
        detectable_gain=min(known(o.gain for o in outcomes), default=None),
        detectable_element=element,
        sizes={name: tuple(sorted({each.sizes[name] for each in tried})) for name in names},
        kinds=dict(Counter(each.kind for each in tried if each.kind)),
        left_out=tuple(left_out),
        warnings=tuple(notices),
    )
    PASSED.append(report)
    for text in notices:
        warnings.warn(f"{op}: {text}", GateWarning, stacklevel=3)
    return report


def too_few_sharp(tried: Sequence[Tried], axes: Sequence[str], remedies: list[str]) -> list[str]:
    """A warning, if most examples would pass with a gross error. `remedies` are put first."""
    # No gain changes a result of zeros, and such an example catches other faults.
    judged = [each for each in tried if each.outcome.informative or each.outcome.vacuous]
    sharp, blunt = ([each for each in judged if each.sharp is wanted] for wanted in (True, False))
    if len(sharp) >= _SHARP_SHARE * len(judged):
        return []
    for name in axes if sharp else ():
        short, long = (median(each.sizes[name] for each in side) for side in (sharp, blunt))
        if long > 2 * short:
            remedies = [*remedies, f"Gate short sizes too: {name}=range(1, {int(short) + 1})."]
    advice = " ".join(remedies) or "Gate smaller sizes too, or the kernel's steps one by one."
    counts = f"only {len(sharp)} of {len(judged)} examples"
    return [f"{counts} would have failed with a gain of {GROSS_GAIN:.0%}. {advice}"]


def _span(values: tuple[Any, ...]) -> str:
    if len(values) <= 6:
        return ", ".join(map(str, values))
    return f"{values[0]} to {values[-1]} ({len(values)} values)"
