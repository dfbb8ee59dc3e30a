"""Mixtures of experts: each token passes through the few small networks that a router picks."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from softfloat.block_weights import block_matmul, unpacked
from softfloat.products import matmul
from softfloat.protocol import Array, Tensor
from softfloat.recipes import softmax, widened

from ...errors import RefnxError, one_of
from ...graph.limits import require_size
from ...graph.values import Value
from ..checks import require_shape, reshaped
from ..elements import choose, clipped, joined, sort_keys
from ..traits import Trait
from .block_quantised import INT8_LEVEL, block_weights
from .common import contrib_operator

_TRAITS = Trait.PRODUCT | Trait.SCALES | Trait.DISCONTINUOUS
# The sparse mixer leaves out the experts that are further than this from the best, relatively.
_JITTER = Fraction(2, 100)


class _Layer(NamedTuple):
    """`shape` is [experts, outputs, inputs]. `apply` takes an expert's number and its rows."""

    shape: Sequence[int]
    apply: Callable[[int, Tensor], Tensor]


def _mixture(
    x: Tensor,
    scores: Tensor,
    layers: Sequence[_Layer | None],
    shares: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    kinds = ("relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu")
    one_of("activation_type", activation_type, *kinds)
    one_of("swiglu_fusion", swiglu_fusion, 0, 1, 2)
    one_of("swiglu_limit_after_activation", swiglu_limit_after_activation, 0)
    (first, second, third), glu = layers, activation_type.endswith("glu")
    assert first is not None
    assert second is not None
    # Files from before `swiglu_fusion` have no third layer, and are interleaved.
    fusion = (swiglu_fusion or int(third is None)) * glu
    experts, hidden, inner = second.shape
    require_shape("the input", x, "tokens", ..., hidden)
    rows = x.reshape(math.prod(x.shape[:-1]), hidden)
    wanted = [(experts, inner * (2 if fusion else 1), hidden), (experts, inner, hidden)]
    if first.shape != wanted[0] or (third and (fusion or third.shape != wanted[1])):
        raise RefnxError(f"fc1 and fc3 do not fit fc2, whose weights are {list(second.shape)}")
    require_shape("router_probs", scores, rows.shape[0], experts)
    require_shape("router_weights", shares, *scores.shape)
    if not 0 < k <= experts or (use_sparse_mixer and k != 2):
        raise RefnxError(f"it cannot route to {k} of {experts} experts")
    require_size((rows.shape[0], k, max(hidden, inner)))
    if not x.size:
        return x
    chosen, weights = _routes(scores, k, shares, normalize_routing_weights, use_sparse_mixer)

    def expert(index: int, tokens: Tensor) -> Tensor:
        gate, linear = widened(first.apply(index, tokens)), None
        if fusion == 1:
            gate, linear = gate[:, 0::2], gate[:, 1::2]
        elif fusion:
            gate, linear = gate[:, :inner], gate[:, inner:]
        elif third:
            linear = widened(third.apply(index, tokens))
        if activation_type == "swiglu" and linear is not None:
            gate = gate.apply("minimum", swiglu_limit)
            gate = gate * (gate * activation_alpha).apply("sigmoid")
            linear = clipped(linear, -swiglu_limit, swiglu_limit) + activation_beta
        else:
            gate = _activated(gate, activation_type)
        return second.apply(index, (gate if linear is None else gate * linear).to(x.format))

    results = [expert(e, rows[np.nonzero(chosen == e)[0]]) for e in np.unique(chosen).tolist()]
    places = chosen.argsort(None, kind="stable").argsort().reshape(chosen.shape)
    each = widened(joined(results, 0))[places].transpose(0, 2, 1)
    return each.dot(weights[:, None]).reshape(*x.shape).to(x.format)


def _activated(x: Tensor, name: str) -> Tensor:
    if name.startswith("relu"):
        x = x.apply("maximum", 0)
        return x * x if name == "relu2" else x
    return x if name == "identity" else x.apply("silu" if name == "silu" else "gelu_tanh")


def _routes(
    scores: Tensor, count: int, shares: Tensor | None, normalise: int, sparse: int
) -> tuple[Array, Tensor]:
    """Each token's experts and their weights, as [tokens, count]."""
    chosen = sort_keys(scores, descending=True).argsort(kind="stable")[:, :count]
    scores, tokens = widened(scores), np.arange(len(chosen))[:, None]
    if sparse:
        weights = []
        for pick in (chosen[:, :1], chosen[:, 1:]):
            best = scores[tokens, pick]
            far = (abs(scores).apply("maximum", best) * _JITTER).compare("less", best - scores)
            weights.append(softmax(choose(far, -math.inf, scores))[tokens, pick])
            scores = choose(np.arange(scores.shape[1]) == pick, -math.inf, scores)
        return chosen, joined(weights, 1)
    picked = (softmax(scores) if shares is None else widened(shares))[tokens, chosen]
    return chosen, picked / picked.sum() if normalise else picked


@contrib_operator("MoE", _TRAITS, widen=False, attributes_of=_mixture)
def mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    **shared: Any,
) -> Tensor:
    """A token takes the k experts with the largest scores, of equal ones the first. Their weights
    are the Softmax of all scores, divided by their sum if asked. An expert is
    fc2(activation(fc1(x)) * fc3(x)), where each layer is a dot with its bias in x's type, and GELU
    is by tanh. The result is the dot of the experts' results and the weights."""

    def layer(name: str, weights: Tensor, bias: Tensor | None) -> _Layer:
        require_shape(name, weights, "experts", "outputs", "inputs")
        require_shape(f"the bias of {name}", bias, *weights.shape[:2])
        return _Layer(
            weights.shape,
            lambda e, rows: matmul(rows, weights[e].transpose(1, 0), bias and bias[e]),
        )

    layers = layer("fc1", fc1, fc1_bias), layer("fc2", fc2, fc2_bias)
    third = layer("fc3", fc3, fc3_bias) if fc3 else None
    return _mixture(x, router_probs, [*layers, third], **shared)


@contrib_operator(
    "QMoE",
    _TRAITS | Trait.BLOCK_WEIGHTS | Trait.INT8_ACTIVATIONS,
    widen=False,
    attributes_of=_mixture,
)
def quantised_mixture_of_experts(
    x: Tensor,
    router_probs: Tensor,
    fc1: Array,
    fc1_scales: Value | None,
    fc1_bias: Tensor | None,
    fc2: Array,
    fc2_scales: Value | None,
    fc2_bias: Tensor | None = None,
    fc3: Array | None = None,
    fc3_scales: Value | None = None,
    fc3_bias: Tensor | None = None,
    fc1_zeros: Array | None = None,
    fc2_zeros: Array | None = None,
    fc3_zeros: Array | None = None,
    router_weights: Tensor | None = None,
    fc1_global_scale: Tensor | None = None,
    fc2_global_scale: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **shared: Any,
) -> Tensor:
    """MoE, with each layer as MatMulNBits. `router_weights` take the place of the Softmax. Only
    integers of 2, 4 and 8 bits are supported, in the layout that the CPU and WebGPU read."""
    one_of("quant_type", quant_type, "int")
    one_of("weights_prepacked", weights_prepacked, -1, 0)

    def layer(packed: Array, scales: Any, bias: Tensor | None, zeros: Any, bits: int) -> _Layer:
        one_of("expert_weight_bits", bits := bits or expert_weight_bits, 2, 4, 8)
        require_shape("an expert's weights", packed, "experts", "outputs", "bytes")
        if (
            not isinstance(scales, Tensor)
            or not packed.size
            or fc1_global_scale
            or fc2_global_scale
        ):
            raise RefnxError("integer experts need weights and float scales, and no global scale")
        experts, width, depth = *packed.shape[:2], packed.shape[2] * 8 // bits
        require_shape("an expert's bias", bias, experts, width)
        block = block_size if block_size > 0 and scales.ndim == 3 else depth
        scales = reshaped("an expert's scales", scales, experts, width, -(-depth // block))
        require_shape("an expert's zero points", zeros, experts, ...)
        if zeros is not None and zeros.ndim == 2 and zeros.dtype == np.uint8:
            zeros = x.engine.from_integer(unpacked(zeros, bits)[:, :width], scales.format)
        # ONNX Runtime's CPU has no other kernel for blocks of 8 bits.
        int8 = block * (accuracy_level == INT8_LEVEL or (bits == 8 and block_size > 0))

        def apply(e: int, rows: Tensor) -> Tensor:
            blocks, own = np.arange(depth) // block, None if zeros is None else zeros[e]
            weights = block_weights(packed[e], scales[e], own, bits, blocks, int8)
            return block_matmul(rows, weights, bias and bias[e])

        return _Layer((experts, width, depth), apply)

    layers = [
        layer(fc1, fc1_scales, fc1_bias, fc1_zeros, fc1_expert_weight_bits),
        layer(fc2, fc2_scales, fc2_bias, fc2_zeros, fc2_expert_weight_bits),
        None
        if fc3 is None
        else layer(fc3, fc3_scales, fc3_bias, fc3_zeros, fc3_expert_weight_bits),
    ]
    return _mixture(x, router_probs, layers, router_weights, **shared)
