"""Ways in which kernels misread and miswrite floats of 8 bits or fewer, each as a changed step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from softfloat.formats import E8M0, SMALL_FORMATS
from softfloat.protocol import Array, Tensor

from ..graph.ir import Node
from ..graph.values import DTYPES, Value, move
from .registry import Context, Operator

# For each operator that reads them, the inputs that hold codes with the axis of their terms, and
# those that hold scales.
_CODES = {"ScaledMatMul": {0: 1, 1: 0}, "DequantizeLinear": {0: -1}}
_SCALES = {"ScaledMatMul": (2, 3), "DequantizeLinear": (1,), "QuantizeLinear": (1,)}
_PAIRS = [("float8_e4m3fn", "float8_e4m3fnuz"), ("float8_e5m2", "float8_e5m2fnuz")]
OTHER_BIAS = {DTYPES[a]: DTYPES[b] for pair in _PAIRS for a, b in (pair, pair[::-1])}

Change = Callable[[Any], Value]


class Misreading(NamedTuple):
    cause: str
    # It completes the words "a replay with".
    how: str
    # By the index of the input.
    changes: dict[int, Change]

    def of(self, operator: Operator) -> Operator:
        def misread(context: Context, *inputs: Any, **_: Any) -> tuple[Any, ...]:
            changed = [self.changes.get(i, lambda x: x)(x) for i, x in enumerate(inputs)]
            return tuple(operator(context, changed))

        return Operator(misread, operator.traits, widen=False)


def is_small_float(dtype: np.dtype[Any]) -> bool:
    return SMALL_FORMATS.get(dtype.name, E8M0) is not E8M0


def _other_bias(codes: Array) -> Array:
    # -0 would be a NaN, which hides all else.
    bits = codes.view(np.uint8)
    other = OTHER_BIAS.get(codes.dtype)
    return np.where(bits == 0x80, np.uint8(0), bits).view(other) if other else codes


def _swapped(axis: int, codes: Array) -> Array:
    if codes.dtype == np.uint8:
        return codes >> 4 | codes << 4
    if "float4" not in codes.dtype.name or not codes.ndim:
        return codes
    return np.asarray(codes.take(np.arange(codes.shape[axis]) ^ 1, axis, mode="clip"))


def _inverted(scale: Value) -> Value:
    if isinstance(scale, Tensor):
        return scale.constant(1) / scale
    flipped = np.asarray(np.uint8(E8M0.largest) - scale.view(np.uint8))
    return flipped.view(scale.dtype) if scale.dtype.name == E8M0.name else scale


def _shifted(axis: int, shift: int, edge: str, scale: Value) -> Value:
    def moved(data: Array) -> Array:
        places = np.arange(data.shape[axis]) * abs(shift) + shift
        return data.take(places, axis, mode="wrap" if edge == "wraps" else "clip")

    return move(moved, scale) if axis < scale.ndim and scale.size else scale


def _subsets(indices: Sequence[int]) -> list[Sequence[int]]:
    return [indices, *([index] for index in indices if len(indices) > 1)]


def misreadings(node: Node) -> Iterator[Misreading]:
    codes, scales = _CODES.get(node.op, {}), _SCALES.get(node.op, ())

    def whose(indices: Sequence[int], everything: Sequence[int]) -> str:
        side = "second" if everything.index(indices[0]) else "first"
        return f" of the {side} factor" * (len(indices) < len(everything))

    for chosen in _subsets(list(codes)) if codes else ():
        of = whose(chosen, list(codes))
        how = f"the codes{of} read with the other bias, FN's for FNUZ's or the reverse,"
        yield Misreading("fn-fnuz", how, dict.fromkeys(chosen, _other_bias))
        how = f"the two values in each byte{of} swapped"
        yield Misreading("nibbles-swapped", how, {i: partial(_swapped, codes[i]) for i in chosen})
    for chosen in _subsets(scales) if scales else ():
        how = f"the scales{whose(chosen, scales)} inverted"
        yield Misreading("scale-inverted", how, dict.fromkeys(chosen, _inverted))
    sides = [(0, "first", "stops"), *product((1,), ("next",), ("wraps", "stops"))]
    sides += product((-1,), ("previous",), ("wraps", "stops"))
    for shift, side, edge in sides if scales else ():
        both = [dict(zip(scales, axes, strict=True)) for axes in [(1, 0)] if len(scales) == 2]
        for axes in [*both, *({index: axis} for index in scales for axis in (0, 1))]:
            along = f" along axis {next(iter(axes.values()))}" * (len(axes) == 1)
            how = f"the scale of the {side} block{whose(list(axes), scales)}{along}"
            changes: dict[int, Change] = {
                i: partial(_shifted, axis, shift, edge) for i, axis in axes.items()
            }
            yield Misreading("wrong-scale", how, changes)


def with_other_saturation(node: Node) -> Node | None:
    """For a node that converts to small floats."""
    if node.op not in ("QuantizeLinear", "Cast", "CastLike", "Quantize"):
        return None
    saturate = int(not node.attributes.get("saturate", 1))
    return replace(node, attributes={**node.attributes, "saturate": saturate})
