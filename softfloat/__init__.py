"""IEEE 754 arithmetic from integer operations alone.

Values are bit patterns in int64 arrays. Every primitive returns the exact mathematical result
rounded once, to nearest with ties to even, and keeps subnormals. A computed NaN is the positive
quiet NaN.
"""

from .basic import absolute, add, div, fma, mul, neg, sqrt, sub
from .comparisons import equal, less, less_equal, maximum, minimum
from .conversions import convert, from_integer, to_integer
from .elementary import erf, exp, gelu, gelu_tanh, log, sigmoid, silu, tanh
from .formats import BF16, F16, F32, TF32, Format, from_bits, to_bits
from .layers import conv2d, group_norm, resblock
from .reductions import dot, sum

__all__ = [
    "BF16",
    "F16",
    "F32",
    "TF32",
    "Format",
    "absolute",
    "add",
    "conv2d",
    "convert",
    "div",
    "dot",
    "equal",
    "erf",
    "exp",
    "fma",
    "from_bits",
    "from_integer",
    "gelu",
    "gelu_tanh",
    "group_norm",
    "less",
    "less_equal",
    "log",
    "maximum",
    "minimum",
    "mul",
    "neg",
    "resblock",
    "sigmoid",
    "silu",
    "sqrt",
    "sub",
    "sum",
    "tanh",
    "to_bits",
    "to_integer",
]
