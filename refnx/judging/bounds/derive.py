"""The bounds of a graph's outputs, from running its recipes on the bounds engine."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ...execution.executor import Step
from ...execution.plan import Plan
from ...graph.ir import Node
from ...graph.values import to_value
from ...operators.microsoft.common import channels_at_end, channels_first
from ...operators.windows import window_of
from ..kernel_model import WINOGRAD_TILES, Assumptions
from . import winograd
from .bounded import Bounded, finite_size
from .engine import BoundsEngine

# A kernel may apply the scaling in these operators to the terms of a sum, and not to its result.
_SCALING = re.compile("^(Div|Mul)$|Attention|Average|Mean|Norm")
# Horner's rule on Keys' cubic rounds partial results of up to 4.5, and multiplies them by up to 4.
# That costs each outer weight 32 units, and each inner one 8.
_HORNER_UNITS = 80
# The most that the four weights' magnitudes add up to.
_CUBIC_GAIN = 1.375


@dataclass(frozen=True)
class Derived:
    # For each output, its bounds, or its value if it is not floating-point.
    outputs: list[Bounded | Array]
    # Whether an honest kernel could take another branch, which the bounds do not cover.
    undecided: bool


def derive(plan: Plan, feeds: Mapping[str, Array], assumptions: Assumptions) -> Derived:
    graph = plan.graph
    engine = BoundsEngine(assumptions, rescaled=rescales(graph.nodes))
    with np.errstate(all="ignore"):
        live = {name: to_value(engine, x) for name, x in {**graph.weights, **feeds}.items()}
        for step in plan.steps:
            inputs = [live[name] if name else None for name in step.inputs]
            live.update(run_step(step, engine, inputs))
    results = (live[port.name] for port in graph.outputs)
    outputs = [Bounded.of(x.data) if isinstance(x, Tensor) else x for x in results]
    return Derived(outputs, engine.undecided > 0)


def run_step(step: Step, engine: BoundsEngine, inputs: Sequence[Any]) -> dict[str, Any]:
    """`step.run`, with room for the algorithms that kernels use in place of its recipe."""
    made, node = step.run(engine, inputs), step.node
    name, y = next(iter(made.items()), ("", None))
    if not isinstance(y, Tensor):
        return made
    if node.op == "Conv" and engine.assumptions.algorithm in WINOGRAD_TILES:
        made[name] = _with_winograd(engine, node, y, *inputs)
    elif node.op == "NhwcConv" and engine.assumptions.algorithm in WINOGRAD_TILES:
        y = _with_winograd(engine, node, *map(channels_first, (y, *inputs[:2])))
        made[name] = channels_at_end(y)
    elif node.op == "CumSum":
        made[name] = _with_scan(engine, step, y, *inputs)
    elif node.op == "GridSample" and node.attributes.get("mode", "").endswith("cubic"):
        made[name] = _with_horner(engine, y, inputs[0])
    return made


def _with_scan(engine: BoundsEngine, step: Step, y: Tensor, x: Tensor, axis: Array) -> Tensor:
    """A running sum's result, with room for adding the terms one by one."""

    def running(terms: Array) -> Any:
        (total,) = step.run(engine, [engine.tensor(Bounded(terms), x.format), axis]).values()
        return total.data["value"]

    parts = Bounded.of(x.data)
    sizes, unit = finite_size(parts.value) + parts.worst, engine.assumptions.working(x.format).unit
    additions = np.maximum(running((sizes > 0) * 1.0) - 1, 0)
    error = np.expm1(additions * np.log1p(unit)) * running(sizes)
    return engine.tensor(Bounded.of(y.data).plus(error), y.format)


def _with_horner(engine: BoundsEngine, y: Tensor, x: Tensor) -> Tensor:
    """A cubic sample, with room for weights by Horner's rule, which cancels in small ones."""
    parts, space = Bounded.of(x.data), tuple(range(2, x.ndim))
    largest = (finite_size(parts.value) + parts.worst).max(space, keepdims=True, initial=0)
    units = len(space) * _HORNER_UNITS * _CUBIC_GAIN ** (len(space) - 1)
    error = units * engine.assumptions.working(x.format).unit * largest
    return engine.tensor(Bounded.of(y.data).plus(error), y.format)


def rescales(nodes: Iterable[Node]) -> bool:
    return any(
        _SCALING.search(node.op)
        or node.domain
        or (node.op == "Gemm" and node.attributes.get("alpha", 1) != 1)
        for node in nodes
    )


def _with_winograd(engine: BoundsEngine, node: Node, y: Tensor, *inputs: Any) -> Tensor:
    """A convolution's result, with room for Winograd's errors where its shape allows Winograd."""
    x, weight = inputs[:2]
    get = node.attributes.get
    window = window_of(node.attributes, x.shape[2:], weight.shape[2:])
    if tuple(window.kernel) != (3, 3) or {*window.strides, *window.dilations} != {1} or not y.size:
        return y
    edges = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
    padded = Bounded(*(np.pad(field, edges) for field in Bounded.of(x.data)))
    assumptions = engine.assumptions
    added = winograd.added_error(
        padded, Bounded.of(weight.data), WINOGRAD_TILES[assumptions.algorithm], get("group", 1),
        assumptions.working(x.format), assumptions.factors(x.format),
    )  # fmt: skip
    direct = Bounded.of(y.data)
    widened = direct._replace(
        worst=direct.worst + added.worst,
        bias=direct.bias + added.bias,
        noise=np.hypot(direct.noise, added.noise),
    )
    return engine.tensor(widened, y.format)
