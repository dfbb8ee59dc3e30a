"""Holding one result against the reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..execution.interpreter import Interpreter
from ..execution.plan import Plan
from ..frontends.sources import ModelSource
from ..graph.values import DTYPES, FORMAT_OF
from ..judging.bounds.derive import derive
from ..judging.kernel_model import Assumptions
from ..usage import note_usage
from .dlpack import copied_call, outputs_of
from .examples import Call, brief
from .operations import Operation, find_operation
from .outcomes import VACUOUS, Outcome, bit_outcome, bounded_outcome, largest_shares, merged

# The assumptions that a user may declare.
_DECLARED = ("algorithm", "accumulator", "operands", "elementary", "flush_to_zero")


@dataclass(frozen=True, kw_only=True)
class Report:
    """Of a check that passed. `used` maps each test to the largest share of its bound used."""

    op: str
    examples: int
    vacuous: int
    used: dict[str, float]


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
        for name in ("flush_to_zero", "deterministic"):
            if options.get(name, False) not in (False, True):
                raise RefnxError(f"{name} must be True or False, not {options[name]!r}")
        declared = {name: options.pop(name) for name in _DECLARED if name in options}
        own = {
            name: options.pop(name) for name in ("bit_exact", "deterministic") if name in options
        }
        return Checker(find_operation(op), Assumptions(**declared), **own)

    @property
    def options(self) -> dict[str, Any]:
        """Those that `taking_options` needs to make it again."""
        declared = {name: getattr(self.assumptions, name) for name in _DECLARED}
        return declared | {"bit_exact": self.bit_exact, "deterministic": self.deterministic}

    def run(self, kernel: Callable[..., Any], call: Call) -> Outcome:
        """Call the kernel on copies, and check its result and its manners."""
        expected = self._reference(call)
        results = []
        for _ in range(1 + self.deterministic):
            copy = copied_call(call.args, call.kwargs)
            try:
                results.append(outputs_of(kernel(*copy.args, **copy.kwargs), len(expected)))
            except Exception as error:
                return Outcome(f"the kernel raised {error!r}", raised=error)
            after = self.operation.named_arguments(copy)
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

    def require(self, call: Call, outcome: Outcome) -> None:
        """For a lone check, which must not be vacuous either."""
        __tracebackhide__ = True
        if outcome.vacuous and not outcome.failure:
            outcome = Outcome(f"the check is vacuous: {VACUOUS}")
        if outcome.failure:
            raise AssertionError("\n".join(self.describe(call, outcome))) from outcome.raised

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
            return merged(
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
        outcome = merged(list(map(bounded_outcome, actual, expected, derived.outputs)))
        return Outcome(vacuous=True) if outcome.failure and derived.undecided else outcome


def assert_matches(actual: Any, op: ModelSource, *args: Any, **options: Any) -> Report:
    """Check one result, which a kernel computed from `args`, as a gate would."""
    __tracebackhide__ = True
    checker = Checker.taking_options(op, options)
    call = copied_call(args, options)
    outcome = checker.check(actual, call)
    checker.require(call, outcome)
    return reported(checker.operation.name, [outcome])


def reported(op: str, outcomes: list[Outcome]) -> Report:
    vacuous, used = sum(o.vacuous for o in outcomes), largest_shares([o.used for o in outcomes])
    report = Report(op=op, examples=len(outcomes), vacuous=vacuous, used=used)
    note_usage(vars(report))
    return report


def _identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
