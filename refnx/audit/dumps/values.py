"""Matching the tensors whose names say nothing, by their shapes and values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from softfloat.protocol import Array

from ...errors import OutOfMemory, RefnxError, listed
from ...graph.values import to_array
from ...operators.traits import Trait
from .closeness import CLEARLY, NEAR, distances, probes
from .dump import Match
from .layouts import Form, Layout, Type, layouts
from .walk import Walk

# Fewer elements than this could be near a tensor by chance.
_FEWEST = 8
# So many probes rule most tensors out.
_FIRST_PROBES = 128


class _Tensor(NamedTuple):
    name: str
    # As the dump has it where that is matched by name, and as its node gives it.
    value: Array
    computed: Array
    # Tensors with the same values, or that are views or casts of each other, share it.
    origin: str


class _Candidate(NamedTuple):
    name: str
    layout: Layout
    distance: float
    origin: str
    # Whether the model's type would round the dump's values.
    lossy: bool


@dataclass
class _Group:
    """Unmatched tensors of one form, which are compared with a tensor of the model together."""

    sources: list[str] = field(default_factory=list)
    # For each reading of their elements, a row of probes for each source.
    probes: dict[Type, Array] = field(default_factory=dict)


def match_values(walk: Walk) -> None:
    """One run of the reference settles each of `dump.unmatched`: it is matched or skipped."""
    dump, search = walk.dump, _Search(walk)
    for tensor in _tensors(walk):
        search.compare(tensor)
    for source in list(dump.unmatched):
        copies = (c for c in search.found[source] if c.name in walk.feeds and not c.distance)
        if copy := next(copies, None):
            dump.skip(source, f"it is input {copy.name!r}")
    missing = [name for name in search.outputs if name not in dump.matches]
    as_many = len(dump.unmatched) == len(missing)
    inner = walk.plan.producers.keys() & dump.matches.keys() - set(search.outputs)
    if as_many and not inner:
        search.match_outputs(missing)
    doubts = search.match_nearest()
    if as_many and inner:
        search.match_outputs(missing)
    for source in list(dump.unmatched):
        dump.skip(source, doubts[source])


def _tensors(walk: Walk) -> Iterator[_Tensor]:
    """Each input and result."""
    origins: dict[str, str] = {}
    by_content: dict[tuple[Type, int], str] = {}

    def entry(name: str, tensor: Array, computed: Array, origin: str) -> _Tensor:
        origins[name] = by_content.setdefault((tensor.dtype, hash(tensor.tobytes())), origin)
        return _Tensor(name, tensor, computed, origins[name])

    for name, tensor in walk.feeds.items():
        yield entry(name, tensor, tensor, name)
    for executed in walk:
        step = executed.step
        for name, tensor in executed.arrays().items():
            copies = Trait.VIEW in step.traits or Trait.CAST in step.traits
            whole = copies and getattr(executed.inputs[0], "size", None) == tensor.size
            origin = origins.get(step.inputs[0], name) if whole else name
            yield entry(name, tensor, to_array(executed.computed[name]), origin)


class _Search:
    def __init__(self, walk: Walk) -> None:
        self._dump, self._feeds = walk.dump, walk.feeds
        ports = walk.plan.graph.outputs
        self.outputs = dict.fromkeys(p.name for p in ports if p.name in walk.plan.producers)
        self._groups: dict[tuple[Form, bool], _Group] = defaultdict(_Group)
        self._forms: dict[str, Form] = {}
        # The sources that fit some tensor's shape, and those with too few values to recognise.
        self._fitting, self._plain = set[str](), set[str]()
        # For each source, the tensors that are near it, and the graph's outputs that it fits.
        self.found: dict[str, list[_Candidate]] = defaultdict(list)
        # For each origin that is matched, how near its source is.
        self._taken: dict[str, float] = {}
        for source in list(self._dump.unmatched):
            try:
                array = self._dump.read_held(source)
            except OutOfMemory:
                raise
            except RefnxError as error:
                self._dump.skip(source, f"it cannot be read ({error})")
                continue
            self._forms[source] = Form.of(array)
            self._groups[Form.of(array), self._dump.is_raw(source)].sources.append(source)

    def compare(self, ours: _Tensor) -> None:
        name, tensor, computed, origin = ours
        if not tensor.size:
            return
        if (name in self._feeds or name in self._dump.matches) and tensor.shape == computed.shape:
            self._taken.setdefault(origin, float(distances(probes(tensor), probes(computed))))
        for (form, raw), group in self._groups.items():
            for layout in layouts(form, Form.of(tensor), raw):
                self._fitting.update(group.sources)
                held, expected = self._probes(group, layout), probes(layout.stored(tensor))
                rough = distances(held[:, :_FIRST_PROBES], expected[:_FIRST_PROBES])
                # Those that are nearly near count too, since they make a match ambiguous.
                for row in np.flatnonzero((rough < (CLEARLY + 1) * NEAR) | (name in self.outputs)):
                    distance = float(distances(held[row], expected))
                    kept = held[row].astype(tensor.dtype).astype(layout.element)
                    lossy = bool(((kept != held[row]) & (kept == kept)).any())
                    candidate = _Candidate(name, layout, distance, origin, lossy)
                    self.found[group.sources[row]].append(candidate)

    def _probes(self, group: _Group, layout: Layout) -> Array:
        if layout.element not in group.probes:
            rows = [probes(layout.elements(self._dump.read_held(name))) for name in group.sources]
            group.probes[layout.element] = np.stack(rows)
            for source, row in zip(group.sources, rows, strict=True):
                if row.size < _FEWEST or (row == row[0]).all():
                    self._plain.add(source)
        return group.probes[layout.element]

    def match_outputs(self, missing: Sequence[str]) -> None:
        """For a dump with one stranger for each missing output, however far its values are."""
        pairs: dict[tuple[str, str], float] = {}
        for source in self._dump.unmatched:
            for each in (c for c in self.found[source] if c.name in missing):
                pairs[source, each.name] = min(each.distance, pairs.get((source, each.name), 1))
        for (source, name), distance in sorted(pairs.items(), key=lambda item: item[1]):
            free = {p: d for p, d in pairs.items() if self._is_free(*p) and p != (source, name)}
            rivals = [d for (held, ours), d in free.items() if held == source or ours == name]
            if self._is_free(source, name) and all(2 * distance < d for d in rivals):
                best = min(self.found[source], key=lambda candidate: candidate.distance)
                other = best.distance < min(NEAR, distance / CLEARLY)
                self._dump.match(name, Match(source, "shape", nearer=best.name if other else ""))

    def _is_free(self, source: str, name: str) -> bool:
        return source in self._dump.unmatched and name not in self._dump.matches

    def match_nearest(self) -> Mapping[str, str]:
        """The nearest go first. Gives the reason for each source that is left."""
        nearest = {
            source: min((c.distance for c in self.found[source]), default=1.0)
            for source in self._dump.unmatched
        }
        order = sorted(nearest, key=nearest.__getitem__)
        return {source: self._match(source, nearest[source]) for source in order}

    def _match(self, source: str, distance: float) -> str:
        if source not in self._fitting:
            held = self._dump.described(source, self._forms[source])
            return f"it has {held}, which fits no tensor of the model"
        if source in self._plain:
            return "it has too few values to be recognised"
        tied = [c for c in self.found[source] if c.distance <= CLEARLY * distance]
        if distance > NEAR:
            return "it is near no tensor of the model"
        if len(origins := {c.origin: c.name for c in reversed(tied)}) > 1:
            return f"it could be any of {listed(reversed(origins.values()), 3)}"
        # A view that the dump holds by name shares any fault before it, and so is nearer.
        kind = tied[0].origin, tied[0].layout.model.dtype
        views = [c for c in self.found[source] if (c.origin, c.layout.model.dtype) == kind]
        near = (c for c in tied + views if c.distance <= NEAR and c.name not in self._feeds)
        free = [c for c in near if self._is_free(source, c.name)]
        if not free or distance > CLEARLY * self._taken.setdefault(tied[0].origin, distance):
            return f"it is nearest to {tied[0].name!r}, which the dump already holds"
        best = min(free, key=self._preference)
        self._dump.match(best.name, Match(source, "values"))
        return ""

    def _preference(self, each: _Candidate) -> tuple[float, ...]:
        """Among views and casts of one tensor. A wider type would blame the cast's rounding."""
        width, changes = each.layout.model.dtype.itemsize, len(each.layout.words())
        return each.lossy, each.name not in self.outputs, width, changes, each.distance
