"""Finding the node on which a runtime fails, and running the model around such nodes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed, log
from ..execution.interpreter import Interpreter
from ..graph.ir import Graph, Model, Port
from .adapters import PROVIDERS
from .base import Exposed, Runner
from .model_parts import ModelParts
from .runtime_messages import RuntimeFailure

# With fewer nodes, the search is over before anyone wonders.
_LONG_SEARCH = 100


class FailureFinder(Runner):
    """`whole`, until the runtime fails. With `skip`, the reference then stands in for each node
    that it fails on, between parts of the model that it runs."""

    def __init__(self, whole: Runner, *, skip: bool) -> None:
        super().__init__(whole.spec, whole.model, whole.threads)
        self._whole, self._skip = whole, skip
        # The runtime's error, by the node's index.
        self._skipped: dict[int, str] = {}
        self._placement: Counter[str] = Counter()
        self._on_cpu: dict[str, None] = {}

    def run(self, feeds: Mapping[str, Array], *, expose: Exposed = False) -> dict[str, Array]:
        if not self._skipped:
            try:
                return self._whole.run(feeds, expose=expose)
            except RuntimeFailure as error:
                self._blame(str(error), _Attempts(self._whole, feeds, expose))
        with about(f"{self.spec} cannot run {self.model} in parts"):
            return self._in_parts(_Attempts(self._whole, feeds, expose))

    def _blame(self, message: str, attempts: "_Attempts") -> None:
        nodes = self.model.graph.nodes
        if not attempts.runtime_starts():
            raise RuntimeFailure(message)
        if len(nodes) > _LONG_SEARCH:
            log.warning("%s fails on the model; looking for the node", self.spec)
        if (index := attempts.first_failure(0, len(nodes))) is None:
            raise RuntimeFailure(message)
        if not self._skip:
            raise RuntimeFailure(
                f"{message.rstrip('.')}. The first node that it fails on is {nodes[index]}; "
                "--skip-failing leaves such nodes to the reference, and runs the rest"
            )
        self._skipped[index] = attempts.reasons[index]
        self._whole.close()

    def _in_parts(self, attempts: "_Attempts") -> dict[str, Array]:
        start, count = 0, len(self.model.graph.nodes)
        while start < count:
            stop = min((index for index in self._skipped if index >= start), default=count)
            # Known to work once a whole run is through, so then there is no need to feel the way.
            worked = bool(self._placement) and attempts.works(start, stop)
            if not worked and (index := attempts.first_failure(start, stop)) is not None:
                self._skipped[stop := index] = attempts.reasons[index]
            attempts.accept(start, stop)
            if stop < count:
                attempts.on_reference(stop)
            start = stop + 1
        self._note_placement(attempts.records)
        return attempts.results()

    def _note_placement(self, records: list[dict[str, Any]]) -> None:
        placement = sum((Counter(record["placement"]) for record in records), Counter[str]())
        self._placement = self._placement or placement
        provider = PROVIDERS.get(self.spec.name, PROVIDERS["cpu"])
        if provider != PROVIDERS["cpu"] and not placement[provider]:
            raise RefnxError(f"{provider} takes none of its nodes")
        left = dict.fromkeys(name for record in records for name in record.get("on_cpu", ()))
        if left.keys() - self._on_cpu.keys():
            log.warning("%s leaves nodes to the CPU: %s", self.spec, listed(left))
        self._on_cpu |= left

    def record(self) -> dict[str, Any]:
        record, nodes = self._whole.record(), self.model.graph.nodes
        if not self._skipped:
            return record
        record["placement"] = dict(self._placement)
        if "on_cpu" in record:
            record["on_cpu"] = list(self._on_cpu)
        # By tensor, since a node need have no name.
        record["skipped"] = {
            name: reason
            for index, reason in sorted(self._skipped.items())
            for name in filter(None, nodes[index].outputs)
        }
        return record

    def close(self) -> None:
        self._whole.close()


class _Attempts:
    """Runs of parts of the model on one sample. Each part reads what those accepted have made."""

    def __init__(self, whole: Runner, feeds: Mapping[str, Array], expose: Exposed) -> None:
        self._whole, self._feeds, self._expose = whole, feeds, expose
        self._parts = ModelParts(whole.model, feeds)
        self._known, self._shown = dict(feeds), dict[str, Array]()
        # The latest part that worked: its place, its tensors and its record.
        self._latest: tuple[range, dict[str, Array], dict[str, Any]] | None = None
        # Why a part failed, by its last node.
        self.reasons: dict[int, str] = {}
        self.records: list[dict[str, Any]] = []

    def runtime_starts(self) -> bool:
        """Whether it runs a model with no nodes. If not, no node is to blame."""
        x = np.zeros(1, np.float32)
        ports, model = (Port("x", x.dtype, x.shape),), self._whole.model
        empty = replace(model, graph=Graph(ports, ports, (), {}), source=str(model), files=())
        try:
            self._run(empty, {"x": x})
        except RuntimeFailure:
            return False
        return True

    def first_failure(self, start: int, stop: int) -> int | None:
        """The first node that makes the part from `start` fail. The part doubles until it does,
        so that a search costs as much as the nodes before that one, however many follow."""
        good, size = start, 1
        while good < stop and self.works(start, end := min(start + size, stop)):
            good, size = end, 2 * size
        if good == stop:
            return None
        ends = range(good + 1, end)
        return good + bisect_left(ends, True, key=lambda end: not self.works(start, end))

    def works(self, start: int, stop: int) -> bool:
        if start == stop:
            return True
        try:
            self._run_part(start, stop)
        except RuntimeFailure as error:
            self.reasons[stop - 1] = str(error).partition(f"{self._whole.model}: ")[2]
            return False
        return True

    def accept(self, start: int, stop: int) -> None:
        if start == stop:
            return
        latest = self._latest if self._latest and self._latest[0] == range(start, stop) else None
        _, tensors, record = latest or self._run_part(start, stop)
        self._known |= {x: tensors[x] for x in tensors if self._parts.is_handed_on(x, stop)}
        last = self._whole.model.graph.nodes[stop - 1].outputs
        # A constant at the cut was asked for only so that its node would run.
        extra = {x for x in last if x in self._parts.constants and x not in self._known}
        self._shown |= {name: array for name, array in tensors.items() if name not in extra}
        self.records.append(record)

    def on_reference(self, index: int) -> None:
        part = self._parts.part(index, index + 1, self._known)
        reference = Interpreter(part, threads=self._whole.threads)
        values = zip(reference.output_names, reference.run(None, self._fed(part)), strict=True)
        tensors = {name: x for name, x in values if isinstance(x, np.ndarray)}
        self._known |= tensors
        self._shown |= tensors

    def results(self) -> dict[str, Array]:
        given = {**self._whole.model.graph.weights, **self._feeds}
        return {x: given[x] for x in self._whole.output_names if x in given} | self._shown

    def _run_part(self, start: int, stop: int) -> tuple[range, dict[str, Array], dict[str, Any]]:
        part = self._parts.part(start, stop, self._known)
        self._latest = range(start, stop), *self._run(part, self._fed(part))
        return self._latest

    def _fed(self, part: Model) -> dict[str, Array]:
        return {port.name: self._known[port.name] for port in part.graph.inputs}

    def _run(
        self, model: Model, feeds: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        with type(self._whole)(self._whole.spec, model, self._whole.threads) as runner:
            runner.is_part = True
            return runner.run(feeds, expose=self._expose), runner.record()
