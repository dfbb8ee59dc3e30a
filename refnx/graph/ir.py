"""A model as plain data, whatever it was read from."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, printable
from . import limits


@dataclass(frozen=True)
class Port:
    """A graph's input or output. A dimension is a size or a name. What is unknown is None."""

    name: str
    dtype: np.dtype[Any] | None = None
    shape: tuple[int | str | None, ...] | None = None
    # What holds the tensors, from the outside in: "optional", "sequence", both or neither.
    containers: tuple[str, ...] = ()
    # The order of its axes in a raw file, where the model's format has one of its own.
    raw_order: tuple[int, ...] = ()

    def shape_text(self) -> str:
        sizes = ("?" if size is None else printable(size) for size in self.shape or ())
        return f"[{', '.join(sizes)}]"


@dataclass(frozen=True, eq=False)
class Node:
    """An empty name among the inputs or outputs stands for one that is left out."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""

    @property
    def operator(self) -> tuple[str, str]:
        return self.domain, self.op

    def reads(self) -> Iterator[str]:
        """Its inputs, and what its subgraphs take from outside."""
        yield from filter(None, self.inputs)
        for graph in self.subgraphs():
            yield from graph.captured()

    def subgraphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def __str__(self) -> str:
        return f"node {self.name or next(iter(self.outputs), '')!r} ({printable(self.op)})"


@dataclass(frozen=True, eq=False)
class Graph:
    """`nodes` are in topological order. An input that has a weight may be left unfed."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    weights: dict[str, Array]

    def required_inputs(self) -> list[Port]:
        return [port for port in self.inputs if port.name not in self.weights]

    def all_nodes(self, depth: int = 0) -> Iterator[Node]:
        """With those of its subgraphs."""
        limits.DEPTH.require(depth)
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs():
                yield from subgraph.all_nodes(depth + 1)

    def defined(self) -> set[str]:
        made = (name for node in self.nodes for name in node.outputs if name)
        return {*self.weights, *(port.name for port in self.inputs), *made}

    def captured(self) -> list[str]:
        """The names that it reads and does not define."""
        return self._captured

    # Cached, since every level of nesting asks again for each level below it.
    @cached_property
    def _captured(self) -> list[str]:
        read = [*(n for node in self.nodes for n in node.reads()), *(p.name for p in self.outputs)]
        defined = self.defined()
        return [name for name in dict.fromkeys(read) if name not in defined]


class Metric(NamedTuple):
    """A line of a report about one output, and its figures for the JSON."""

    text: str
    figures: Mapping[str, Any]


# It gets the expected and the actual output, in binary64.
OutputMetric = Callable[[Array, Array], Metric | None]


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    opsets: dict[str, int]
    # What a golden records: a path, a built-in or hub name, or None for a model held in memory.
    source: Path | str | None
    sha256: Callable[[], str]
    # The sizes that named dimensions get when inputs are seeded.
    default_dims: dict[str, int] = field(default_factory=dict)
    # Its file on this machine, if any, then those beside it that hold its weights.
    files: tuple[Path, ...] = ()
    # What reports should say of an output beyond its errors, by the output's name.
    output_metrics: Mapping[str, OutputMetric] = field(default_factory=dict)

    def __str__(self) -> str:
        return printable(self.source or "the model")


def needed_nodes(nodes: Sequence[Node], tensors: set[str]) -> list[Node]:
    """Those that lead to the tensors, in their order. It adds what they read to `tensors`."""
    found = []
    for node in reversed(nodes):
        if not tensors.isdisjoint(node.outputs):
            found.append(node)
            tensors.update(node.reads())
    return found[::-1]


def topologically_sorted(nodes: list[Node], given: set[str]) -> tuple[Node, ...]:
    """The earliest node that is ready always goes next, so an order that can run is kept."""
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producer or name in given:
                raise RefnxError(f"{node} writes {name!r}, which is already defined")
            producer[name] = index
    sorter = TopologicalSorter[int]()
    for index, node in enumerate(nodes):
        sorter.add(index, *(producer[name] for name in node.reads() if name in producer))
    try:
        sorter.prepare()
    except CycleError as error:
        raise RefnxError(f"the graph has a cycle through {nodes[error.args[1][0]]}") from None
    order, ready = [], list[int]()
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(nodes[ready[0]])
        sorter.done(heapq.heappop(ready))
    return tuple(order)
