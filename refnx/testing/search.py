"""Searching for an input on which a kernel fails, and shrinking it."""

import hashlib
import math
import pickle
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from random import Random
from typing import Any, NamedTuple

import hypothesis
import numpy as np
from hypothesis.errors import NoSuchExample, Unsatisfiable
from numpy.typing import DTypeLike

from ..errors import RefnxError, about
from ..judging.kernel_model import WINOGRAD_TILES, KernelModel
from ..judging.summation_tree import SummationTree
from .checks import Checker, Kernel
from .coverage import CoveragePlan, Gap
from .emulation import LENGTH_LIMITS
from .examples import Call
from .limits import Limits, NoFit, Sizes
from .outcomes import CheckOutcome
from .report import Tried
from .shapes import Shapes
from .strategies import calls_of, chosen_kinds, element_type, usual_kinds
from .values import EDGE_KINDS

# Shrinking stops after this many more examples, or after the fewer that a warning is worth.
_SHRINK_BUDGET, _WARNING_BUDGET = 400, 40
# Fits and causes need many elements, so a few more examples look for a failure with this many.
_ENOUGH_ELEMENTS, _GROWING_EXAMPLES = 1000, 30


@dataclass(frozen=True)
class Scope:
    """The options of `gate` that say which examples it runs."""

    dtype: DTypeLike
    examples: int
    seed: int
    kinds: Iterable[str] | None
    limits: Mapping[str, Any] = field(default_factory=dict)
    # Examples that are run as they are. If sizes vary, the others first get their chance to shrink.
    fixed: Sequence[Call] = ()
    shrink_budget: int = _SHRINK_BUDGET

    @staticmethod
    def checked(
        dtype: DTypeLike,
        examples: int,
        seed: int,
        kinds: Iterable[str] | None,
        limits: Mapping[str, Any],
    ) -> "Scope":
        if not isinstance(examples, Integral) or examples < 1:
            raise RefnxError(f"examples must be a whole number of 1 or more, not {examples!r}")
        # A hint runs the gate again, so what can be read only once is kept.
        with about("kinds", TypeError):
            kinds = kinds if kinds is None or isinstance(kinds, str) else list(kinds)
        limits = {key: list(x) if isinstance(x, Iterator) else x for key, x in limits.items()}
        return Scope(dtype, int(examples), seed, kinds, limits)


class Case(NamedTuple):
    call: Call
    outcome: CheckOutcome


class Failure(NamedTuple):
    smallest: Case
    first: Case
    # The one with the most elements in its result.
    largest: Case


class Search:
    """One pass over a gate's examples. It draws the random ones first, since they fail sooner."""

    def __init__(self, checker: Checker, kernel: Kernel, scope: Scope) -> None:
        self.checker, self.kernel, self.scope = checker, kernel, scope
        operation = checker.operation
        given = _implied_limits(checker) | dict(scope.limits)
        limits = Limits(operation.limits, operation.optional, given)
        self.shapes = Shapes(operation, limits, element_type(operation, scope.dtype))
        # Winograd's transforms spread a NaN or an infinity over its whole tile.
        edges = checker.options["algorithm"] not in WINOGRAD_TILES
        kinds = chosen_kinds(scope.kinds, usual_kinds(operation, limits, edges=edges))
        self._kinds = sorted(dict.fromkeys(kinds), key=EDGE_KINDS.__contains__)
        ordinary = [kind for kind in self._kinds if kind not in EDGE_KINDS]
        room = scope.examples // 2 if ordinary else 0
        self._plan = CoveragePlan(self.shapes, ordinary or kinds, room, Random(scope.seed))
        # Failures where a kernel may fairly leave its behaviour undefined.
        self.excused: list[Failure] = []
        self.refusal: RefnxError | None = None
        self._refused: list[Gap] = []
        # Remembered, so that a kernel that fails only at times still gives Hypothesis one answer.
        self._outcomes: dict[bytes, CheckOutcome] = {}
        self.tried: list[Tried] = []
        self._failing: list[Case] = []
        self._budget = 0

    def first_failure(self, *, shrink: bool = True) -> Failure | None:
        # One search for each kind: left to itself, Hypothesis dwells on some and may skip others.
        drawn = [(kind, partial(self._draw, kind, shrink)) for kind in self._kinds]
        planned = [
            (kind, partial(self._run_planned, sizes, kind, index, shrink))
            for index, (sizes, kind) in enumerate(self._plan.examples)
        ]
        fixed = [(call.kind, partial(self._run_fixed, call)) for call in self.scope.fixed]
        strict = self.checker.options["strict"]
        parts = (
            [*drawn, *planned, *fixed] if self.shapes.operation.axes else [*fixed, *drawn, *planned]
        )
        for kind, find in sorted(parts, key=lambda part: part[0] in EDGE_KINDS):
            edge = kind in EDGE_KINDS and not strict
            self._failing, self._budget = [], _WARNING_BUDGET if edge else self.scope.shrink_budget
            # NumPy would warn of each NaN that a kernel is given.
            with np.errstate(invalid="ignore" if kind in EDGE_KINDS else None):
                failure = find()
            if failure and not edge and (strict or not self._past_usual_sizes(failure.smallest)):
                return failure
            self.excused += [failure] if failure else []
        return None

    def gaps(self) -> list[Gap]:
        return [*self._plan.gaps([each.sizes for each in self.tried]), *self._refused[:1]]

    def _draw(self, kind: str, shrink: bool) -> Failure | None:
        shapes, random = self.shapes, Random(f"{self.scope.seed} {kind}")
        strategy = calls_of(shapes.operation, shapes.dtype, [kind], shapes.limits)
        count = math.ceil((self.scope.examples - len(self._plan.examples)) / len(self._kinds))

        def find(condition: Callable[[Call], bool], count: int, shrink: bool) -> Call | None:
            settings = hypothesis.settings(
                parent=hypothesis.settings.get_profile("default"),
                max_examples=count,
                database=None,
                deadline=None,
                phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
                verbosity=hypothesis.Verbosity.quiet,
            )
            with suppress(NoSuchExample, Unsatisfiable):
                return hypothesis.find(strategy, condition, settings=settings, random=random)
            return None

        if not (smallest := find(self._drawn_fails, count, shrink)):
            return None
        find(self._has_large_failure, _GROWING_EXAMPLES, False)
        return self._failure(smallest)

    def _drawn_fails(self, call: Call) -> bool:
        try:
            return self._fails(call)
        except RefnxError as error:
            # A graph may refuse some sizes, such as an image smaller than its filter.
            if not self.checker.operation.graph:
                raise
            self.refusal = error
            hypothesis.reject()

    def _has_large_failure(self, call: Call) -> bool:
        def enough() -> bool:
            return not 0 < max(map(_elements, self._failing)) < _ENOUGH_ELEMENTS

        self._budget = self.scope.shrink_budget
        return enough() or (self._drawn_fails(call) and enough())

    def _run_planned(self, sizes: Sizes, kind: str, index: int, shrink: bool) -> Failure | None:
        def call_with(sizes: Sizes) -> Call:
            return self.shapes.call(
                sizes, kind, Random(f"{self.scope.seed} {index}").getrandbits(32)
            )

        def fails(name: str, size: int) -> bool:
            with suppress(NoFit, RefnxError):
                return self._fails(call_with(sizes | {name: size}))
            return False

        try:
            if not self._fails(call_with(sizes)):
                return None
        except RefnxError as error:
            if not self.checker.operation.graph:
                raise
            self._refused.append(Gap(f"a planned example, with {sizes}: {error}"))
            return None
        # Hypothesis can shrink only what it drew, so this bisects each axis, the largest last.
        for name in sorted(self.shapes.operation.axes, key=sizes.__getitem__):
            smaller = [n for n in self.shapes.limits.choices[name] if n < sizes[name]]
            if (shrink or self._failing[0].outcome.raised) and smaller:
                at = bisect_left(smaller, True, key=partial(fails, name))
                sizes = sizes | {name: smaller[at]} if at < len(smaller) else sizes
        return self._failure(call_with(sizes))

    def _run_fixed(self, call: Call) -> Failure | None:
        return self._failure(call) if self._fails(call) else None

    def _past_usual_sizes(self, case: Case) -> bool:
        """Whether the kernel only refused a size that the gate chose past its usual range."""
        choices, sizes = self.shapes.limits.choices, case.call.sizes
        beyond = (sizes[name] > max(choices[name]) for name in self.shapes.operation.axes)
        chosen = all(case.call is not call for call in self.scope.fixed)
        return case.outcome.raised is not None and chosen and any(beyond)

    def _fails(self, call: Call) -> bool:
        return self._outcome(call).failure is not None

    def _outcome(self, call: Call) -> CheckOutcome:
        key = hashlib.sha256(pickle.dumps((call.args, call.kwargs))).digest()
        if key not in self._outcomes:
            self._budget -= bool(self._failing)
            if self._budget <= 0:
                return self._outcomes.setdefault(key, CheckOutcome())
            outcome = self._outcomes[key] = self.checker.run(self.kernel, call)
            if not outcome.failure and not self._failing:
                self.tried.append(Tried(call.sizes, call.kind, outcome))
            elif outcome.failure:
                self._failing.append(Case(call, outcome))
        elif self._outcomes[key].failure and not self._failing:
            self._failing.append(Case(call, self._outcomes[key]))
        return self._outcomes[key]

    def _failure(self, smallest: Call) -> Failure:
        case = Case(smallest, self._outcome(smallest))
        return Failure(case, self._failing[0], max([case, *self._failing], key=_elements))


def _elements(case: Case) -> int:
    return case.outcome.region.expected.size if case.outcome.region else 0


def _implied_limits(checker: Checker) -> dict[str, Any]:
    name, model = checker.operation.name, checker.options["bit_exact"]
    if name == "conv2d" and checker.options["algorithm"] in WINOGRAD_TILES:
        return {"kernel_size": 3, "stride": 1}
    if isinstance(model, KernelModel) and isinstance(model.order, SummationTree):
        return {LENGTH_LIMITS[name]: model.order.length}
    return {}
