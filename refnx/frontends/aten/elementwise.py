"""Elementwise operators, with PyTorch's type promotion."""

import math
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .lowerings import Call, lowers
from .recorder import Unsupported
from .tensors import working_type
from .writer import Ref, Scalar

Operand: TypeAlias = Tensor | Scalar

_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p mish neg reciprocal "
    "relu sigmoid sin sinh sqrt tan tanh"
)
_ONE_NODE = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "silu": "Swish",
    "hardswish": "HardSwish",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "gt": "Greater",
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
}


def _unary(op: str, call: Call, x: Tensor) -> Ref:
    return call(x).to(call.result.dtype).op(op)


def _to_whole(op: str, call: Call, x: Tensor) -> Ref:
    return call(x).op(op) if x.is_floating_point() else call(x)


def _compare(op: str, call: Call, a: Operand, b: Operand) -> Ref:
    dtype = torch.result_type(a, b)
    # Here PyTorch does round a scalar to a narrow type. Integers are compared without wrapping.
    dtype = dtype if dtype.is_floating_point else torch.int64
    x, y = (call.writer.scalar(v, dtype) if isinstance(v, Scalar) else call(v) for v in (a, b))
    return x.to(dtype).test(op, y.to(dtype))


def _logical(op: str, call: Call, *operands: Tensor) -> Ref:
    first, *others = (truth(call(x)) for x in operands)
    return first.op(op, *others)


def _bitwise(op: str, call: Call, *operands: Operand) -> Ref:
    first, *others = call.operands(call.result.dtype, *operands)
    return first.op(op if first.dtype == torch.bool else f"Bitwise{op}", *others)


def _binary(op: str, on_booleans: str, call: Call, a: Operand, b: Operand) -> Ref:
    x, y = call.operands(call.result.dtype, a, b)
    return x.op(on_booleans if x.dtype == torch.bool else op, y)


for _name, _op in _ONE_NODE.items():
    lowers(_name)(partial(_unary, _op))
for _name, _op in _COMPARISONS.items():
    lowers(_name)(partial(_compare, _op))
for _name in ("floor", "ceil", "round.default"):
    lowers(_name)(partial(_to_whole, _name.partition(".")[0].capitalize()))
for _op in ("And", "Or", "Xor", "Not"):
    lowers(f"logical_{_op.lower()}")(partial(_logical, _op))
    lowers(f"bitwise_{_op.lower()}")(partial(_bitwise, _op))
lowers("mul")(partial(_binary, "Mul", "And"))
lowers("maximum clamp_min")(partial(_binary, "Max", "Or"))
lowers("minimum clamp_max")(partial(_binary, "Min", "And"))


def truth(x: Ref) -> Ref:
    """By a comparison, which bounds know to be a threshold."""
    return x if x.dtype == torch.bool else x.test("Equal", 0).op("Not")


@lowers("ne")
def not_equal(call: Call, a: Operand, b: Operand) -> Ref:
    return _compare("Equal", call, a, b).op("Not")


@lowers("isnan")
def is_nan(call: Call, x: Tensor) -> Ref:
    return call(x).test("IsNaN") if x.is_floating_point() else call(x != x)


def _add(op: str, call: Call, a: Operand, b: Operand, alpha: Scalar = 1) -> Ref:
    if alpha == 1:
        return _binary(op, "Or", call, a, b)
    if call.result.dtype == torch.bool:
        raise Unsupported("is not supported for booleans with alpha")
    x, y, scale = call.operands(call.result.dtype, a, b, alpha, steps=2)
    return x.op(op, y * scale)


lowers("add")(partial(_add, "Add"))
lowers("sub")(partial(_add, "Sub"))


@lowers("rsub")
def subtract_from(call: Call, a: Operand, b: Operand, alpha: Scalar = 1) -> Ref:
    return _add("Sub", call, b, a, alpha)


@lowers("div")
def divide(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Ref:
    x, y = call.operands(call.result.dtype, a, b, steps=3 if rounding_mode else 1)
    if not rounding_mode:
        return x / y
    if rounding_mode == "trunc":
        return _truncated(x / y)
    if not x.dtype.is_floating_point:
        return (x - x.op("Mod", y)) / y
    # As in Python, the floor of the true quotient, which a rounded one may exceed.
    whole = ((x - x.op("Mod", y)) / y).op("Round")
    return y.test("Equal", 0).where(x / y, whole)


@lowers("floor_divide")
def floor_divide(call: Call, a: Operand, b: Operand) -> Ref:
    return divide(call, a, b, rounding_mode="floor")


def _truncated(x: Ref) -> Ref:
    if not x.dtype.is_floating_point:
        return x
    return x.test("Less", 0).where(x.op("Ceil"), x.op("Floor"))


@lowers("trunc")
def truncate(call: Call, x: Tensor) -> Ref:
    return _truncated(call(x))


@lowers("remainder")
def remainder(call: Call, a: Operand, b: Operand) -> Ref:
    x, y = call.operands(call.result.dtype, a, b)
    return x.op("Mod", y)


@lowers("fmod")
def fmod(call: Call, a: Operand, b: Operand) -> Ref:
    x, y = call.operands(call.result.dtype, a, b)
    return x.op("Mod", y, fmod=1)


@lowers("pow")
def power(call: Call, base: Operand, exponent: Operand) -> Ref:
    dtype = call.result.dtype
    if isinstance(exponent, Scalar) and dtype.is_floating_point:
        # PyTorch computes these without pow, which also decides what -0 and -inf give.
        (x,) = call.operands(dtype, base, steps=1 if exponent in (2, 0.5, -1) else 2)
        match exponent:
            case 1:
                return x
            case 2:
                return x * x
            case 3:
                return (x * x).may_round(dtype) * x
            case -2:
                return (x * x).may_round(dtype).op("Reciprocal")
            case -1:
                return x.op("Reciprocal")
            case 0.5:
                return x.op("Sqrt")
            case -0.5:
                return x.op("Sqrt").may_round(dtype).op("Reciprocal")
    x, y = call.operands(dtype, base, exponent)
    return x.op("Pow", y)


def _wide(call: Call, x: Tensor) -> Ref:
    return call(x).to(working_type(call.result.dtype))


@lowers("rsqrt")
def reciprocal_root(call: Call, x: Tensor) -> Ref:
    return _wide(call, x).op("Sqrt").op("Reciprocal")


@lowers("log2")
def log2(call: Call, x: Tensor) -> Ref:
    return _wide(call, x).op("Log") / math.log(2)


@lowers("log10")
def log10(call: Call, x: Tensor) -> Ref:
    return _wide(call, x).op("Log") / math.log(10)


@lowers("exp2")
def exp2(call: Call, x: Tensor) -> Ref:
    return power(call, 2, x)


@lowers("sign sgn")
def sign(call: Call, x: Tensor) -> Any:
    """Unlike ONNX's, it is 0 for NaN."""
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@lowers("signbit")
def sign_bit(call: Call, x: Tensor) -> Tensor:
    return (x < 0) | (x == 0) & (x.reciprocal() < 0) if x.is_floating_point() else x < 0


@lowers("atan2")
def atan2(call: Call, y: Tensor, x: Tensor) -> Tensor:
    y, x = (v.to(working_type(call.result.dtype)) for v in (y, x))
    rise, run = y.abs(), x.abs()
    slope = torch.where(rise == run, (rise != 0).to(y.dtype), rise / run)
    angle = torch.where(x.signbit(), math.pi - slope.atan(), slope.atan())
    return torch.where(y.signbit(), -angle, angle)


@lowers("fmax")
def fmax(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan(), b, torch.where(b.isnan(), a, a.maximum(b)))


@lowers("fmin")
def fmin(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(a.isnan(), b, torch.where(b.isnan(), a, a.minimum(b)))


@lowers("hardshrink_backward softshrink_backward")
def shrink_backward(call: Call, grad: Tensor, x: Tensor, threshold: Scalar) -> Tensor:
    return grad.masked_fill(x.abs() <= threshold, 0)


@lowers("gelu")
def gelu(call: Call, x: Tensor, *, approximate: str = "none") -> Ref:
    return call(x).op("Gelu", approximate=approximate)


@lowers("leaky_relu")
def leaky_relu(call: Call, x: Tensor, negative_slope: float = 0.01) -> Ref:
    value, slope = call.operands(x.dtype, x, negative_slope)
    return value.op("PRelu", slope)


@lowers("clamp")
def clamp(call: Call, x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Ref:
    limits = {op: limit for op, limit in (("Max", min), ("Min", max)) if limit is not None}
    y, *others = call.operands(call.result.dtype, x, *limits.values())
    for op, limit in zip(limits, others, strict=True):
        y = y.op(op, limit)
    return y


@lowers("where.self")
def where(call: Call, condition: Tensor, yes: Tensor, no: Tensor) -> Ref:
    return truth(call(condition)).where(*(call(x).to(call.result.dtype) for x in (yes, no)))


@lowers("clone lift_fresh_copy _to_copy prims.convert_element_type")
def copy_of(call: Call, x: Tensor, *_: Any, **__: Any) -> Ref:
    if call.result.dtype == torch.bool:
        return truth(call(x))
    if x.dtype == torch.float64 and working_type(call.result.dtype) == torch.float32:
        # PyTorch goes to a narrow type by way of f32.
        return call(x).to(torch.float32)
    return call(x) if x.dtype != call.result.dtype else call(x).op("Identity")


@lowers("copy")
def copy_into(call: Call, x: Tensor, source: Tensor, non_blocking: bool = False) -> Ref:
    return copy_of(call, source.expand(x.shape))


@lowers("round.decimals")
def round_to_decimals(call: Call, x: Tensor, *, decimals: int) -> Ref:
    """As the kernels do. PyTorch's decomposition multiplies by a rounded reciprocal."""
    y, power = call.operands(x.dtype, x, 10.0 ** abs(decimals), steps=3)
    return (y * power).op("Round") / power if decimals >= 0 else (y / power).op("Round") * power
