"""Known ways in which runtimes depart from an operator's definition, for an audit to replay.

None of this is a recipe, and no golden depends on it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..graph.ir import Node
from ..graph.values import Value, to_array, to_value
from .elements import choose
from .registry import Context, Operator
from .resize import Axis
from .windows import explicit_window

# Every coordinate of 2^-8 or more in f32 is a whole number of these.
_UNIT = 1 << 32


@dataclass(frozen=True)
class Deviation:
    """`how` completes the words "a replay with", and `seen` says what happened."""

    cause: str | None
    how: str
    seen: str
    verdict: str
    applies: Callable[[Node], bool]
    # It gets the operator's own function, and then that function's arguments.
    compute: Callable[..., Any]

    def of(self, operator: Operator) -> Operator:
        function = partial(self.compute, operator.function)
        return replace(operator, function=wraps(operator.function)(function))


def _picks_by_coordinate(node: Node) -> bool:
    """Whether a Resize's result jumps as a coordinate passes a tie, or the edge of the image."""
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    nearest = node.attributes.get("mode", "nearest") == "nearest"
    return node.op in ("Resize", "Upsample") and (nearest or crops)


def _blends(node: Node) -> bool:
    return node.op in ("Resize", "Upsample") and not _picks_by_coordinate(node)


def _rounded_coordinates(
    unscaled: Callable[[Array, Axis], Array], real: type[Any], axis: Axis, transformation: str
) -> tuple[Array, Array, int]:
    """By the formulas in ONNX's text, with f32 constants, steps in `real`, and an f32 result."""
    i, gaps, last = np.arange(axis.length, dtype=real), axis.length - 1, axis.size - 1
    start, end = np.float32(axis.start), np.float32(axis.end)
    match transformation:
        case "asymmetric":
            x = unscaled(i, axis)
        case "tf_half_pixel_for_nn":
            x = unscaled(i + 0.5, axis)
        case "half_pixel_symmetric":
            adjustment = axis.length / (np.float32(axis.scale) * axis.size)
            x = axis.size / 2 * (1 - adjustment) + unscaled(i + 0.5, axis) - 0.5
        case "half_pixel" | "pytorch_half_pixel" if gaps or transformation == "half_pixel":
            x = unscaled(i + 0.5, axis) - 0.5
        case "align_corners" if gaps:
            x = i * last / gaps if unscaled is _divided else i * (np.float32(last) / gaps)
        case "tf_crop_and_resize" if gaps:
            x = start * last + i * (end - start) * last / gaps
        case _:
            return axis.coordinates(transformation)
    whole = np.floor(x := x.astype(np.float32).astype(np.float64).clip(-(2**62), 2**62))
    # Rounding the part up keeps the least excess over a whole number or a half.
    part = np.minimum(np.ceil((x - whole) * _UNIT), _UNIT - 1)
    return whole.astype(np.int64), part.astype(np.int64), _UNIT


def _divided(x: Array, axis: Axis) -> Array:
    return x / np.float32(axis.scale)


def _times_reciprocal(x: Array, axis: Axis) -> Array:
    return x * (1 / np.float32(axis.scale))


def _times_ratio(x: Array, axis: Axis) -> Array:
    return x * np.float32(1 / axis.scale)


def _with_coordinates(coordinates: Any, function: Any, context: Context, *x: Any, **a: Any) -> Any:
    return function(Context(context.engine, context.node, context.scope, coordinates), *x, **a)


def _snapped_to_halves(axis: Axis, transformation: str) -> tuple[Array, Array, int]:
    """ONNX Runtime's, which recovers the ties of small coordinates but not those of large ones."""
    whole, part, unit = _rounded_coordinates(_divided, np.float32, axis, transformation)
    return whole, np.where(abs(part - unit / 2) <= 1e-6 * unit, unit // 2, part), unit


def _coordinate_ties() -> list[Deviation]:
    steps = {
        _divided: "divided by the f32 scale",
        _times_reciprocal: "multiplied by the f32 scale's reciprocal",
        _times_ratio: "multiplied by an f32 ratio of the sizes",
    }
    formulas: dict[str, Any] = {
        f"{how} and rounded to f32 {when}": partial(_rounded_coordinates, unscaled, real)
        # Steps in binary64 stand for a fused multiply-add too.
        for when, real in (("at each step", np.float32), ("once", np.float64))
        for unscaled, how in steps.items()
    }
    formulas["in f32, taken for a half within 1e-6 of one,"] = _snapped_to_halves
    return [
        Deviation(
            "coordinate-tie",
            f"coordinates {how}",
            "A coordinate lies on a tie, and rounding put it on the other side.",
            verdict="precision",
            applies=_picks_by_coordinate,
            compute=partial(_with_coordinates, formula),
        )
        for how, formula in formulas.items()
    ]


def _reduces_updates(node: Node) -> bool:
    return node.op.startswith("Scatter") and node.attributes.get("reduction", "none") != "none"


def _without_reduction(function: Any, *inputs: Any, **attributes: Any) -> Any:
    return function(*inputs, **attributes | {"reduction": "none"})


def _may_skip_pixels(node: Node) -> bool:
    """A stride of 2 leaves one pixel over at most, which no runtime takes from the start."""
    kinds = ("AveragePool", "LpPool", "MaxPool", "Conv", "FusedConv", "ConvInteger")
    same = str(node.attributes.get("auto_pad")).startswith("SAME")
    return node.op in kinds and same and max(node.attributes.get("strides") or [1]) > 2


def _with_negative_padding(function: Any, *inputs: Any, **attributes: Any) -> Any:
    """ONNX Runtime halves a total below zero like any other, and rounds that toward zero."""
    at = isinstance(inputs[0], Context)
    x, kernel = inputs[at], attributes.get("kernel_shape") or inputs[at + 1].shape[2:]
    steps: dict[str, Any] = {name: attributes.get(name) for name in ("dilations", "strides")}
    window = explicit_window(x.shape[2:], kernel, **steps)
    lower = attributes["auto_pad"] == "SAME_LOWER"
    axes = zip(x.shape[2:], window.strides, window.spans, strict=True)
    spare = ((size - 1) % stride + 1 - span for size, stride, span in axes)
    cut = x[:, :, *(slice(max(pixels - lower, 0) // 2, None) for pixels in spare)]
    return function(*inputs[:at], cut, *inputs[at + 1 :], **attributes)


def _by_repeated_addition(
    function: Any, context: Context, start: Value, limit: Value, delta: Value, **attributes: Any
) -> Any:
    y = function(context, start, limit, delta, **attributes)
    terms = np.full(y.shape, to_array(delta).reshape(()))
    terms[:1] = to_array(start).reshape(())
    return to_value(context.engine, np.add.accumulate(terms, dtype=terms.dtype))


def _by_quotient(function: Any, a: Value, b: Value, *, fmod: int = 0) -> Any:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return function(a, b, fmod=fmod)
    quotient = a / b
    whole = quotient.apply("floor")
    if fmod:
        whole = choose(quotient.compare("less", 0), quotient.apply("ceil"), whole)
    return a - whole * b


DEVIATIONS = [
    *_coordinate_ties(),
    # Audits allow this by a bound too, but its largest errors can stand far out from the rest.
    Deviation(
        None,
        "coordinates rounded to f32",
        "",
        verdict="ok",
        applies=_blends,
        compute=partial(_with_coordinates, partial(_rounded_coordinates, _divided, np.float32)),
    ),
    Deviation(
        "repeated-addition",
        "each element as the one before plus delta",
        "Its errors add up along the range.",
        verdict="precision",
        applies=lambda node: node.op == "Range",
        compute=_by_repeated_addition,
    ),
    Deviation(
        "rounded-quotient",
        "x - y * trunc(x / y), rounded at each step,",
        "A remainder can be exact, and this one is not.",
        verdict="precision",
        applies=lambda node: node.op == "Mod",
        compute=_by_quotient,
    ),
    Deviation(
        "reduction-ignored",
        "no reduction",
        "Each update overwrote its target.",
        verdict="fault",
        applies=_reduces_updates,
        compute=_without_reduction,
    ),
    Deviation(
        "negative-padding",
        "SAME padding allowed below zero",
        "The stride exceeds the kernel, and the first window starts inside the image.",
        verdict="fault",
        applies=_may_skip_pixels,
        compute=_with_negative_padding,
    ),
]
