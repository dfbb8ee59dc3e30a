"""Checking a kernel against a spec on one example, and finding out why it failed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..arguments import FileName
from ..engines import make_engine
from ..errors import RefnxError, about, internal_errors, listed
from ..frontends.aten.tensors import to_numpy
from ..graph.values import DTYPES, FORMAT_OF
from ..judging.kernel_model import KernelModel
from ..storage.tensor_files.json_files import field
from ..testing import replay_files
from ..testing.checks import Checker, Kernel
from ..testing.diagnosis import Diagnosis, spelled
from ..testing.examples import Call
from ..testing.outcomes import CheckOutcome, bit_outcome, merged
from ..testing.values import EDGE_KINDS
from .examples import SpecCall
from .guards import LAYOUTS, applies
from .kernel_runs import ALLOCATED, KernelCall, Run, returned_results
from .specs import Spec, Trace
from .verdicts import LARGE, Judge
from .weakness import Shortcuts

_UNREPEATABLE = "two runs on the same input gave different bits"


@dataclass(frozen=True)
class SpecChecker(Checker):
    spec: Spec
    shortcuts: Shortcuts

    def run(self, kernel: Kernel, call: Call) -> CheckOutcome:
        assert isinstance(call, SpecCall)
        trial = _Trial(self, call)
        outcome = trial.of(kernel, call.layouts)
        if not outcome.failure or not call.layouts or trial.of(kernel, {}).failure:
            return outcome
        needed = [n for n, how in call.layouts.items() if trial.of(kernel, {n: how}).failure]
        which = " and ".join(f"{n} is {call.layouts[n]}" for n in needed or call.layouts)
        if outcome.raised and not self.options["strict"]:
            notice = f"when {which}, {outcome.failure}. With strict=True that fails"
            return replace(trial.of(kernel, {}), notice=notice)
        cause = f"cause: the layout. It fails only when {which}"
        return replace(outcome, details=(*outcome.details, cause), region=None, pattern="")

    def check(self, actual: Any, call: Call) -> CheckOutcome:
        trial = _Trial(self, call)
        tensors, failure = returned_results(actual, trial.trace)
        if failure:
            return CheckOutcome(failure)
        return trial.judged({name: to_numpy(x) for name, x in tensors.items()})

    def kernel_model(self, trace: Trace) -> KernelModel:
        ports = trace.plan.graph.inputs
        types = {p.dtype for p in ports if p.dtype in FORMAT_OF} | {DTYPES["float32"]}
        coarsest = min(types, key=lambda dtype: FORMAT_OF[dtype].precision)
        # PyTorch itself adds a bias to the rounded product, on GPUs and for some layouts on CPUs.
        return replace(self.model(coarsest), unbiased=FORMAT_OF.get(coarsest, F32))

    def saved(self, call: Call, folder: FileName | None) -> str:
        case = {
            "format": replay_files.SPEC_FORMAT,
            "kind": call.kind,
            "tensors": list(call.kwargs),
            "layouts": dict(call.args),
        }
        arrays = {f"argument{index}": x for index, x in enumerate(call.kwargs.values())}
        path = replay_files.write_case("spec", case, arrays, folder)
        return f"add replay={str(path)!r} to this gate"

    def loaded(self, path: Path) -> SpecCall:
        case, stored = replay_files.read_case(path)
        with about(path):
            if case["format"] != replay_files.SPEC_FORMAT:
                raise RefnxError("it is not the case of a spec: give it to refnx.testing.replay")
            names, layouts = field(case, "tensors", list), field(case, "layouts", dict)
            arrays = {str(name): stored(f"argument{index}") for index, name in enumerate(names)}
            for name, x in self.spec.given.items():
                if name not in arrays or (arrays[name].dtype, arrays[name].ndim) != (
                    x.dtype,
                    x.ndim,
                ):
                    raise RefnxError(f"it has no {name} of {x.dtype} with {x.ndim} axes")
            trace = self.spec.trace(arrays)
            for port in trace.plan.graph.inputs:
                held = arrays.get(port.name)
                if held is None or (held.dtype, held.shape) != (port.dtype, port.shape):
                    raise RefnxError(f"it lacks {port.name}; it has {listed(arrays)}")
            for name, layout in layouts.items():
                if (
                    name not in arrays
                    or layout not in LAYOUTS
                    or not applies(layout, arrays[name].shape)
                ):
                    raise RefnxError(f"{name!r} cannot have the layout {layout!r}")
            return SpecCall(tuple(layouts.items()), arrays, field(case, "kind", str))

    def explain(self, outcome: CheckOutcome, passes: Callable[[Checker], bool]) -> Diagnosis:
        """A fused kernel's own order of steps is unknown, so no replay can confirm this note."""
        found, region = super().explain(outcome, passes), outcome.region
        if found.lines or found.option or not region or not region.narrow:
            return found
        name = region.coarsest.name
        if self.options["steps"] != F32.name or not passes(self.with_option(("steps", name))):
            return found
        advice = f"Declare that only if it does round its inner values to {name}"
        return Diagnosis([f"note: it passes this case with steps={name!r}. {advice}"])

    def describe(self, call: Call, outcome: CheckOutcome, explanation: list[str]) -> list[str]:
        notes = self._in_pytorch(call) if outcome.region else []
        return super().describe(call, outcome, [*explanation, *notes])

    def _in_pytorch(self, call: Call) -> list[str]:
        """Some of PyTorch's own kernels round more often than their operators' types suggest."""
        eager, trace = self.spec.function, self.spec.trace(call.kwargs)
        narrow = self.kernel_model(trace).unbiased
        if narrow == F32 or trace.elements > LARGE or not self.run(eager, call).region:
            return []
        options = (("steps", narrow.name), ("accumulator", narrow.name))
        passing = (each for each in options if not self.with_option(each).run(eager, call).failure)
        remedy = next((f", unless {spelled(dict([each]))}" for each in passing), "")
        return [f"note: PyTorch's own run of the spec fails this case too{remedy}"]

    def _shown(self, call: Call) -> str:
        assert isinstance(call, SpecCall)
        return call.shown()


class _Trial:
    """One example, on which a kernel may be run in several ways."""

    def __init__(self, checker: SpecChecker, call: Call) -> None:
        self._checker, self._call, self._spec = checker, call, checker.spec
        self.trace, arithmetic = self._spec.trace(call.kwargs), checker.options["bit_exact"]
        engine = make_engine("native", arithmetic, None) if arithmetic else self._spec.engine
        with about(self._spec.name):
            self._judge = Judge(self.trace, call.kwargs, checker.kernel_model(self.trace), engine)

    def of(self, kernel: Kernel, layouts: Mapping[str, str]) -> CheckOutcome:
        feeds, options = self._call.kwargs, self._checker.options
        placed = partial(KernelCall, self._spec, self.trace, feeds, layouts)
        tensors, earlier = placed(), None
        if self._call.kind in ("given", "normal"):
            # First other values at the same addresses, which a stale cache would answer for.
            tensors.refill({n: np.flip(x) if x.dtype in FORMAT_OF else x for n, x in feeds.items()})
            earlier = tensors.run(kernel)
            # Damage that is done already would not show again.
            tensors = placed() if earlier.failure else tensors
            tensors.refill(feeds)
        run = tensors.run(kernel)
        if run.failure:
            return CheckOutcome(run.failure, where=run.where, raised=run.raised)
        outcome = self.judged(run.results)
        if not outcome.failure and not options["deterministic"]:
            return outcome

        def unchanged(*large: str) -> bool:
            return placed(large).run(kernel).same_as(run)

        cause = self._stale(run, earlier) if outcome.failure and earlier else None
        if not cause and not unchanged(ALLOCATED, *feeds):
            cause = self._stray_read(unchanged)
        if not outcome.failure:
            return CheckOutcome(cause) if cause else outcome
        if cause and (options["deterministic"] or cause != _UNREPEATABLE):
            return replace(outcome, details=(*outcome.details, f"cause: {cause}"), region=None)
        return outcome

    def judged(self, results: Mapping[str, Array]) -> CheckOutcome:
        outcomes = {}
        with internal_errors(self._spec.name), np.errstate(all="ignore"):
            for name, actual in results.items():
                outcomes[name] = outcome = self._outcome(name, actual)
                if outcome.failure:
                    alone = len(self.trace.results) == 1
                    return replace(outcome, failure=f"in {name}, " * (not alone) + outcome.failure)
            if not self._checker.options["bit_exact"]:
                self._checker.shortcuts.see(self._call, self.trace, self._judge, outcomes)
        # A result that is truly zero, as a bias's gradient before a norm, must not blunt the rest.
        telling = {name: each for name, each in outcomes.items() if each.informative} or outcomes
        floats = [each for name, each in telling.items() if results[name].dtype in FORMAT_OF]
        return merged(floats or list(telling.values()))

    def _outcome(self, name: str, actual: Array) -> CheckOutcome:
        tensor = self.trace.results[name].tensor
        if arithmetic := self._checker.options["bit_exact"]:
            return bit_outcome(actual, self._judge.reference[tensor], arithmetic)
        return self._judge.outcome(tensor, actual, judge_nans=self._call.kind in EDGE_KINDS)

    def _stray_read(self, unchanged: Callable[..., bool]) -> str:
        if not unchanged():
            return _UNREPEATABLE
        name = next((n for n in (*self._call.kwargs, ALLOCATED) if not unchanged(n)), "its tensors")
        place = name if name == ALLOCATED else f"memory outside {name}"
        return f"the result depends on {place}"

    def _stale(self, run: Run, earlier: Run) -> str | None:
        for name, x in run.results.items():
            same = name in earlier.results and x.tobytes() == earlier.results[name].tobytes()
            with np.errstate(all="ignore"):
                if same and len(np.unique(x)) > 4 and self._outcome(name, x).failure:
                    return f"{name} is that of an earlier call with other values, as if cached"
        return None
