"""How kernels that round every step spell the functions that the reference rounds once."""

from collections.abc import Callable
from math import e, log2, pi, sqrt

import numpy as np

from softfloat.protocol import Tensor

from ..graph.values import to_array

# Gives a constant as the kernel holds it.
Constant = Callable[[float], Tensor]

# Abramowitz and Stegun's 7.1.26, which shaders use for want of a built-in erf.
_P, _POLYNOMIAL = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _exp(x: Tensor) -> Tensor:
    """By exp2, as GPUs have it. Multiplying by 1 rounds a value as a step does."""
    return _built_in(np.exp2, x * (x.constant(log2(e)) * 1))


def _built_in(function: np.ufunc, x: Tensor) -> Tensor:
    values = np.asarray(function(to_array(x)))
    return x.engine.from_bits(values.view(x.format.storage), x.format) * 1


def _sign(x: Tensor) -> Tensor:
    below = x.compare("less_equal", 0).astype("i1") + x.compare("less", 0)
    return x.engine.from_integer(1 - below, x.format)


def erf(x: Tensor, constant: Constant) -> Tensor:
    one = x.constant(1)
    t, total = one / (one + constant(_P) * abs(x)), constant(_POLYNOMIAL[0])
    for coefficient in _POLYNOMIAL[1:]:
        total = total * t + constant(coefficient)
    return _sign(x) * (one - total * t * _exp(-(x * x)))


def tanh(x: Tensor, constant: Constant) -> Tensor:
    """A form that cannot overflow, and that cancels near zero."""
    one, power = x.constant(1), _exp(abs(x) * -2)
    return _sign(x) * ((one - power) / (one + power))


def sigmoid(x: Tensor, constant: Constant) -> Tensor:
    return x.constant(1) / (_exp(-x) + 1)


def gelu(x: Tensor, constant: Constant) -> Tensor:
    return x * 0.5 * (erf(x * constant(sqrt(0.5)), constant) + 1)


def gelu_tanh(x: Tensor, constant: Constant) -> Tensor:
    inner = (x + x * x * x * constant(0.044715)) * constant(sqrt(2 / pi))
    return x * 0.5 * (_built_in(np.tanh, inner) + 1)


def silu(x: Tensor, constant: Constant) -> Tensor:
    return x * sigmoid(x, constant)


def sinh(x: Tensor, constant: Constant) -> Tensor:
    return (_exp(x) - _exp(-x)) * 0.5


def cosh(x: Tensor, constant: Constant) -> Tensor:
    return (_exp(x) + _exp(-x)) * 0.5


FORMULAS = {each.__name__: each for each in (erf, tanh, sigmoid, gelu, gelu_tanh, silu, sinh, cosh)}
