"""Values that a type cannot hold, and whether their loss does harm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softfloat.formats import F16, F32
from softfloat.protocol import Array, Engine, Tensor

from ..errors import OutOfMemory, RefnxError
from ..execution.executor import Step
from ..graph.ir import Graph, Node
from ..graph.values import TensorList, to_array
from ..judging.bounds.bounded import Bounded
from ..judging.bounds.engine import BoundsEngine
from ..judging.bounds.precision import precision_of
from ..judging.finding import Finding
from ..judging.kernel_model import KernelModel
from ..operators.traits import Trait

# Below this pattern, an f16 value has three bits or fewer.
_FEW_BITS = 8


@dataclass
class _Loss:
    step: Step
    cause: str
    detail: str
    # The tensors that still bear its mark: as they are, and as they would be without it.
    marked: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)


class RangeWatch:
    """Follows each overflow or underflow until the values look ordinary again.

    It did harm if they then differ from what an unlimited range gives. A mask's -inf does not.
    """

    def __init__(self, graph: Graph, engine: Engine) -> None:
        self._graph, self._engine = graph, engine
        self._unlimited = BoundsEngine(KernelModel(), rescaled=False)
        self._losses: list[_Loss] = []
        # For each tensor that a constant of zero was meant to keep from zero, that constant.
        self._unguarded: dict[str, str] = {}
        self._constants = set(graph.weights)
        self.findings: dict[Node, Finding] = {}

    def see(self, step: Step, inputs: Sequence[Any], made: Mapping[str, Any]) -> None:
        """Call it for each step in turn, with the run's inputs and the reference's results."""
        for loss in self._losses:
            if any(name in loss.marked for name in step.inputs):
                self._follow(loss, step, inputs)
            for name in step.last_uses:
                loss.marked.pop(name, None)
        self._losses = [loss for loss in self._losses if loss.marked]
        self._track_guards(step, inputs)
        lost = {name: y for name, y in made.items() if isinstance(y, Tensor) and _out_of_range(y)}
        finite_inputs = all(
            _largest_pattern(x) < x.format.infinity
            for x in inputs
            if lost and isinstance(x, Tensor)
        )
        # A sum may overflow beside the -inf of a mask.
        if lost and (finite_inputs or Trait.ADDS in step.traits):
            truth = step.run(self._unlimited, list(map(self._unbounded, inputs)))
            for name, y in lost.items():
                self._start(step, name, y, truth[name].data["value"])

    def _start(self, step: Step, name: str, y: Tensor, truth: Array) -> None:
        held, kind = _numbers(y), y.format.name
        lost = ~np.isfinite(held) & np.isfinite(truth)
        if lost.any():
            peak = truth[lost][np.abs(truth[lost]).argmax()]
            cause, detail = "overflow", f"{lost.sum()} of its values reach up to {peak:.4g}"
            detail += f", which {kind} cannot hold"
        elif np.isfinite(held).all() and differs(held, truth):
            subject = "Its values are"
            if Trait.CAST in step.traits and step.inputs[0] in self._constants:
                subject = f"The constant {step.inputs[0]!r} is"
            lost, cause = np.isfinite(held), "underflow"
            detail = f"{subject} at most {np.abs(truth).max():.3g}, too small for {kind}"
        else:
            poles = {Trait.DIVIDES: 1, Trait.POLE_AT_ZERO: 0}
            divisor = next((step.inputs[i] for pole, i in poles.items() if pole in step.traits), "")
            if divisor in self._unguarded and not np.isfinite(held).all():
                detail = f"The constant {self._unguarded[divisor]!r} is 0 in {kind}"
                detail += f", so {divisor!r} reaches zero and the result is not finite."
                self.findings[step.node] = Finding("range", detail, ("underflow",))
            return
        loss = _Loss(step, cause, detail)
        whole = self._unlimited.tensor(Bounded(np.where(lost, truth, held)), y.format)
        self._losses.append(loss)
        self._compare(loss, name, y, whole)

    def _follow(self, loss: _Loss, step: Step, inputs: Sequence[Any]) -> None:
        pairs = [
            loss.marked.get(name) or (x, self._unbounded(x))
            for name, x in zip(step.inputs, inputs, strict=True)
        ]
        try:
            made = step.run(self._engine, [pair[0] for pair in pairs])
            whole = step.run(self._unlimited, [pair[1] for pair in pairs])
        except OutOfMemory:
            raise
        except RefnxError:
            return self._blame(loss, f"{step.node} then fails")
        for name, y in made.items():
            if loss.step.node not in self.findings and isinstance(y, Tensor | np.ndarray):
                self._compare(loss, name, y, whole[name])

    def _compare(self, loss: _Loss, name: str, y: Any, whole: Any) -> None:
        if not isinstance(y, Tensor):
            if not np.array_equal(y, whole):
                self._blame(loss, f"{name!r} then changes")
            return
        held, truth = _numbers(y), whole.data["value"]
        if not differs(held, truth):
            # The reciprocal of an overflow is a zero, which larger values beside it would hide.
            zeros = truth[held == 0]
            if (np.abs(zeros) >= precision_of(y.format).smallest_normal).any():
                loss.marked[name] = y, self._unlimited.tensor(Bounded(truth), y.format)
            return
        new_nan = (np.isnan(held) & ~np.isnan(truth)).any()
        if (
            _out_of_range(y)
            and not new_nan
            and all(name != port.name for port in self._graph.outputs)
        ):
            # Only the value matters, and bounds that are infinite would slow the next step.
            loss.marked[name] = y, self._unlimited.tensor(Bounded(truth), y.format)
        else:
            state = "finite but wrong" if np.isfinite(held).all() else "not finite"
            self._blame(loss, f"{name!r} is then {state}")

    def _blame(self, loss: _Loss, harm: str) -> None:
        self.findings[loss.step.node] = Finding(
            "range", f"{loss.detail}, and {harm}.", (loss.cause,)
        )
        loss.marked.clear()

    def _track_guards(self, step: Step, inputs: Sequence[Any]) -> None:
        if all(name in self._constants for name in step.inputs if name):
            self._constants.update(step.node.outputs)
        if not step.traits & (Trait.ELEMENTWISE | Trait.MOVES_DATA):
            return
        for name, x in zip(step.inputs, inputs, strict=True):
            if not isinstance(x, Tensor):
                continue
            guard = name in self._constants and step.traits & (Trait.ADDS | Trait.CLAMPS)
            if (
                guard
                and x.size == 1
                and x.format.precision < F32.precision
                and not _largest_pattern(x)
            ):
                self._unguarded[step.node.outputs[0]] = name
            elif name in self._unguarded and not (x.data & x.format.magnitude_mask).all():
                self._unguarded[step.node.outputs[0]] = self._unguarded[name]

    def _unbounded(self, x: Any) -> Any:
        if isinstance(x, TensorList):
            return TensorList.of(*map(self._unbounded, x.items))
        return self._unlimited.from_bits(x.data, x.format) if isinstance(x, Tensor) else x


def differs(held: Array, truth: Array) -> bool:
    """By far more than rounding, somewhere that the truth is finite."""
    known = np.isfinite(truth)
    errors, sizes = np.abs(held - truth)[known], np.abs(truth[known])
    return not errors.max(initial=0) <= sizes.max(initial=0) / 16


def _largest_pattern(x: Tensor) -> int:
    """The pattern of the largest magnitude."""
    return int(np.max(x.data & x.format.magnitude_mask, initial=0))


def _out_of_range(x: Tensor) -> bool:
    top = _largest_pattern(x)
    return top >= x.format.infinity or (x.format == F16 and top < _FEW_BITS)


def _numbers(x: Tensor) -> Array:
    return to_array(x).astype(np.float64)
