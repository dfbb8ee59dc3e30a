"""Narrowing a bad region down by running the model again, with a few tensors exposed each time.

Exposing a tensor stops the runtime from fusing across it. A fault of a fused kernel then vanishes,
and the search closes in on that kernel from both sides.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from softfloat.protocol import Array

from ..arguments import Progress
from ..errors import listed
from ..execution.executor import Step
from ..execution.plan import Plan
from ..judging.element_errors import ElementErrors
from ..reports.content import VERDICTS, Section, name_of
from ..runners.base import Runner
from .cuts import Cuts
from .dumps import Dump, in_memory
from .graph_audit import GraphAudit, NodeResult

# With the plain run. Each that shows the fault leaves a quarter, and each that hides it says where.
MOST_RUNS = 12
_PARTS = 4
# How many cuts beyond those that hide the fault are tried first. Most fused kernels are shorter.
_REACH = 4


@dataclass
class _Search:
    """The smallest region so far that shows the fault, and the run in which it did."""

    audit: GraphAudit
    suspect: NodeResult
    # A cut is known by the step before it. These lose the finding, or one of `doubted` does.
    hiding: set[Step] = field(default_factory=set)
    doubted: Sequence[Step] = ()
    # The cuts whose exposure changed the region's result as well.
    curing: set[Step] = field(default_factory=set)

    def next_places(self, cuts: Cuts) -> list[int]:
        doubted = [k for k in cuts.places if cuts.steps[k] in self.doubted]
        if len(doubted) > 1:
            return [doubted[len(doubted) // 2]]
        self.hiding.update(cuts.steps[k] for k in doubted)
        self.doubted = ()
        if not (hiding := [k for k in cuts.places if cuts.steps[k] in self.hiding]):
            return cuts.dividing(_PARTS)
        before = [k for k in reversed(cuts.places) if k < hiding[0]]
        after = [k for k in cuts.places if k > hiding[-1]]
        reach = max(_REACH, hiding[-1] - hiding[0])
        return [side[min((len(side) - 1) // 2, reach)] for side in (before, after) if side]


class Bisection:
    """The first sample with a bad region is searched. Later ones show the tensors it ended on."""

    def __init__(self, runner: Runner, plan: Plan, threads: int | None) -> None:
        self._runner, self._plan, self._threads = runner, plan, threads
        self._exposed: list[str] | None = None
        self._runs: list[dict[str, Any]] = []
        line = "the plain run has no bad region; without --bisect, each node is judged more tightly"
        data: dict[str, Any] = {"runs": [], "region": None, "hidden_by": []}
        self.section = Section("bisect", [line], {"bisect": data})
        # The last node of the region in which the search ended, if it could not be split.
        self.unsplit: Step | None = None

    def dump(self, feeds: Mapping[str, Array], plain: Dump, progress: Progress | None) -> Dump:
        """The run that places the fault most narrowly."""
        if self._exposed is not None:
            return self._run(feeds, self._exposed, plain)
        audit = self._audited(feeds, plain, None)
        if (suspect := _worst(audit)) is None:
            return plain
        search = _Search(audit, suspect)
        self._log([], suspect)
        while len(self._runs) < MOST_RUNS and self._advance(search):
            if progress:
                progress(
                    len(self._plan.steps) * len(self._runs) // MOST_RUNS, len(self._plan.steps)
                )
        self._exposed = list(search.audit.dump.tensors)
        self._conclude(search)
        return in_memory(dict(search.audit.dump.held), search.audit.dump.record)

    def _advance(self, search: _Search) -> bool:
        """One more run, if there is a cut left to try."""
        audit, suspect = search.audit, search.suspect
        cuts = audit.cuts(suspect)
        if not (places := search.next_places(cuts)):
            return False
        read = (name for step in suspect.steps for name in step.inputs)
        edge = [name for name in (*read, suspect.target) if name in audit.dump.tensors]
        fresh = [name for place in places for name in cuts.tensors(place)]
        exposed = list(dict.fromkeys(edge + fresh))
        dump = self._run(audit.feeds, exposed, audit.dump)
        inside = {name for step in suspect.steps for name in step.node.outputs}
        trial = self._audited(audit.feeds, dump, inside)
        found, changed = _worst(trial), _changed(suspect, audit.dump, dump)
        if found and (_severity(found) >= _severity(suspect) or not changed):
            self._log(exposed, found)
            search.audit, search.suspect = trial, found
            # A runner that shows none of what it is asked for can tell no more.
            return len(found.steps) < len(suspect.steps)
        self._log(exposed, None)
        steps = [cuts.steps[place] for place in places]
        search.doubted = steps
        search.curing.update(steps if changed else ())
        return True

    def _run(self, feeds: Mapping[str, Array], exposed: Collection[str], like: Dump) -> Dump:
        tensors = self._runner.run(feeds, expose=exposed)
        # Exposing a tensor may make the runner fail on another node.
        skipped = self._runner.record().get("skipped")
        return in_memory(tensors, {**like.record, "skipped": skipped} if skipped else like.record)

    def _audited(
        self, feeds: Mapping[str, Array], dump: Dump, only: Collection[str] | None
    ) -> GraphAudit:
        audit = GraphAudit(self._plan, feeds, dump, self._threads, only=only)
        audit.run(lambda *_: None)
        return audit

    def _log(self, exposed: Sequence[str], found: NodeResult | None) -> None:
        verdict, nodes = (found.finding.verdict, len(found.steps)) if found else (None, None)
        self._runs.append({"exposed": exposed, "verdict": verdict, "nodes": nodes})

    def _conclude(self, search: _Search) -> None:
        steps, cuts = search.suspect.steps, search.audit.cuts(search.suspect)
        unfinished = search.next_places(cuts)
        cures = (k for k in cuts.places if cuts.steps[k] in search.hiding & search.curing)
        hidden_by = list(dict.fromkeys(name for k in cures for name in cuts.tensors(k)))
        where = f"{len(steps)} nodes, from {steps[0].node} to " * (len(steps) > 1)
        count = f"{len(self._runs)} run{'s' * (len(self._runs) > 1)}"
        lines, advice = [f"{count} narrowed it to {where}{steps[-1].node}"], ""
        if hidden_by:
            lines.append(f"it vanishes when the runtime has to show {listed(hidden_by, 3)}")
            advice = (
                "The error vanishes when this region is split, which points to a fused kernel. "
                f"Turn that fusion off, or make {hidden_by[0]!r} an output of the model."
            )
        elif len(steps) > 1 and len(self._runs) == MOST_RUNS and unfinished:
            lines.append(f"the search stops after {MOST_RUNS} runs")
        self.unsplit = None if len(self._runs) == MOST_RUNS and not hidden_by else steps[-1]
        region = [name_of(step.node) for step in steps]
        data = {"runs": self._runs, "region": region, "hidden_by": hidden_by}
        self.section = Section("bisect", lines, {"bisect": data}, advice=advice)


def _severity(result: NodeResult) -> int:
    return VERDICTS.index(result.finding.verdict)


def _worst(audit: GraphAudit) -> NodeResult | None:
    """The first of the worst. A `range` finding comes from the reference, and has its node."""
    bad = (
        each for each in audit.results.values() if each.finding.verdict in ("precision", "fault")
    )
    return max(bad, key=_severity, default=None)


def _changed(suspect: NodeResult, before: Dump, after: Dump) -> bool:
    """Whether the region's result has moved by much of its error."""
    old, new = (dump.read(suspect.target) for dump in (before, after))
    if old.shape != new.shape or suspect.finding.error is None:
        return old.shape != new.shape
    return not ElementErrors(new, old).relative < suspect.finding.error / 2
