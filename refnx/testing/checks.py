"""Checking one result against the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softfloat.formats import BF16, F16, F32, TF32
from softfloat.protocol import Array
from softfloat.tensor_cores import TENSOR_CORES

from ..arguments import FileName
from ..errors import InternalError, RefnxError, about, internal_errors, listed
from ..execution.interpreter import Interpreter
from ..execution.plan import Plan
from ..frontends.layers import Workload
from ..frontends.sources import ModelSource
from ..graph.values import DTYPES, FORMAT_OF
from ..judging.bounds.derive import derive
from ..judging.kernel_model import WINOGRAD_TILES, KernelModel
from ..judging.region import Region
from ..judging.scaled_kernels import PROMOTIONS
from . import replay_files
from .diagnosis import FLUSHING, FP8, Diagnosis, Option, diagnose, spelled
from .dlpack import copied_call, outputs_of
from .emulation import emulate, single_sum_operation
from .examples import Call, brief
from .operations import GatedOperator, find_operation
from .outcomes import (
    VACUOUS,
    CheckOutcome,
    bit_outcome,
    bounded_outcome,
    merged,
)
from .report import Report, Tried, reported

_FORMATS = {format.name: format for format in (F32, F16, BF16, TF32)}
# The options that describe a kernel, and their choices. The first is the default.
_DECLARED: dict[str, Sequence[Any]] = {
    "algorithm": ["direct", *WINOGRAD_TILES],
    "accumulator": [*list(_FORMATS)[:3], FP8],
    "steps": list(_FORMATS)[:3],
    "scores": list(_FORMATS)[:3],
    "operands": list(_FORMATS),
    "elementary": ["relative", "absolute"],
    "promotion": PROMOTIONS,
}
_SWITCHES = {"flush_to_zero": False, "deterministic": True, "strict": False}

Kernel = Callable[..., Any]


def declared_options(options: dict[str, Any]) -> dict[str, Any]:
    """Takes those that describe a kernel out of `options`, and adds the defaults."""
    declared = {name: options.pop(name, choices[0]) for name, choices in _DECLARED.items()}
    for name, value in declared.items():
        if np.ndim(value) or value not in _DECLARED[name]:
            raise RefnxError(f"{name} must be one of {listed(_DECLARED[name])}, not {value!r}")
    for name, default in _SWITCHES.items():
        declared[name] = value = options.pop(name, default)
        if np.ndim(value) or value not in (False, True):
            raise RefnxError(f"{name} must be True or False, not {value!r}")
    declared["bit_exact"] = options.pop("bit_exact", None)
    return declared


@dataclass(frozen=True)
class Checker:
    operation: GatedOperator
    # A value for each of _DECLARED and _SWITCHES, and for `bit_exact`.
    options: dict[str, Any]

    @staticmethod
    def taking_options(op: ModelSource, options: dict[str, Any]) -> Checker:
        """Removes the options that it understands."""
        declared = declared_options(options)
        if isinstance(declared["bit_exact"], KernelModel):
            single_sum_operation(op)
        return Checker(find_operation(op), declared)

    def model(self, dtype: np.dtype[Any]) -> KernelModel:
        """Of a kernel whose result has that type."""
        options = self.options
        accumulator, steps, scores, operands = (
            _FORMATS.get(options[name], F32)
            for name in ("accumulator", "steps", "scores", "operands")
        )
        fuses = self.operation.name != "scaled_matmul"
        return KernelModel(
            # Fused kernels round the factors of an inner product to their own type.
            operands=_FORMATS.get(dtype.name, F32) if operands == F32 and fuses else operands,
            accumulator=accumulator,
            steps=accumulator if steps == F32 else steps,
            scores=scores,
            flush_inputs=options["flush_to_zero"],
            flush_results=options["flush_to_zero"],
            winograd=WINOGRAD_TILES.get(options["algorithm"], 0),
            absolute_functions=options["elementary"] == "absolute",
            fp8_sums=options["promotion"] if options["accumulator"] == FP8 else None,
        )

    def run(self, kernel: Kernel, call: Call) -> CheckOutcome:
        """Call the kernel on copies, and check its result, its inputs and its determinism."""
        problem, results = self.operation.problem_of(call), []
        expected = self._reference(problem)
        for _ in range(1 + self.options["deterministic"]):
            copy = copied_call(call.args, call.kwargs)
            try:
                results.append(outputs_of(kernel(*copy.args, **copy.kwargs), len(expected)))
            except InternalError:
                raise
            except Exception as error:
                return CheckOutcome(f"the kernel raised {error!r}", raised=error)
            after = self.operation.named_arguments(copy)
            for name, before in self.operation.named_arguments(call).items():
                if isinstance(before, np.ndarray) and not _identical(before, after[name]):
                    return CheckOutcome(f"the kernel changed its input {name}")
        with internal_errors(self.operation.name), np.errstate(all="ignore"):
            outcome = self._compare(results[0], expected, problem)
        if not outcome.failure and not all(map(_identical, results[0], results[-1])):
            return CheckOutcome("two runs on the same input gave different bits")
        return outcome

    def check(self, actual: Any, call: Call) -> CheckOutcome:
        problem = self.operation.problem_of(call)
        expected = self._reference(problem)
        results = outputs_of(actual, len(expected))
        with internal_errors(self.operation.name), np.errstate(all="ignore"):
            return self._compare(results, expected, problem)

    def saved(self, call: Call, folder: FileName | None) -> str:
        """Stores a failing case, and gives the code that runs it again."""
        path = replay_files.save(self.operation, self.options, call, folder)
        return f"refnx.testing.replay({str(path)!r}, kernel)"

    def with_option(self, option: Option) -> Checker:
        return replace(self, options=self.options | dict([option]))

    def tighter_options(self) -> list[str]:
        """Advice for a kernel that may be declared narrower than it is."""
        narrow = {n: self.options[n] for n in ("accumulator", "steps")}
        name, format = next((item for item in narrow.items() if item[1] != F32.name), ("", ""))
        better = "scores" if self.operation.name == "attention" else "steps"
        if not name or name == better or format == FP8:
            return []
        return [f"If its sums are in f32, declare {better}={format!r} in place of {name}."]

    def explain(self, outcome: CheckOutcome, passes: Callable[[Checker], bool]) -> Diagnosis:
        """What is behind a failure. `passes` tries the failing cases under other options."""

        def passes_with(option: Option) -> bool:
            return self.options[option[0]] != option[1] and passes(self.with_option(option))

        lines = [f"pattern: {outcome.pattern}"] if outcome.pattern else []
        if not (region := outcome.region):
            return Diagnosis(lines)
        with internal_errors(self.operation.name), np.errstate(all="ignore"):
            stored = replace(region, actual=region.actual.astype(region.expected.dtype))
            found = diagnose(stored, passes_with)
        return found._replace(lines=[*lines, *found.lines])

    def describe(self, call: Call, outcome: CheckOutcome, explanation: list[str]) -> list[str]:
        shown = self._shown(call)
        lines = [f"{self.operation.name}: {outcome.failure}", f"  arguments: {shown}"]
        lines += [f"  values: {call.kind}"] if call.kind else []
        lines += [f"  {line}" for line in (*outcome.details, *explanation)]
        return lines + ([f"  where: {outcome.where}"] if outcome.where else [])

    def require(self, call: Call, check: Callable[[Checker], CheckOutcome]) -> CheckOutcome:
        """For a lone check, which must not be vacuous either."""
        __tracebackhide__ = True
        outcome = check(self)
        if outcome.vacuous and not outcome.failure:
            outcome = CheckOutcome(f"the check is vacuous: {VACUOUS}")
        if outcome.failure:
            lines, option = self.explain(outcome, lambda other: check(other).passed)
            # Room for flushing can hide a slight gain, and one result cannot tell the two apart.
            if option and (option != FLUSHING or not outcome.within_bounds):
                lines.append(f"hint: it passes this case with {spelled(dict([option]))}")
            raise AssertionError("\n".join(self.describe(call, outcome, lines))) from outcome.raised
        return outcome

    def _shown(self, call: Call) -> str:
        arguments = self.operation.named_arguments(call)
        return ", ".join(f"{name}={brief(value)}" for name, value in arguments.items())

    def _reference(self, problem: Workload) -> list[Array]:
        if isinstance(model := self.options["bit_exact"], KernelModel):
            return [emulate(model, self.operation.name, *problem.feeds.values())]
        arithmetic: Any = self.options["bit_exact"] or "exact"
        if self.options["promotion"] and arithmetic in TENSOR_CORES:
            arithmetic = replace(TENSOR_CORES[arithmetic], promotion=self.options["promotion"])
        interpreter = Interpreter(problem.model, arithmetic=arithmetic, threads=1)
        with about(self.operation.name):
            return interpreter.run(None, problem.feeds)

    def _compare(
        self, actual: list[Array], expected: list[Array], problem: Workload
    ) -> CheckOutcome:
        for ours, theirs in zip(expected, actual, strict=False):
            if theirs.dtype.name not in DTYPES:
                return CheckOutcome(f"the result is not an array of numbers, but {theirs.dtype}")
            if ours.shape != theirs.shape:
                return CheckOutcome(
                    f"the result has shape {list(theirs.shape)}, not {list(ours.shape)}"
                )
        if len(actual) != len(expected):
            return CheckOutcome(f"there are {len(actual)} results, not {len(expected)}")
        if judge := self.operation.judge:
            return judge(actual, expected, problem)
        if arithmetic := self.options["bit_exact"]:
            name = f"'{arithmetic}'" if isinstance(arithmetic, KernelModel) else arithmetic
            return merged([bit_outcome(a, e, name) for a, e in zip(actual, expected, strict=True)])
        outcome = self._within_bounds(actual, expected, problem)
        for ours, theirs in zip(expected, actual, strict=True):
            if ours.dtype != theirs.dtype:
                notice = f"the result is {theirs.dtype}, not {ours.dtype}"
                if outcome.failure:
                    return replace(outcome, details=(*outcome.details, notice))
                if self.options["strict"]:
                    return CheckOutcome(notice)
                return replace(outcome, notice=f"{notice}. With strict=True that fails")
        return outcome

    def _within_bounds(
        self, actual: list[Array], expected: list[Array], problem: Workload
    ) -> CheckOutcome:
        plan = Plan(problem.model.graph, problem.model.opsets)
        model = self.model(expected[0].dtype)
        derived, regions = (
            derive(plan, problem.feeds, model),
            _regions(plan, problem.feeds, expected, actual),
        )
        outcome = merged(
            [bounded_outcome(*each, model) for each in zip(regions, derived.outputs, strict=True)]
        )
        if not derived.undecided:
            return outcome
        # A correct kernel could take another branch, so no error fails.
        outcome = CheckOutcome(vacuous=True) if outcome.failure else outcome
        return replace(outcome, gain=np.inf, element=np.inf, relative_element=np.inf)


def _regions(
    plan: Plan, feeds: Mapping[str, Array], expected: list[Array], actual: list[Array]
) -> Iterator[Region]:
    """For each output, the steps up to the one that gives it."""
    inputs = {**plan.graph.weights, **feeds}
    formats = (FORMAT_OF.get(x.dtype, F32) for x in (*inputs.values(), *expected))
    coarsest = min(F32, *formats, key=lambda format: format.precision)
    for port, ours, theirs in zip(plan.graph.outputs, expected, actual, strict=True):
        ends = (i + 1 for i, step in enumerate(plan.steps) if port.name in step.node.outputs)
        steps = plan.steps[: next(ends, 0)]
        yield Region(steps, inputs, frozenset(), port.name, ours, theirs, coarsest, threads=1)


def assert_matches(actual: Any, op: ModelSource, *args: Any, **options: Any) -> Report:
    """Check one result as a gate would, or raise AssertionError.

    Args:
        actual: What the kernel gave.
        op: An operator's name, or a small ONNX graph.
        args: The kernel's own arguments.
        options: Its keyword arguments, and the options of `gate` that describe it.

    Example:
        >>> a = np.random.default_rng(0).standard_normal((8, 8), np.float32)
        >>> refnx.testing.assert_matches(a @ a, "matmul", a, a).examples
        1
    """
    __tracebackhide__ = True
    checker = Checker.taking_options(op, options)
    call = copied_call(args, options)
    outcome = checker.require(call, lambda each: each.check(actual, call))
    return reported(checker.operation.name, [Tried({}, "", outcome)], outcome.element)


def _identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
