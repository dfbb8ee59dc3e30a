"""Products with the activation that follows them, as ONNX Runtime's optimiser fuses the two."""

import inspect
from collections.abc import Callable
from typing import Any

from softfloat.protocol import Tensor

from ...errors import RefnxError, listed, one_of
from ...graph.ir import Node
from .. import activations
from ..arithmetic import clip_to_attributes
from ..checks import require_shape
from ..products import conv, conv_window, gemm, gemm_traits
from ..traits import Trait
from .common import contrib_operator


def _primitive(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(name)


_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "": lambda x: x,
    "Clip": clip_to_attributes,
    "Elu": activations.elu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "Relu": activations.relu,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "ThresholdedRelu": activations.thresholded_relu,
    **{name: _primitive(name.lower()) for name in ("Sigmoid", "Silu", "Softplus", "Tanh")},
}


def _parameters(activation: str) -> list[str]:
    one_of("activation", activation, *_ACTIVATIONS)
    return list(inspect.signature(_ACTIVATIONS[activation]).parameters)[1:]


@contrib_operator("FusedConv", Trait.CONVOLUTION, attributes_of=conv_window)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    **shared: Any,
) -> Tensor:
    """Conv, plus Z if it is given, and then the activation's own recipe."""
    names, values = _parameters(activation), activation_params or []
    if names and len(values) != len(names):
        raise RefnxError(f"{activation} needs {listed(names)} in activation_params")
    y = conv(x, weight, bias, **shared)
    require_shape("Z", addend, *y.shape)
    y = y if addend is None else y + addend
    return _ACTIVATIONS[activation](y, **dict(zip(names, values, strict=False)))  # type: ignore[no-any-return]


def _gemm_traits(node: Node) -> Trait:
    steps = node.attributes.get("activation") == "ThresholdedRelu"
    return gemm_traits(node) | (Trait.DISCONTINUOUS if steps else Trait.NONE)


@contrib_operator("FusedGemm", _gemm_traits, attributes_of=gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **shared: Any,
) -> Tensor:
    """Gemm, and then the activation's own recipe."""
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    chosen = {name: given[name] for name in _parameters(activation) if given.get(name) is not None}
    return _ACTIVATIONS[activation](gemm(a, b, c, **shared), **chosen)  # type: ignore[no-any-return]
