"""Judging the results of one example: by bounds, and by replays where those say too little."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from softfloat.formats import F32, F64
from softfloat.protocol import Array, Engine, Tensor

from ..execution.executor import Inputs, Step, Values
from ..graph.ir import needed_nodes
from ..graph.values import FORMAT_OF, to_value
from ..judging.blind_spot import blind_spot
from ..judging.bounds.bounded import Bounded, finite_size
from ..judging.bounds.derive import bounded_step, engine_for
from ..judging.error_location import locate
from ..judging.evidence import Evidence
from ..judging.kernel_model import KernelModel
from ..judging.metrics import norm
from ..judging.region import Region
from ..judging.spread import Spread
from ..operators.registry import Scope
from ..operators.traits import Trait
from ..testing.outcomes import CheckOutcome, bounded_outcome
from .specs import Trace

# Past this many computed elements, bounds are derived for a sample of the results.
LARGE = 3_000_000
# Bounds are loose if they allow this many units of the least precise type, and this much in all.
_LOOSE_UNITS, _LOOSE = 8, 2.0**-11

_TESTS = {
    "spread": "an error is beyond that of every honest replay",
    "spread-size": "the errors are larger overall than those of every honest replay",
    "spread-gain": "the errors lean one way, more than those of every honest replay",
}


class Judge:
    """Use it with NumPy's floating-point warnings off."""

    def __init__(
        self, trace: Trace, feeds: Mapping[str, Array], model: KernelModel, engine: Engine
    ) -> None:
        self._trace, self._feeds, self._model = trace, feeds, model
        self.reference = trace.run(feeds, engine)
        formats = (FORMAT_OF.get(x.dtype, F64) for x in (*feeds.values(), *self.reference.values()))
        self._coarsest = min([F32, *formats], key=lambda format: format.precision)
        declared = (self._coarsest, model.operands, model.steps, model.scores)
        self._unit = 2.0 ** -min(format.precision for format in declared)
        # Replays model neither of these.
        self._can_replay = not model.winograd and model.accumulator == F32
        # The tensors that follow from a comparison, a rank or a cast that could go either way.
        self._undecided: set[str] = set()

    def outcome(self, tensor: str, actual: Array, *, judge_nans: bool) -> CheckOutcome:
        """Where the spec itself gives NaN, a kernel is free unless `judge_nans` is set."""
        expected = self.reference[tensor]
        if not expected.size:
            return CheckOutcome()
        if not judge_nans and expected.dtype in FORMAT_OF and (free := np.isnan(expected)).any():
            actual = np.where(free, expected.astype(actual.dtype), actual)
        region = self._region(tensor, actual)
        if self._trace.elements > LARGE:
            return self._by_sample(region) or self._by_replays(region)
        bounds = self._bounds[tensor]
        if any(map(self._inexact, self._trace.peeked)):
            # A correct kernel could have seen other values, and then run another graph.
            return CheckOutcome(vacuous=True)
        outcome = bounded_outcome(region, bounds, self._model)
        if outcome.failure and tensor in self._undecided:
            return self._by_replays(region)
        if outcome.failure or not self._can_replay:
            return outcome
        if tensor not in self._undecided and not self._loose(bounds):
            return outcome
        replayed = self._by_replays(region)
        if replayed.failure or tensor in self._undecided or outcome.vacuous:
            return replayed
        return min(outcome, replayed, key=lambda each: each.gain or np.inf)

    def _inexact(self, tensor: str) -> bool:
        bounds = self._bounds[tensor]
        return tensor in self._undecided or (isinstance(bounds, Bounded) and bounds.worst.any())

    def _loose(self, bounds: Bounded | Array) -> bool:
        if not isinstance(bounds, Bounded):
            return False
        allowed = max(_LOOSE_UNITS * self._unit, _LOOSE) * norm(finite_size(bounds.value))
        return not norm(bounds.likely) <= allowed

    @cached_property
    def _bounds(self) -> dict[str, Any]:
        plan, undecided = self._trace.plan, self._undecided
        engine = engine_for(self._model, plan.steps)

        def compute(step: Step, _: Engine, inputs: Inputs, scope: Scope) -> Values:
            engine.undecided = 0.0
            outputs = bounded_step(step, engine, inputs, scope)
            # A recipe's own comparisons, as in ELU, choose between values that meet.
            jumps = step.traits & (Trait.DISCONTINUOUS | Trait.CAST | Trait.BITCAST)
            if (jumps and engine.undecided) or not undecided.isdisjoint(step.inputs):
                undecided.update(outputs)
            return outputs

        given = {**plan.graph.weights, **self._feeds}
        found = {name: to_value(engine, given[name]) for name in self.reference if name in given}
        for executed in plan.execute(engine, self._feeds, compute=compute):
            found.update((n, x) for n, x in executed.outputs.items() if n in self.reference)
        return {n: Bounded.of(x.data) if isinstance(x, Tensor) else x for n, x in found.items()}

    @cached_property
    def _spread(self) -> Spread:
        return Spread(self._trace.plan, self._feeds, self._model, self.reference, self._unit)

    def _region(self, tensor: str, actual: Array) -> Region:
        plan, needed = self._trace.plan, {tensor}
        steps = [plan.producers[node.outputs[0]] for node in needed_nodes(plan.graph.nodes, needed)]
        given = {**self._trace.plan.graph.weights, **self._feeds}
        inputs = {name: array for name, array in given.items() if name in needed}
        expected = self.reference[tensor]
        return Region(steps, inputs, frozenset(), tensor, expected, actual, self._coarsest, None)

    def _by_replays(self, region: Region) -> CheckOutcome:
        if not self._can_replay:
            return CheckOutcome(vacuous=True)
        standing = self._spread.standing(region.target, region.actual)
        envelope = self._spread.envelopes[region.target]
        sizes, limits = np.abs(standing.errors), standing.limits
        if not standing.failed:
            values = np.abs(envelope.values)
            # Zeros are a gain of -100%.
            informative = standing.gain < 1 or bool((values > 2 * limits).any())
            # The replays that a failure would add may go twice as far, and more where few differ.
            element = float(3 * limits.max() + sizes.max())
            return CheckOutcome(
                vacuous=not informative and bool(values.any()),
                informative=informative,
                gain=standing.gain if values.any() and region.format else None,
                element=element,
                relative_element=element / values.max() if values.any() else None,
            )
        test, shares = standing.failed[0], np.nan_to_num(sizes / limits, posinf=np.inf)
        at = np.unravel_index(np.where(limits < np.inf, shares, 0).argmax(), shares.shape)
        details = (
            _worst(region, at),
            f"error {sizes[at]:.3g}, where replays that err on purpose reach {limits[at]:.3g}",
        )
        gain, pattern = envelope.gain(standing.errors), ""
        if abs(gain) * norm(envelope.values) > 0.9 * norm(standing.errors):
            pattern = f"output is {abs(gain):.1%} too {'large' if gain > 0 else 'small'}"
        return CheckOutcome(
            _TESTS[test], details, _where(sizes > limits), region=region, pattern=pattern
        )

    def _by_sample(self, region: Region) -> CheckOutcome | None:
        """As an audit does: the elements that err most, some at random, and fits to them all."""
        if not region.steps or not region.format:
            same = np.array_equal(region.expected, region.actual, equal_nan=bool(region.format))
            return CheckOutcome(informative=bool(region.expected.any()), gain=0.0) if same else None
        if not region.shallow or region.count(Trait.DISCONTINUOUS):
            return None
        evidence = Evidence(region)
        if evidence.weak:
            return None
        check = evidence.by_bounds_of(self._model, region)
        if check.used <= 1 and not check.fits:
            gain, element = blind_spot(evidence, check)
            largest = float(evidence.errors.largest_value)
            return CheckOutcome(
                vacuous=bool(gain and gain >= 1),
                informative=bool(gain and gain < 1),
                used={"probabilistic": check.used},
                gain=gain,
                element=element,
                relative_element=element / largest if element and largest else None,
            )
        at = np.unravel_index(check.place or 0, region.expected.shape)
        count, cluster = evidence.errors.where(check.place)
        failure = f"an error is {check.used:.3g} times its bound"
        return CheckOutcome(
            failure if check.used > 1 else "the errors are systematic, where rounding's are not",
            (_worst(region, at),),
            f"{count} of {region.expected.size} elements, {cluster.text}",
            pattern=next((str(fit) for fit in check.fits if fit.share > 0.5), ""),
            region=replace(region, steps=[]),
        )


def _worst(region: Region, at: tuple[Any, ...]) -> str:
    got, reference = (float(x[at]) for x in (region.actual, region.expected))
    return f"worst element {list(map(int, at))}: got {got:.9g}, reference {reference:.9g}"


def _where(wrong: Array) -> str:
    if not wrong.any() or wrong.size == 1:
        return ""
    return f"{wrong.sum()} of {wrong.size} elements, {locate(wrong).text}"
