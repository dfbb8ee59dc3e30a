"""One pass along the graph, which judges every tensor that a dump holds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from softfloat.formats import BF16, F16, F32
from softfloat.protocol import Array, Tensor

from ..engines.native import NativeEngine
from ..errors import about
from ..execution.executor import Step
from ..execution.plan import Plan
from ..graph.containers import TENSORS
from ..graph.ir import Node
from ..graph.values import FORMAT_OF, to_array, to_value
from ..operators.traits import Trait
from ..reports.content import VERDICTS
from .dumps import Dump
from .engines import Wide
from .excuses import excused, fusions
from .hypotheses import NAMES
from .ranges import Watch, differs
from .regions import Region
from .verdicts import Finding, judged


@dataclass
class Outcome:
    finding: Finding
    # The tensor on which it was judged, and the steps that lead there from known tensors.
    target: str = ""
    steps: list[Step] = field(default_factory=list)


class Walk:
    """Each node gets the dump's tensors where it has them, and else the reference's own."""

    def __init__(
        self, plan: Plan, feeds: Mapping[str, Array], dump: Dump, threads: int | None
    ) -> None:
        self.plan, self.feeds, self.dump, self.threads = plan, feeds, dump, threads
        self.engine = NativeEngine(threads=threads)
        self._given = {**plan.graph.weights, **feeds}
        self._makers = {name: i for i, step in enumerate(plan.steps) for name in step.node.outputs}
        self._types: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        absent = Finding("unjudged", "The dump holds neither its result nor one that follows.")
        self.outcomes = {step.node: Outcome(absent) for step in plan.steps}

    def run(self, after: Callable[[Step, Mapping[str, Array]], None]) -> None:
        """`after` gets each step in turn, with those of its results that the dump holds."""
        live: dict[str, Any] = {}
        watch = Watch(self.plan.graph, self.engine)
        for step in self.plan.steps:
            inputs = [self._value(live, name) if name else None for name in step.inputs]
            with about(f"on the tensors of {self.dump.tensors.path}"):
                made = step.run(self.engine, inputs)
            watch.see(step, inputs, made)
            read = zip(step.inputs, inputs, strict=True)
            arrays = {name: to_array(x) for name, x in read if isinstance(x, TENSORS)}
            live.update(made)
            found = {}
            for name in [name for name, y in made.items() if isinstance(y, TENSORS)]:
                expected = to_array(made[name])
                self._types[name] = expected.dtype, expected.shape
                if name in self.dump.tensors:
                    found[name] = self.read(name)
                    live[name] = to_value(self.engine, found[name])
                    self._judge(self.region(name, expected, {**arrays, **found}))
                elif step.node.op in ("Shape", "Size"):
                    # No error reaches these, so a region need not go back through them.
                    self._given[name] = expected
                    self.outcomes[step.node] = Outcome(Finding("ok"))
            after(step, found)
            for name in step.last_uses:
                live.pop(name, None)
        self._reconsider()
        for node, finding in watch.findings.items():
            self._note_range(node, finding)

    def read(self, name: str) -> Array:
        if name in self._given:
            return self._given[name]
        return self.dump.read(name, *self._types[name])

    def region(
        self,
        target: str,
        expected: Array | None = None,
        at_hand: Mapping[str, Array] = {},
        hidden: Collection[str] = (),
    ) -> Region:
        """For a tensor of the dump that the walk has passed, as if the dump lacked `hidden`."""
        indices, known, pending = set(), dict[str, None](), [target]
        while pending:
            if (index := self._makers[pending.pop()]) not in indices:
                indices.add(index)
                for name in filter(None, self.plan.steps[index].inputs):
                    shown = name in self.dump.tensors and name in self._types
                    if name in self._given or (shown and name not in hidden):
                        known[name] = None
                    else:
                        pending.append(name)
        steps = [self.plan.steps[index] for index in sorted(indices)]
        arrays = {n: at_hand[n] if n in at_hand else self.read(n) for n in (*known, target)}
        actual = arrays.pop(target)
        made = (self._types[n][0] for s in steps for n in s.node.outputs if n in self._types)
        formats = (FORMAT_OF.get(t, F32) for t in (*made, *(x.dtype for x in arrays.values())))
        coarsest = min(F32, *formats, key=lambda format: format.precision)
        computed = frozenset(name for name in arrays if name not in self._given)
        region = Region(steps, arrays, computed, target, actual, actual, coarsest, self.threads)
        return replace(
            region, expected=region.replay(self.engine) if expected is None else expected
        )

    def region_of(self, index: int) -> Region:
        """The one on which the node at that place in the graph was judged."""
        return self.region(self.outcomes[self.plan.steps[index].node].target)

    def _value(self, live: Mapping[str, Any], name: str) -> Any:
        return live[name] if name in live else to_value(self.engine, self._given[name])

    def _judge(self, region: Region) -> None:
        steps = list(region.steps)
        if any(Trait.RANDOM in step.traits for step in steps):
            finding = Finding("unjudged", "It depends on random numbers that the dump lacks.")
        else:
            finding = judged(region)
        outcome = Outcome(finding, region.target, steps)
        if _order(finding) >= _order(self.outcomes[steps[-1].node].finding):
            self.outcomes[steps[-1].node] = outcome
        self._share(outcome)

    def _share(self, outcome: Outcome) -> None:
        """With the nodes inside a region. One may be to blame, but nothing tells which."""
        *inside, last = outcome.steps
        verdict = "ok" if outcome.finding.verdict == "ok" else "unjudged"
        detail = f"It is judged with the region of {last.node}."
        shared = Finding(verdict, detail, weak=outcome.finding.weak)
        for step in inside:
            if self.outcomes[step.node].finding.verdict == "unjudged":
                self.outcomes[step.node] = replace(outcome, finding=shared)

    def _reconsider(self) -> None:
        """Look again at each fault, in case its kernel did not read what the dump shows."""
        causes = {cause for each in self.outcomes.values() for cause in each.finding.causes[:1]}
        held_in = [format for format in (BF16, F16) if f"{NAMES[format]}-operands" in causes]
        for outcome in self.outcomes.values():
            if outcome.finding.verdict == "fault" and not outcome.finding.match:
                hidings = fusions(outcome.steps[-1], self._maker)
                regions = (self.region(outcome.target, hidden=names) for names in hidings)
                if excuse := excused(regions, held_in):
                    outcome.finding = replace(excuse, error=outcome.finding.error)
                    self._share(outcome)

    def _maker(self, name: str) -> Step | None:
        return self.plan.steps[self._makers[name]] if name and name not in self._given else None

    def _note_range(self, node: Node, finding: Finding) -> None:
        outcome = self.outcomes[node]
        if not outcome.target or outcome.finding.verdict == "fault":
            return
        if outcome.target not in node.outputs:
            # A fused kernel may never have stored the value.
            region = self.region(outcome.target)
            wide = region.value(Wide(threads=self.threads))
            if isinstance(wide, Tensor) and region.narrow:
                truth, actual = (x.astype(np.float64) for x in (to_array(wide), region.actual))
                if np.isfinite(truth).all() and not differs(actual, truth):
                    return
        causes = tuple(dict.fromkeys(finding.causes + outcome.finding.causes))
        error, limit = outcome.finding.error, outcome.finding.limit
        outcome.finding = replace(finding, causes=causes, error=error, limit=limit)


def _order(finding: Finding) -> tuple[int, float]:
    return VERDICTS.index(finding.verdict), finding.error or 0.0
