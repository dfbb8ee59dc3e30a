"""IEEE 754 arithmetic from integer operations alone.

Values are bit patterns in int64 arrays. Every primitive returns the exact mathematical result
rounded once, to nearest with ties to even, and keeps subnormals. A computed NaN is the positive
quiet NaN.

Operands that are not integers raise TypeError: `to_bits` gives the patterns of floats. A pattern
that is too wide, shapes that do not fit, or a format that a function lacks raise ValueError.
"""

from .basic import absolute, add, div, fma, mul, neg, prelu, sqrt, sub
from .comparisons import equal, less, less_equal, maximum, minimum
from .conversions import convert, from_integer, to_integer
from .elementary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    gelu,
    gelu_tanh,
    log,
    log1p,
    sigmoid,
    silu,
    sin,
    sinh,
    softplus,
    tan,
    tanh,
)
from .formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3FN,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    E8M0,
    F16,
    F32,
    F64,
    TF32,
    Format,
    from_bits,
    to_bits,
)
from .integral import ceil, floor, fmod, round
from .layers import conv2d, group_norm, resblock
from .power import pow
from .reductions import dot, sum
from .rounding import Rounding
from .tensor_cores import TENSOR_CORES

__all__ = [
    "BF16",
    "E2M1",
    "E2M3",
    "E3M2",
    "E4M3FN",
    "E4M3FNUZ",
    "E5M2",
    "E5M2FNUZ",
    "E8M0",
    "F16",
    "F32",
    "F64",
    "TENSOR_CORES",
    "TF32",
    "Format",
    "Rounding",
    "absolute",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "conv2d",
    "convert",
    "cos",
    "cosh",
    "div",
    "dot",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "fma",
    "fmod",
    "from_bits",
    "from_integer",
    "gelu",
    "gelu_tanh",
    "group_norm",
    "less",
    "less_equal",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "mul",
    "neg",
    "pow",
    "prelu",
    "resblock",
    "round",
    "sigmoid",
    "silu",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "sub",
    "sum",
    "tan",
    "tanh",
    "to_bits",
    "to_integer",
]
