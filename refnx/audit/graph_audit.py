"""One pass along the graph, which judges every tensor that a dump holds."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ..engines.native import NativeEngine
from ..errors import printable
from ..execution.executor import Step
from ..execution.plan import Plan
from ..graph.ir import Node
from ..graph.values import FORMAT_OF, TENSORS, to_array
from ..judging.finding import Finding
from ..judging.kernel_model import KernelModel
from ..judging.ladder import judge
from ..judging.region import Region
from ..judging.replay import replay
from ..operators.traits import Trait
from ..reports.content import FINDINGS
from .cuts import Cuts
from .dumps import Dump
from .dumps.walk import Walk
from .fused_kernels import fusions
from .overflow import RangeWatch, differs


@dataclass
class NodeResult:
    finding: Finding
    # The tensor on which it was judged, and the steps that lead there from known tensors.
    target: str = ""
    steps: list[Step] = field(default_factory=list)


class GraphAudit:
    """Each node gets the dump's tensors where it has them, and else the reference's own."""

    def __init__(
        self,
        plan: Plan,
        feeds: Mapping[str, Array],
        dump: Dump,
        threads: int | None,
        *,
        only: Collection[str] | None = None,
    ) -> None:
        """`only` names the tensors to judge, where that is not all of the dump's."""
        self.plan, self.feeds, self.dump, self.threads = plan, feeds, dump, threads
        self.engine, self._only = NativeEngine(threads=threads), only
        self.walk = Walk(plan, feeds, dump, self.engine)
        self._given = {**plan.graph.weights, **feeds}
        self._producers = {
            name: i for i, step in enumerate(plan.steps) for name in step.node.outputs
        }
        # The tensors that depend on the values of the inputs.
        self._varying = set(feeds)
        # For a tensor, the elements that a kernel may leave as anything.
        self._unspecified: dict[str, Array] = {}
        absent = Finding("unjudged", "The dump holds neither its result nor one that follows.")
        self.results = {step.node: NodeResult(absent) for step in plan.steps}

    def run(self, after: Callable[[Step, Mapping[str, Array]], None]) -> None:
        """`after` gets each step in turn, with those of its results that the dump holds."""
        watch = RangeWatch(self.plan.graph, self.engine)
        for executed in self.walk:
            step, inputs, computed, _ = executed
            if step not in self.walk.cut_off:
                watch.see(step, inputs, computed)
            if Trait.READS_SHAPE not in step.traits and not self._varying.isdisjoint(step.inputs):
                self._varying.update(computed)
            read = zip(step.inputs, inputs, strict=True)
            arrays = {name: to_array(x) for name, x in read if isinstance(x, TENSORS)}
            found = {}
            if step.operator.unspecified and step not in self.walk.cut_off:
                masks = step.operator.unspecified(step.node, inputs).items()
                names = dict(enumerate(step.node.outputs))
                self._unspecified |= {names.get(i, ""): mask for i, mask in masks if mask.any()}
            for name, array in executed.arrays().items():
                if name in self.dump.tensors:
                    found[name] = array
                    if self._only is None or name in self._only:
                        self._judge(self.region(name, to_array(computed[name]), arrays | found))
                elif Trait.READS_SHAPE in step.traits:
                    # No error reaches these, so a region need not go back through them.
                    self._given[name] = array
                    self.results[step.node] = NodeResult(Finding("ok"))
            after(step, found)
        self.dump.require_computed(self.plan.graph)
        for node, finding in watch.findings.items():
            self._note_range(node, finding)

    def read(self, name: str) -> Array:
        return self._given[name] if name in self._given else self.dump.read(name)

    def cuts(self, result: NodeResult) -> Cuts:
        """The ways to split the region on which a node was judged."""
        return Cuts(result.steps, self._varying, self.walk.forms)

    def region(
        self,
        target: str,
        expected: Array | None = None,
        at_hand: Mapping[str, Array] = {},
        hidden: Collection[str] = (),
    ) -> Region:
        """For a tensor of the dump that the audit has passed, as if the dump lacked `hidden`."""
        forms = self.walk.forms
        indices, known, pending = set(), dict[str, None](), [target]
        while pending:
            if (index := self._producers[pending.pop()]) not in indices:
                indices.add(index)
                for name in filter(None, self.plan.steps[index].inputs):
                    shown = name in self.dump.tensors and name in forms
                    if name in self._given or (shown and name not in hidden):
                        known[name] = None
                    else:
                        pending.append(name)
        steps = [self.plan.steps[index] for index in sorted(indices)]
        arrays = {n: at_hand[n] if n in at_hand else self.read(n) for n in (*known, target)}
        actual = arrays.pop(target)
        made = (forms[n].dtype for s in steps for n in s.node.outputs if n in forms)
        formats = (FORMAT_OF.get(t, F32) for t in (*made, *(x.dtype for x in arrays.values())))
        coarsest = min(F32, *formats, key=lambda format: format.precision)
        computed = frozenset(
            name for name in arrays if (step := self._producer(name)) and step.inputs
        )
        region = Region(
            steps,
            arrays,
            computed,
            target,
            actual,
            actual,
            coarsest,
            self.threads,
            self.dump.storage,
        )
        expected = to_array(region.evaluate(self.engine)) if expected is None else expected
        if target in self._unspecified and expected.shape == actual.shape:
            actual = np.where(self._unspecified[target], expected, actual)
        return replace(region, expected=expected, actual=actual)

    def region_of(self, index: int) -> Region:
        """The one on which the node at that place in the graph was judged."""
        return self.region(self.results[self.plan.steps[index].node].target)

    def _judge(self, region: Region) -> None:
        steps = list(region.steps)
        skipped = self.dump.record.get("skipped")
        if isinstance(skipped, dict) and region.target in skipped:
            reason = printable(skipped[region.target])
            finding = Finding("unjudged", f"The runner fails on it: {reason}")
        elif not self.walk.cut_off.isdisjoint(steps):
            finding = Finding(
                "unjudged", "Its inputs do not fit it, since an earlier shape is wrong."
            )
        elif region.target in self.walk.misshapen:
            held, right = (list(x.shape) for x in (region.actual, region.expected))
            detail = f"Its result has shape {held}, where the model gives {right}."
            finding = Finding("fault", detail, ("shape",))
        elif any(Trait.RANDOM in step.traits for step in steps):
            finding = Finding("unjudged", "It depends on random numbers that the dump lacks.")
        else:
            finding = judge(region, partial(self._fused_regions, region))
        result = NodeResult(finding, region.target, steps)
        earlier = self.results[steps[-1].node]
        judged = earlier.target and earlier.target in steps[-1].node.outputs
        if not judged or severity(finding) >= severity(earlier.finding):
            self.results[steps[-1].node] = result
        self._share(result)

    def _share(self, result: NodeResult) -> None:
        """With the nodes inside a region. One may be to blame, but nothing tells which."""
        *inside, last = result.steps
        verdict = "ok" if result.finding.verdict == "ok" else "unjudged"
        detail = f"It is judged with the region of {last.node}."
        shared = Finding(verdict, detail, weak=result.finding.weak)
        for step in inside:
            if self.results[step.node].finding.verdict == "unjudged":
                self.results[step.node] = replace(result, finding=shared)

    def _fused_regions(self, region: Region) -> Iterator[Region]:
        at_hand = {**region.inputs, region.target: region.actual}
        for hidden in fusions(region.steps[-1], self._producer):
            fused = self.region(region.target, region.expected, at_hand, hidden)
            if fused.shallow and self.walk.shapes_hold(fused.steps):
                yield fused

    def _producer(self, name: str) -> Step | None:
        return self.plan.steps[self._producers[name]] if name and name not in self._given else None

    def _note_range(self, node: Node, finding: Finding) -> None:
        result = self.results[node]
        if not result.target or result.finding.verdict == "fault":
            return
        if result.target not in node.outputs and self.walk.shapes_hold(result.steps):
            # A fused kernel may never have stored the value.
            region = self.region(result.target)
            wide = replay(KernelModel(storage=F32), region)
            if region.format and region.narrow and region.shallow:
                truth, actual = (x.astype(np.float64) for x in (wide, region.actual))
                if np.isfinite(truth).all() and not differs(actual, truth):
                    return
        causes = tuple(dict.fromkeys(finding.causes + result.finding.causes))
        error, limit = result.finding.error, result.finding.limit
        result.finding = replace(finding, causes=causes, error=error, limit=limit)


def severity(finding: Finding) -> tuple[int, float]:
    """Of a node's several results, the worst speaks for it."""
    return ("ok", "unjudged", *FINDINGS).index(finding.verdict), finding.error or 0.0
