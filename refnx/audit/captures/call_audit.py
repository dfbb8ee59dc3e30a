"""One pass along a capture, which judges each call on the inputs that it really had."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Array

from ...arguments import Progress
from ...engines.native import NativeEngine
from ...errors import OutOfMemory, RefnxError, about
from ...execution.executor import Inputs, Step, execute
from ...execution.plan import Plan
from ...frontends.onnx_reader import parse, read_message
from ...graph.ir import Graph, Node, Port
from ...graph.values import FORMAT_OF, to_array, to_value
from ...judging.blind_spot import BlindSpot
from ...judging.finding import Finding
from ...judging.kernel_model import KernelModel
from ...judging.ladder import LOOSEST_GAIN, judge
from ...judging.metrics import norm
from ...judging.region import Region
from ...judging.spread import Spread
from ...operators.traits import Trait
from ...storage.captures import GRAPH, Call, Capture, Damaged
from ..graph_audit import severity
from ..overflow import RangeWatch
from .ranges import GradientRange, empty_rows

# A region is ill-conditioned if its spread is so many times the limit that one replay gave.
_WIDER = 4
# The errors of so many elements have much the same size in every replay.
_LARGE = 1 << 16


class CallAudit:
    def __init__(self, capture: Capture, threads: int | None) -> None:
        with about(capture.folder / GRAPH):
            model = read_message(parse((capture.folder / GRAPH).read_bytes()))
            plan = Plan(model.graph, model.opsets)
        self.capture, self.plan, self.opsets, self._threads = capture, plan, model.opsets, threads
        self.engine = NativeEngine(threads=threads)
        self.arrays: Mapping[str, Array] = ChainMap(plan.graph.weights, capture)  # type: ignore[arg-type]
        self.steps: dict[int, list[Step]] = defaultdict(list)
        with about(capture.folder / GRAPH):
            defined = {"", *self.arrays}
            for step in plan.steps:
                name = step.node.name
                if not name.isdecimal() or len(name) > 9 or int(name) >= len(capture.calls):
                    raise RefnxError(f"{step.node} belongs to no call")
                if missing := [name for name in step.inputs if name not in defined]:
                    raise RefnxError(f"{step.node} reads {missing[0]!r}, which the capture lacks")
                defined.update(step.node.outputs)
                self.steps[int(name)].append(step)
        self.findings = [Finding("unjudged", call.unjudged) for call in capture.calls]
        # For each call, its worst result.
        self.targets: dict[int, str] = {}

    def run(self, progress: Progress | None) -> None:
        capture, gradients = self.capture, GradientRange()
        outputs = tuple(map(Port, capture.outputs.values()))
        watch = RangeWatch(replace(self.plan.graph, outputs=outputs), self.engine)
        # What the capture does not hold, and later calls read: memory that was written in parts.
        carried: dict[str, Any] = {}
        ranges: dict[int, Finding] = {}
        for index in range(len(capture.calls)):
            if found := self._judge_call(index, carried, watch, gradients):
                ranges[index] = found
            if progress:
                progress(index + 1, len(capture.calls))
        self._note_ranges(ranges, watch.findings, gradients)

    def _judge_call(
        self, index: int, carried: dict[str, Any], watch: RangeWatch, gradients: GradientRange
    ) -> Finding | None:
        """Keeps its finding, and returns any loss of range of its own."""
        try:
            values, expected = self._walk(self.steps[index], carried, watch)
        except (OutOfMemory, Damaged):
            raise
        except RefnxError as error:
            self.findings[index] = Finding("unjudged", f"The reference refuses it: {error}.")
            return None
        call, regions = self.capture.calls[index], list(self._regions(index, values, expected))
        if judged := [(self._judge(region, call.twin), region.target) for region in regions]:
            self.findings[index], self.targets[index] = max(judged, key=lambda p: severity(p[0]))
        lost = [
            (gradients.see(each) if call.backward else None) or empty_rows(each) for each in regions
        ]
        return next(filter(None, lost), None)

    def values_of(self, index: int, names: Collection[str]) -> dict[str, Array]:
        """Tensors that a call reads or makes, as the reference has them on that call's inputs."""
        steps, needed = list[Step](), set(names)
        for step in reversed(self.plan.steps):
            own = step.node.name == str(index)
            if any(
                own or name not in self.capture for name in needed.intersection(step.node.outputs)
            ):
                steps.insert(0, step)
                needed.update(step.inputs)
        found: dict[str, Array] = {}
        for executed in execute(steps, self.engine, self.arrays):
            found |= {name: x for name, x in executed.arrays().items() if name in names}
        return {name: found[name] if name in found else self.arrays[name] for name in names}

    def _walk(
        self, steps: Sequence[Step], carried: dict[str, Any], watch: RangeWatch
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Every tensor that a call reads or makes, and the reference's value of those it made."""

        def actual(name: str, value: Any, inputs: Inputs) -> Any:
            if not inputs or name not in self.capture:
                return value
            held = self.capture[name]
            return to_value(self.engine, held) if held.shape == value.shape else value

        made = {name for step in steps for name in step.node.outputs}
        for name in (name for step in steps for name in step.inputs if name):
            if name not in made and name not in carried and name not in self.arrays:
                raise RefnxError("it reads memory that such a call wrote")
        values, expected = dict[str, Array](), dict[str, Array]()
        for step, inputs, computed, outputs in execute(
            steps, self.engine, self.arrays, values=carried, replace=actual
        ):
            watch.see(step, inputs, computed)
            read = {name: x for name, x in zip(step.inputs, inputs, strict=True) if name}
            values |= {name: to_array(x) for name, x in (read | outputs).items()}
            expected |= {name: to_array(x) for name, x in computed.items()}
            carried |= {name: x for name, x in outputs.items() if name not in self.capture}
            for name in step.last_uses:
                carried.pop(name, None)
        return values, expected

    def _regions(
        self, index: int, values: Mapping[str, Array], expected: Mapping[str, Array]
    ) -> Iterator[Region]:
        call, own = self.capture.calls[index], self.steps[index]
        # Views and constants are no work of a kernel's, so their results count as its inputs.
        computed, constant = set[str](), set(self.plan.graph.weights)
        for step in own:
            if all(name in constant for name in step.inputs if name) and Trait.CAST in step.traits:
                constant.update(step.node.outputs)
            elif Trait.MOVES_DATA not in step.traits or not computed.isdisjoint(step.inputs):
                computed.update(name for name in step.node.outputs if name not in self.capture)
        for target in filter(expected.__contains__, call.results):
            steps, needed = list[Step](), {target}
            for step in reversed(own):
                if any(
                    n == target or n in computed for n in needed.intersection(step.node.outputs)
                ):
                    steps.insert(0, step)
                    needed.update(step.inputs)
            inputs = {n: values[n] for n in needed if n and n != target and n not in computed}
            types = (x.dtype for name, x in values.items() if name in needed)
            formats = (FORMAT_OF.get(dtype, F32) for dtype in types)
            coarsest = min(F32, *formats, key=lambda format: format.precision)
            # PyTorch stores every tensor as its type says, but may pass on an earlier NaN.
            spoilt = frozenset(n for n in inputs if _spoilt(inputs[n], expected[target]))
            actual = self.capture[target]
            yield Region(
                steps, inputs, spoilt, target, expected[target], actual, coarsest, self._threads
            )

    def _judge(self, region: Region, twin: bool) -> Finding:
        held, right = (f"{x.dtype} {list(x.shape)}" for x in (region.actual, region.expected))
        if held != right:
            return Finding("fault", f"Its result is {held}, where {right} is right.", ("shape",))
        finding = judge(region)
        jumps = twin and region.count(Trait.DISCONTINUOUS)
        if finding.verdict in ("ok", "range") or not (jumps or finding.weak):
            return finding
        return self._among_replays(region, finding)

    def _among_replays(self, region: Region, finding: Finding) -> Finding:
        """One correct replay says too little if a tie or a threshold may go the other way, or if
        its terms cancel and it happens to lose nothing."""
        graph = Graph((), (Port(region.target),), tuple(step.node for step in region.steps), {})
        model, unit = KernelModel(absolute_functions=True), 2.0**-region.coarsest.precision
        reference = {region.target: region.expected}
        spread = Spread(Plan(graph, self.opsets), region.inputs, model, reference, unit)
        envelope = spread.envelopes[region.target]

        def ill_conditioned() -> bool:
            usual = _WIDER * (finding.limit or 0) * norm(envelope.values)
            return spread.flipped or not max(envelope.norms) <= usual

        if region.expected.size >= _LARGE:
            # A rejection takes dozens of replays, which for long attention would be hours.
            spread.glance()
            if not ill_conditioned():
                return finding
        standing = spread.standing(region.target, region.actual)
        if standing.failed or not ill_conditioned():
            return finding
        detail = "It is ill-conditioned, and errs no more than replays that err at each rounding."
        verdict = "ok" if standing.gain < LOOSEST_GAIN else "unjudged"
        blind = BlindSpot(standing.gain)
        return Finding(verdict, detail, error=finding.error, blind_spot=blind, weak=True)

    def _note_ranges(
        self, own: Mapping[int, Finding], watched: dict[Node, Finding], gradients: GradientRange
    ) -> None:
        found = {index: gradients.with_scale(finding) for index, finding in own.items()}
        if not any(_spoilt(x, x) for x in map(self.capture.get, self.capture.outputs.values())):
            # The model has dealt with its NaNs.
            found = {index: f for index, f in found.items() if "masked-row" not in f.causes}
        for node, finding in reversed(watched.items()):
            index = int(node.name)
            if not (self.capture.calls[index].backward and "underflow" in finding.causes):
                found[index] = replace(finding, detail=self._named(finding.detail))
        for index, finding in found.items():
            before = self.findings[index]
            if before.verdict != "fault" and not self.capture.calls[index].twin:
                causes = tuple(dict.fromkeys(finding.causes + before.causes))
                self.findings[index] = replace(finding, causes=causes, error=before.error)

    def _named(self, detail: str) -> str:
        """With the calls' names in place of the graph's, which mean nothing to a user."""

        def name(found: Any) -> str:
            step = self.plan.producers.get(found[2])
            if not step:
                return "a constant" if found[1] else "an input"
            call: Call = self.capture.calls[int(step.node.name)]
            return f"the result of {call.op} ({call.name})"

        return re.sub(r"([Tt]he constant )?'(%\d+)'", name, detail)


def _spoilt(x: Array | None, result: Array | None) -> bool:
    """Whether an input is not finite, where the result has a NaN."""
    if x is None or result is None or x.dtype not in FORMAT_OF or result.dtype not in FORMAT_OF:
        return False
    return bool(np.isnan(result).any() and not np.isfinite(x).all())
