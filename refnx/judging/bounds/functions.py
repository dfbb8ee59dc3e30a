"""Bounds of the elementary functions, in a relative and an absolute tier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from .bounded import Bounded, chosen, finite_size
from .precision import Precision

# What the absolute tier adds to the error of a function that kernels approximate by a polynomial.
ABSOLUTE_ERROR = 2.0**-20
# The same in units of the precision, for a narrow accumulator, which cannot come that close.
_NARROW_UNITS = 16
_ARGUMENT_UNITS = 2


@dataclass(frozen=True)
class ErrorRule:
    evaluate: Callable[..., Any]
    # Its own error, in units of the precision times the size of the result.
    units: float = 8
    # Whether the absolute tier applies.
    absolute: bool = False
    # Whether it is x times a gate between 0 and 1, whose error x then scales.
    gated: bool = False
    # The size that the gate's error is relative to, if that is not the gate itself.
    gate_scale: float = 0
    # A bound on the second derivative, for a function that is neither monotone nor convex.
    curvature: float = 0
    # Whether kernels scale the argument first, as exp(x) = 2**(x log2 e) does.
    scales_argument: bool = False


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.fromiter(map(function, np.ravel(x).tolist()), float).reshape(np.shape(x))


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _gated(gate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


_erfc = _each(math.erfc)
_silu = _gated(_sigmoid)
_gelu = _gated(lambda x: _erfc(-x / math.sqrt(2)) / 2)
_gelu_tanh = _gated(lambda x: _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))

FUNCTIONS = {
    "sqrt": ErrorRule(np.sqrt, units=4),
    "exp": ErrorRule(np.exp, scales_argument=True),
    "expm1": ErrorRule(np.expm1, absolute=True, scales_argument=True),
    "log": ErrorRule(np.log, absolute=True),
    "log1p": ErrorRule(np.log1p, absolute=True),
    "pow": ErrorRule(np.power, units=16, scales_argument=True),
    "tanh": ErrorRule(np.tanh, units=12, absolute=True),
    "erf": ErrorRule(_each(math.erf), absolute=True),
    "sigmoid": ErrorRule(_sigmoid, units=12, absolute=True, scales_argument=True),
    "softplus": ErrorRule(lambda x: np.logaddexp(0, x), 12, absolute=True, scales_argument=True),
    "silu": ErrorRule(_silu, 12, absolute=True, gated=True, curvature=0.5, scales_argument=True),
    # Their defining formulas add 1 to erf or tanh, which cancels for negative x.
    "gelu": ErrorRule(_gelu, absolute=True, gated=True, gate_scale=1, curvature=0.8),
    "gelu_tanh": ErrorRule(_gelu_tanh, absolute=True, gated=True, gate_scale=1, curvature=0.8),
    "sin": ErrorRule(np.sin, absolute=True, curvature=1),
    "cos": ErrorRule(np.cos, absolute=True, curvature=1),
    "tan": ErrorRule(np.tan, absolute=True),
    "asin": ErrorRule(np.arcsin, absolute=True),
    "acos": ErrorRule(np.arccos, absolute=True),
    "atan": ErrorRule(np.arctan, absolute=True),
    "sinh": ErrorRule(np.sinh, absolute=True, scales_argument=True),
    "cosh": ErrorRule(np.cosh, scales_argument=True),
    "asinh": ErrorRule(np.arcsinh, absolute=True),
    "acosh": ErrorRule(np.arccosh, absolute=True),
    "atanh": ErrorRule(np.arctanh, absolute=True),
    "floor": ErrorRule(np.floor, units=0),
    "ceil": ErrorRule(np.ceil, units=0),
    "round": ErrorRule(np.rint, units=0),
    "fmod": ErrorRule(np.fmod, units=0),
}


def apply(name: str, operands: Sequence[Bounded], precision: Precision, absolute: bool) -> Bounded:
    function = FUNCTIONS[name]
    if function.scales_argument:
        last = operands[-1]
        operands = [
            *operands[:-1],
            last.plus(_ARGUMENT_UNITS * precision.unit * finite_size(last.value)),
        ]
        if name == "pow":
            # A negative base needs its exponent whole, and kernels then multiply.
            whole = (operands[0].value < 0) & (last.value == np.rint(last.value))
            operands[1] = chosen(whole, Bounded(last.value), operands[1])
    result = _inherited(name, operands)
    if not function.units:
        return result
    scale = finite_size(operands[0].value) if function.gated else 1.0
    # Kernels flush what is nearly subnormal, or reach it through an exponential that overflows.
    error = function.units * precision.unit * function.gate_scale
    error += 4 * precision.smallest_normal * (name != "sqrt")
    error += max(ABSOLUTE_ERROR, _NARROW_UNITS * precision.unit) * (absolute and function.absolute)
    return result.rounded(precision, function.units).plus(error * scale)


def _inherited(name: str, operands: Sequence[Bounded]) -> Bounded:
    """The function's value, and how far the operands' errors can move it."""
    function, centres = FUNCTIONS[name], [x.value for x in operands]
    value = function.evaluate(*centres)
    if not any(np.any(x.worst) for x in operands):
        return Bounded(value)

    def reach(radii: list[Any]) -> Any:
        farthest = function.curvature * radii[0] ** 2 / 8
        for signs in product((-1, 1), repeat=len(centres)):
            corner = [c + sign * r for c, sign, r in zip(centres, signs, radii, strict=True)]
            moved = function.evaluate(*corner)
            same = (moved == value) | (np.isnan(moved) & np.isnan(value))
            distance = np.where(same, 0, np.abs(moved - value))
            farthest = np.maximum(farthest, distance + function.curvature * radii[0] ** 2 / 8)
        return np.where(_crosses_a_break(name, centres, radii), np.inf, farthest)

    worst, likely = reach([x.worst for x in operands]), reach([x.likely for x in operands])
    x = operands[0]
    if len(operands) > 1 or not function.units or not np.any(x.noise):
        return Bounded(value, worst, likely)
    slope = np.where(x.likely > 0, likely / x.likely, 0)
    # Where the function bends over the width of the noise, the noise no longer averages to zero.
    bend = (
        function.evaluate(x.value + x.likely) + function.evaluate(x.value - x.likely)
    ) / 2 - value
    return Bounded(value, worst, slope * x.bias + finite_size(bend), slope * x.noise)


def _crosses_a_break(name: str, centres: list[Any], radii: list[Any]) -> Any:
    """Whether a pole or jump may lie between the corners."""
    x, radius = centres[0], radii[0]
    unknown = sum(radii) == np.inf
    if name == "tan":
        return unknown | (np.abs(np.cos(x)) < radius)
    if name == "pow":
        return unknown | (np.abs(x) < radius) & (centres[1] < 0)
    if name == "fmod":
        size, step = np.abs(x), np.abs(centres[1])
        return (size - radius) // (step + radii[1]) != (size + radius) // (step - radii[1])
    return unknown
