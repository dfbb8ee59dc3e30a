"""The tensors of a quantised model that stand for one tensor of its baseline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...execution.varying import varying_tensors
from ...operators.quantised import clips_like_a_grid
from ...operators.traits import Trait
from ..recording import Recording

# What ONNX Runtime's quantiser adds to the name of a tensor that it turns into integers.
SUFFIX = "_quantized"


class Grid(NamedTuple):
    """The names of two weights."""

    scale: str
    zero: str


@dataclass(eq=False)
class Versions:
    """A tensor, and all that quantising and dequantising make of it."""

    # The one that a node computes or the graph takes in.
    source: str
    integers: list[str] = field(default_factory=list)
    dequantised: list[str] = field(default_factory=list)
    # That of the first of the integers, if it is one constant pair.
    grid: Grid | None = None
    # The baseline's name for it.
    original: str = ""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.source, *self.integers, *self.dequantised]))


def shared_tensors(quantised: Recording, baseline: Recording) -> list[Versions]:
    """In the quantised graph's order."""
    graph, found = baseline.graph, dict[str, Versions]()
    made = (name for node in graph.nodes for name in node.outputs if name)
    order = {name: i for i, name in enumerate([*(p.name for p in graph.inputs), *made])}
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.reads():
            readers[name].append(node)
    for each in _versions(quantised):
        stems = [name.removesuffix(SUFFIX) for name in each.integers if each.grid]
        if originals := [name for name in (*each.names, *stems) if name in order]:
            found.setdefault(max(originals, key=order.__getitem__), each)
    for name, each in found.items():
        each.original = name
        # The quantiser drops a Relu where the grid ends at zero.
        match readers[name]:
            case [reader] if each.source in each.integers and clips_like_a_grid(reader):
                each.original = name if reader.outputs[0] in found else reader.outputs[0]
    return list(found.values())


def _versions(run: Recording) -> Iterator[Versions]:
    graph, grids = run.graph, _grids(run)
    varying = varying_tensors(graph, run.plan.steps)
    by_name = {port.name: Versions(port.name) for port in graph.required_inputs()}
    # A weight's conversions belong to the node that reads it.
    weights = set(graph.weights)
    for step in run.plan.steps:
        converts = Trait.QUANTISATION in step.traits and varying.isdisjoint(step.inputs[1:])
        for name in filter(None, step.node.outputs):
            if not converts:
                by_name[name] = Versions(name, [name] * (name in grids))
            elif step.inputs[0] in weights:
                weights.add(name)
            else:
                by_name[name] = each = by_name[step.inputs[0]]
                rounds = Trait.DISCONTINUOUS in step.traits
                (each.integers if rounds else each.dequantised).append(name)
    for each in dict.fromkeys(by_name.values()):
        each.grid = grids.get(each.integers[0]) if each.integers else None
        yield each


def _grids(run: Recording) -> dict[str, Grid]:
    """Every operator that reads integers takes their scale and zero point as its next inputs.

    One that only moves them, or picks the largest, leaves them on their grid.
    """
    weights, grids = run.graph.weights, dict[str, Grid]()
    for step in reversed(run.plan.steps):
        inputs, result = step.node.inputs, next(iter(step.node.outputs), "")
        for name, scale, zero in zip(inputs, inputs[1:], inputs[2:], strict=False):
            constant = all(n in weights and weights[n].size == 1 for n in (scale, zero))
            if constant and run.is_float(scale) and run.is_narrow(name) and run.alike(name, zero):
                grids[name] = Grid(scale, zero)
        if inputs and result in grids and run.alike(inputs[0], result):
            grids.setdefault(inputs[0], grids[result])
    return grids
