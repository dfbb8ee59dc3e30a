"""Activation functions."""

from collections.abc import Callable

import numpy as np

from softfloat import recipes
from softfloat.formats import F64
from softfloat.protocol import Number, Tensor
from softfloat.views import broadcast_shape

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.values import Value, constant_like
from .arithmetic import binary, maximum
from .checks import checked_axis, integer_array, require_shape
from .elements import choose, clipped, flattened, joined, moved_axis
from .registry import Context, operator
from .traits import Trait


@operator("Relu", Trait.ELEMENTWISE)
def relu(x: Value) -> Value:
    """maximum(x, +0)."""
    return maximum(x, constant_like(x, 0))


@operator("PRelu", Trait.ELEMENTWISE, since=7)
def prelu(x: Value, slope: Value) -> Value:
    """x * slope where x < 0, and x elsewhere."""
    if broadcast_shape(x.shape, slope.shape) != x.shape:
        raise RefnxError(f"slope {list(slope.shape)} does not broadcast to {list(x.shape)}")
    return binary("prelu", lambda a, b: np.where(a < 0, np.multiply(a, b), a), x, slope)


# Defaults are written as the f32 values that ONNX gives them.
@operator("LeakyRelu", Trait.ELEMENTWISE)
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    """x * alpha where x < 0, and x elsewhere."""
    return x.apply("prelu", alpha)


# Before opset 10 it was experimental, with the same rule.
@operator("ThresholdedRelu", Trait.ELEMENTWISE | Trait.DISCONTINUOUS)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where alpha < x, and +0 elsewhere."""
    return choose(x.constant(alpha).compare("less", x), x, 0)


@operator("Elu", Trait.ELEMENTWISE)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """expm1(x) * alpha where x < 0, and x elsewhere."""
    return choose(x.compare("less", 0), x.apply("expm1") * alpha, x)


@operator("Selu", Trait.ELEMENTWISE, since=6)
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    """Elu * gamma."""
    return elu(x, alpha=alpha) * gamma


@operator("Celu", Trait.ELEMENTWISE, since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """expm1(x / alpha) * alpha where x < 0, and x elsewhere."""
    return choose(x.compare("less", 0), (x / alpha).apply("expm1") * alpha, x)


@operator("HardSigmoid", Trait.ELEMENTWISE)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Tensor:
    """x * alpha + beta, clipped to [+0, 1]."""
    return clipped(x * alpha + beta, 0, 1)


@operator("HardSwish", Trait.ELEMENTWISE, since=14)
def hard_swish(x: Tensor) -> Tensor:
    """x * (g / 6), where g is x + 3 clipped to [+0, 6]."""
    return x * (clipped(x + 3, 0, 6) / 6)


@operator("Softsign", Trait.ELEMENTWISE)
def softsign(x: Tensor) -> Tensor:
    """x / (absolute(x) + 1)."""
    return x / (abs(x) + 1)


@operator("Mish", Trait.ELEMENTWISE, since=18)
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return x * x.apply("softplus").apply("tanh")


@operator("Shrink", Trait.ELEMENTWISE | Trait.DISCONTINUOUS, since=9)
def shrink(context: Context, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """x + bias where x < -lambd, else x - bias where lambd < x, else +0. Integers go through
    binary64."""
    wide = x if isinstance(x, Tensor) else context.engine.from_integer(integer_array(x), F64)
    above = choose(wide.constant(lambd).compare("less", wide), wide - bias, 0)
    y = choose(wide.compare("less", -lambd), wide + bias, above)
    return y if isinstance(x, Tensor) else context.engine.to_integer(y, x.dtype)


def _gelu_traits(node: Node) -> Trait:
    by_tanh = node.attributes.get("approximate") == "tanh"
    return Trait.ELEMENTWISE | (Trait.TANH_GELU if by_tanh else Trait.ERF)


@operator("Gelu", _gelu_traits, since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """gelu, or gelu_tanh."""
    one_of("approximate", approximate, "none", "tanh")
    return x.apply("gelu" if approximate == "none" else "gelu_tanh")


@operator("Swish", Trait.ELEMENTWISE, since=24)
def swish(x: Tensor, *, alpha: Number = 1.0) -> Tensor:
    """silu if alpha is 1, else x * sigmoid(x * alpha)."""
    return x.apply("silu") if alpha == 1 else x * (x * alpha).apply("sigmoid")


@operator("GeGLU", _gelu_traits, since=29)
def geglu(gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    """Gelu(gate) * x."""
    require_shape("x", x, *gate.shape)
    return gelu(gate, approximate=approximate) * x


@operator("SwiGLU", Trait.ELEMENTWISE, since=28)
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """Swish(gate) * x."""
    require_shape("x", x, *gate.shape)
    return swish(gate, alpha=alpha) * x


@operator("Softmax", Trait.REDUCTION, since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """e = exp(x - max(x)); e / sum(e)."""
    return _along_axis(recipes.softmax, x, axis)


@operator("LogSoftmax", Trait.REDUCTION, since=13)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """d = x - max(x); d - log1p(s), where s is one sum of exp(d) and then -1."""

    def of_rows(rows: Tensor) -> Tensor:
        shifted = rows - rows.max()
        # Taking the 1 off before the sum is rounded keeps a log-probability near 0 accurate.
        last = rows.constant(-1).broadcast_to((*rows.shape[:-1], 1))
        terms = joined([shifted.apply("exp"), last], -1)
        return shifted - terms.sum().apply("log1p")

    return _along_axis(of_rows, x, axis)


@operator("Hardmax", Trait.DISCONTINUOUS, since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """1 at the first NaN, or else at the first value equal to the max, and +0 elsewhere."""

    def of_rows(rows: Tensor) -> Tensor:
        top = rows.compare("equal", rows.max()) | ~rows.compare("equal", rows)
        return x.engine.from_integer(top & (top.cumsum(axis=-1) == 1), x.format)

    return _along_axis(of_rows, x, axis)


def _along_axis(of_rows: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    return moved_axis(of_rows(moved_axis(x, axis, -1)), -1, axis)


def _register_on_trailing_axes(
    name: str, traits: Trait, along_last: Callable[[Tensor], Tensor]
) -> None:
    @operator(name, traits)
    def function(x: Tensor, *, axis: int = 1) -> Tensor:
        """The same, over all the axes from `axis` on."""
        return along_last(flattened(x, checked_axis(axis, x.ndim))).reshape(*x.shape)


_register_on_trailing_axes("Softmax", Trait.REDUCTION, softmax)
_register_on_trailing_axes("LogSoftmax", Trait.REDUCTION, log_softmax)
_register_on_trailing_axes("Hardmax", Trait.DISCONTINUOUS, hardmax)
