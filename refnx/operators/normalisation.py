"""Normalisations. Statistics are computed in f32, whatever `stash_type` says."""

from __future__ import annotations

from softfloat import recipes
from softfloat.protocol import Number, Tensor
from softfloat.recipes import DEFAULT_EPS, per_channel, widened

from .axes import checked_axis, split_at
from .casts import cast
from .registry import Context, operator


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: Number = DEFAULT_EPS,
    stash_type: int = 1,
) -> Tensor:
    """The normalisation recipe over each group, with scale and bias per channel."""
    return recipes.group_norm(x, num_groups, scale, bias, epsilon)


@operator("GroupNormalization", since=18)
def group_normalization_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: Number = DEFAULT_EPS
) -> Tensor:
    """The same, with scale and bias per group."""
    if x.ndim < 2 or not scale.shape == bias.shape == (num_groups,):
        raise ValueError(f"before opset 21, scale and bias must have shape [{num_groups}]")
    scale, bias = (v.move(lambda d: d.repeat(x.shape[1] // num_groups)) for v in (scale, bias))
    return recipes.group_norm(x, num_groups, scale, bias, epsilon)


@operator("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: Number = DEFAULT_EPS
) -> Tensor:
    """The normalisation recipe over each channel."""
    return recipes.group_norm(x, scale.size, scale, bias, epsilon)


@operator("LayerNormalization", since=17, widen=False)
def layer_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: Number = DEFAULT_EPS,
    stash_type: int = 1,
) -> tuple[object, ...]:
    """The normalisation recipe over the axes from `axis` on. Mean is its first mean, and InvStdDev
    is 1 / sqrt(v + eps)."""
    axis = checked_axis(axis, x.ndim)
    mean, centred, deviation = recipes.moments(split_at(widened(x), axis), epsilon)
    y = (centred / deviation).reshape(*x.shape) * widened(scale).broadcast_to(x.shape)
    y = (y if bias is None else y + widened(bias).broadcast_to(x.shape)).to(x.format)
    if len(context.node.outputs) == 1:
        return (y,)
    shape = (*x.shape[:axis], *[1] * (x.ndim - axis))
    statistics = (mean, deviation.constant(1) / deviation)
    return y, *(cast(context, value.reshape(*shape), to=stash_type) for value in statistics)


@operator("BatchNormalization")
def batch_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: Number = DEFAULT_EPS,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * scale + bias. Training mode is refused."""
    if training_mode or any(context.node.outputs[1:]):
        raise ValueError("training mode is not supported")
    image = x if x.ndim > 1 else x.reshape(x.size, 1)

    def spread(values: Tensor, name: str) -> Tensor:
        shaped = per_channel(values, image, name) if spatial else values
        return shaped.to(x.format)

    deviation = (spread(variance, "variance") + epsilon).apply("sqrt")
    y = (image - spread(mean, "mean")) / deviation * spread(scale, "scale") + spread(bias, "bias")
    return y.reshape(*x.shape)
