"""Operators that run subgraphs."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from ..graph import limits
from ..graph.ir import Graph, Port
from ..graph.values import TENSORS, Anything, TensorList, Value, to_value
from .checks import checked_axis, checked_lengths, require_shape, scalar
from .elements import moved_axis, stacked
from .indexing import padded_to
from .registry import Context, operator
from .traits import Trait


@operator("If")
def if_(
    context: Context, condition: Array, *, else_branch: Graph, then_branch: Graph
) -> tuple[Anything, ...]:
    """Runs one branch."""
    return tuple(context.run(then_branch if scalar(condition) else else_branch, [], None))


class _ScanOutputs:
    """What each iteration adds to some of a body's outputs."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports, self._size = ports, 0
        self.rows: list[list[Value]] = [[] for _ in ports]

    def add(self, values: Sequence[Any]) -> None:
        for row, value in zip(self.rows, values, strict=True):
            row.append(_tensor(value))
        self._size += max((value.size for value in values), default=0)
        limits.ELEMENTS.require(self._size)

    def stacks(self, context: Context) -> list[Value]:
        pairs = zip(self.rows, self._ports, strict=True)
        return [stacked(row, 0) if row else _empty_output(context, port) for row, port in pairs]


def _tensor(value: Any) -> Any:
    if not isinstance(value, TENSORS):
        raise RefnxError("its body gives a sequence or an optional where a tensor is needed")
    return value


def _empty_output(context: Context, port: Port) -> Value:
    if port.dtype is None:
        raise RefnxError(f"it ran no iteration, and its body gives {port.name!r} no type")
    shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
    return to_value(context.engine, np.empty((0, *shape), port.dtype))


@operator("Loop", Trait.RECURRENT, widen=False)
def loop(
    context: Context,
    trips: Array | None = None,
    condition: Array | None = None,
    *carried: Anything,
    body: Graph,
) -> tuple[Anything, ...]:
    """Runs the body until the count is reached or the condition is false. With no condition input,
    the body's is ignored."""
    if trips is None and condition is None:
        raise RefnxError("it has neither a count nor a condition, and would never end")
    if len(body.outputs) <= len(carried):
        raise RefnxError(f"its body needs {len(carried) + 1} outputs or more")
    keep_going = np.array(True) if condition is None else condition
    runs_to_count = condition is None or _forwards_condition(body)
    if trips is not None and scalar(keep_going) and runs_to_count:
        limits.ITERATIONS.require(scalar(trips))
    state, scanned = list(carried), _ScanOutputs(body.outputs[1 + len(carried) :])
    for index in count() if trips is None else range(scalar(trips)):
        if condition is not None and not scalar(keep_going):
            break
        iteration = np.array(index, np.int64)
        keep_going, *results = context.run(body, [iteration, keep_going, *state], index)
        if not isinstance(keep_going, np.ndarray):
            raise RefnxError("its body's first output must be a boolean")
        state = results[: len(carried)]
        scanned.add(results[len(carried) :])
    return (*state, *scanned.stacks(context))


def _forwards_condition(body: Graph) -> bool:
    """Whether the body only passes its condition on, as an exported `for` loop does."""
    name = body.outputs[0].name
    for node in reversed(body.nodes):
        if node.op == "Identity" and node.outputs == (name,):
            name = node.inputs[0]
    return any(port.name == name for port in body.inputs[1:2])


@operator("Scan", Trait.RECURRENT, since=9, widen=False)
def scan(
    context: Context,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Value, ...]:
    """Runs the body on each slice in turn."""
    states = len(inputs) - num_scan_inputs
    if not 0 <= states < len(inputs) or len(body.outputs) < states:
        raise RefnxError(f"num_scan_inputs {num_scan_inputs} does not fit its inputs and body")
    state, scanned = list(inputs[:states]), _ScanOutputs(body.outputs[states:])
    scans = _axes_and_steps(inputs[states:], scan_input_axes, scan_input_directions)
    sources = [moved_axis(x, checked_axis(axis, x.ndim), 0)[::step] for x, axis, step in scans]
    length, *others = {x.shape[0] for x in sources}
    if others:
        raise RefnxError(f"its inputs have different lengths: {[x.shape[0] for x in sources]}")
    limits.ITERATIONS.require(length)
    for index in range(length):
        results = context.run(body, [*state, *(x[index, ...] for x in sources)], index)
        state = list(map(_tensor, results[:states]))
        scanned.add(results[states:])
    outputs = _axes_and_steps(scanned.stacks(context), scan_output_axes, scan_output_directions)
    stacks = (moved_axis(y[::step], 0, checked_axis(axis, y.ndim)) for y, axis, step in outputs)
    return (*state, *stacks)


def _axes_and_steps(
    values: Sequence[Value], axes: list[int] | None, directions: list[int] | None
) -> list[tuple[Value, int, int]]:
    zeros = [0] * len(values)
    if not len(axes or zeros) == len(directions or zeros) == len(values):
        raise RefnxError(f"the lists of axes and directions need {len(values)} entries")
    steps = [-1 if backward else 1 for backward in directions or zeros]
    return list(zip(values, axes or zeros, steps, strict=True))


@operator("Scan", Trait.RECURRENT, since=8, widen=False)
def scan_of_batch(
    context: Context,
    lengths: Array | None,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Value, ...]:
    """The same, on each sample of a batch. Outputs beyond a sample's length are zero."""
    states, samples = len(inputs) - num_scan_inputs, []
    if not 0 <= states < len(inputs):
        raise RefnxError(f"num_scan_inputs {num_scan_inputs} does not fit its inputs")
    require_shape("the last input", inputs[-1], "batch", "steps", ...)
    batch, longest = inputs[-1].shape[:2]
    for i, x in enumerate(inputs):
        require_shape(f"input {i + 1}", x, batch, *["steps"] * (i >= states), ...)
    ends = [longest] * batch if lengths is None else checked_lengths(lengths, batch, longest)
    run = partial(scan, context, body=body, num_scan_inputs=num_scan_inputs)
    for n, length in enumerate(ends):
        own = [x[n, ...] if i < states else x[n, :length] for i, x in enumerate(inputs)]
        results = run(*own, scan_input_directions=directions)
        samples.append([*results[:states], *(padded_to(y, 0, longest) for y in results[states:])])
    return tuple(stacked(parts, 0) for parts in zip(*samples, strict=True))


@operator("SequenceMap", since=17, widen=False)
def sequence_map(
    context: Context, first: TensorList, *others: Anything, body: Graph
) -> tuple[TensorList, ...]:
    """Runs the body on each item in turn."""
    if any(isinstance(x, TensorList) and len(x.items) != len(first.items) for x in others):
        raise RefnxError("its sequences have different lengths")
    scanned = _ScanOutputs(body.outputs)
    for index, item in enumerate(first.items):
        rest = (x.items[index] if isinstance(x, TensorList) else x for x in others)
        scanned.add(context.run(body, [item, *rest], index))
    return tuple(TensorList.of(*row) for row in scanned.rows)
