"""Values that a node accepts for a shape, axes, a count or indices, for inputs from a seed."""

from collections.abc import Callable
from typing import NamedTuple

from ..graph.ir import Node

_LENGTH = 32


class Use(NamedTuple):
    """An input of a node, with the shapes that the graph shows. One that it does not is empty."""

    node: Node
    own: tuple[int, ...]
    # Those of the node's first input and first output.
    data: tuple[int, ...]
    result: tuple[int, ...]

    @property
    def length(self) -> int:
        return self.own[-1] if self.own else 1

    def fitting(self, *shapes: tuple[int, ...]) -> list[int] | None:
        """The first of the shapes that the input could hold."""
        return next((list(shape) for shape in shapes if len(shape) == self.length), None)


# One value throughout, each value, or the range to draw them from. None if the graph does not say.
Valid = int | list[int] | range | None


def _result_shape(use: Use) -> Valid:
    return use.fitting(use.result) or 1


def _new_shape(use: Use) -> Valid:
    return use.fitting(use.result, use.data, (*[1] * (use.length - 1), -1))


def _resized_shape(use: Use) -> Valid:
    return use.fitting(use.result, use.data) or 1


def _first_axes(use: Use) -> Valid:
    return list(range(use.length))


def _axes_of_one(use: Use) -> Valid:
    return use.fitting(tuple(axis for axis, size in enumerate(use.data) if size == 1)[: use.length])


def _even_parts(use: Use) -> Valid:
    axis = use.node.attributes.get("axis", 0)
    if not -len(use.data) <= axis < len(use.data):
        return None
    return [(use.data[axis] + part) // use.length for part in range(use.length)]


def _tuples(use: Use) -> Valid:
    sizes = use.data[use.node.attributes.get("batch_dims", 0) :][: use.length]
    return range(min(sizes)) if sizes else None


def _along(axis: int) -> Callable[[Use], Valid]:
    return lambda use: range(use.data[axis]) if len(use.data) > axis else None


_REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
# By operator and position. Where any zeros and ones will do, there is no entry.
_VALID: dict[tuple[str, int], int | Callable[[Use], Valid]] = {
    ("Reshape", 1): _new_shape,
    ("Expand", 1): _result_shape,
    ("ConstantOfShape", 0): _result_shape,
    ("CenterCropPad", 1): _resized_shape,
    ("Resize", 3): _resized_shape,
    ("Tile", 1): 1,
    ("Split", 1): _even_parts,
    ("Squeeze", 1): _axes_of_one,
    ("Unsqueeze", 1): _first_axes,
    ("Pad", 3): _first_axes,
    **{(f"Reduce{name}", 1): _first_axes for name in _REDUCTIONS},
    ("Slice", 2): _LENGTH,
    ("Slice", 3): _first_axes,
    ("Slice", 4): 1,
    ("Range", 1): _LENGTH,
    ("Range", 2): 1,
    ("CumSum", 1): 0,
    ("CumProd", 1): 0,
    ("TopK", 1): 1,
    ("OneHot", 1): _LENGTH,
    ("STFT", 1): 1,
    ("SequenceAt", 1): 0,
    ("SequenceErase", 1): 0,
    **{(f"{name}Window", 0): _LENGTH for name in ("Blackman", "Hamming", "Hann")},
    ("GatherND", 1): _tuples,
    ("ScatterND", 1): _tuples,
    ("RoiAlign", 2): _along(0),
    ("NegativeLogLikelihoodLoss", 1): _along(1),
    ("SoftmaxCrossEntropyLoss", 1): _along(1),
}


def valid_integers(use: Use, index: int) -> Valid:
    """For a node that fits its operator."""
    valid = None if use.node.domain or 0 in use.own else _VALID.get((use.node.op, index))
    return valid(use) if callable(valid) else valid
