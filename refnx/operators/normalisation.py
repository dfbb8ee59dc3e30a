"""Normalisations. Statistics are computed in f32, whatever `stash_type` says."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from softfloat import recipes
from softfloat.protocol import Number, Tensor
from softfloat.recipes import per_channel, widened

from ..errors import RefnxError, one_of
from ..graph.limits import require_size
from .casts import cast
from .checks import checked_axes, checked_axis, reshaped
from .elements import as_rows, choose, flattened, moved_axis
from .indexing import padded
from .registry import Context, operator
from .traits import Trait

# 1e-5 as an f32 attribute holds it, which matters for binary64 tensors.
DEFAULT_EPS = 9.999999747378752e-06


@operator("GroupNormalization", Trait.NORMALISATION, since=21)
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


@operator("GroupNormalization", Trait.NORMALISATION, since=18)
def group_normalization_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: Number = DEFAULT_EPS
) -> Tensor:
    """The same, with scale and bias per group."""
    if x.ndim < 2 or num_groups < 1 or not scale.shape == bias.shape == (num_groups,):
        raise RefnxError(f"before opset 21, scale and bias must have shape [{num_groups}]")
    scale, bias = (v.move(lambda d: d.repeat(x.shape[1] // num_groups)) for v in (scale, bias))
    return recipes.group_norm(x, num_groups, scale, bias, epsilon)


@operator("InstanceNormalization", Trait.NORMALISATION)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: Number = DEFAULT_EPS
) -> Tensor:
    """The normalisation recipe over each channel."""
    return recipes.group_norm(x, scale.size, scale, bias, epsilon)


# ONNX has it from opset 17, but ONNX Runtime's optimisers write it into older models too.
@operator("LayerNormalization", Trait.NORMALISATION | Trait.PROPAGATES_NAN, widen=False)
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
    mean, centred, deviation = recipes.moments(flattened(widened(x), axis), epsilon)
    y = (centred / deviation).reshape(*x.shape) * widened(scale).broadcast_to(x.shape)
    y = (y if bias is None else y + widened(bias).broadcast_to(x.shape)).to(x.format)
    if len(context.node.outputs) == 1:
        return (y,)
    shape = (*x.shape[:axis], *[1] * (x.ndim - axis))
    statistics = (mean, deviation.constant(1) / deviation)
    return y, *(cast(context, value.reshape(*shape), to=stash_type) for value in statistics)


@operator("RMSNormalization", Trait.NORMALISATION, since=23, widen=False)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: Number = DEFAULT_EPS, stash_type: int = 1
) -> Tensor:
    """x / sqrt(dot(x, x) / n + eps) * scale, over the axes from `axis` on."""
    y = (wide := widened(x)) / trailing_rms(wide, axis, epsilon)
    gain = widened(scale)
    return (y.to(gain.format) * gain.broadcast_to(x.shape)).to(scale.format)


def trailing_rms(x: Tensor, axis: int, epsilon: Number) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    root = recipes.root_mean_square(flattened(x, axis), epsilon)
    return root.reshape(*x.shape[:axis], *[1] * (x.ndim - axis))


def _mean_and_variance(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(the first mean, the centred rows, the variance), as in the normalisation recipe."""
    mean, centred, _ = recipes.moments(rows, 0)
    return mean, centred, centred.dot(centred) / rows.shape[-1]


@operator("BatchNormalization", Trait.NORMALISATION, since=7, widen=False)
def batch_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: Number = DEFAULT_EPS,
    momentum: float = 0.8999999761581421,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    """(x - mean) / sqrt(variance + eps) * scale + bias. With `training_mode` it is the
    normalisation recipe over each channel of the batch, and a running statistic becomes
    old * momentum + new * (1 - momentum)."""
    if not training_mode and any(context.node.outputs[1:]):
        raise RefnxError("its other outputs need training_mode, which opset 14 added")
    image = widened(x if x.ndim > 1 else x.reshape(x.size, 1))

    def shaped(values: Tensor, name: str) -> Tensor:
        if spatial:
            return per_channel(values, image, name).to(image.format)
        return values.to(image.format).broadcast_to(image.shape)

    running, var = [], shaped(variance, "variance")
    if training_mode:
        first, rows, second = _mean_and_variance(as_rows(image, [0, *range(2, image.ndim)]))
        centred = moved_axis(rows.reshape(*moved_axis(image, 1, 0).shape), 0, 1)
        var, rest = shaped(second[:, 0], "variance"), image.constant(1) - momentum
        for old, new in ((mean, first), (variance, second)):
            kept = reshaped("a statistic", old, *new.shape).to(image.format) * momentum
            running.append((kept + new * rest)[:, 0].to(old.format))
    else:
        centred = image - shaped(mean, "mean")
    y = centred / (var + epsilon).apply("sqrt") * shaped(scale, "scale") + shaped(bias, "bias")
    return y.reshape(*x.shape).to(x.format), *running


@operator("MeanVarianceNormalization", Trait.NORMALISATION, since=9)
def mean_variance_normalization(
    x: Tensor, *, axes: list[int] | None = None, epsilon: float = 9.999999717180685e-10
) -> Tensor:
    """d / (sqrt(v) + eps), with d and v from the normalisation recipe."""
    chosen = sorted(checked_axes([0, 2, 3] if axes is None else axes or range(x.ndim), x.ndim))
    order = [*(axis for axis in range(x.ndim) if axis not in chosen), *chosen]
    _, centred, variance = _mean_and_variance(as_rows(x, chosen))
    y = (centred / (variance.apply("sqrt") + epsilon)).reshape(*(x.shape[axis] for axis in order))
    return y.transpose(*np.argsort(order))


@operator("LpNormalization", Trait.NORMALISATION)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """x / sum(abs(x)), or x / sqrt(dot(x, x)). A norm of zero gives +0."""
    one_of("p", p, 1, 2)
    rows = moved_axis(x, checked_axis(axis, x.ndim), -1)
    norm = abs(rows).sum() if p == 1 else rows.dot(rows).apply("sqrt")
    return moved_axis(choose(norm.compare("equal", 0), 0, rows / norm), -1, axis)


@operator("LRN", Trait.REDUCTION)
def lrn(
    x: Tensor,
    *,
    size: int,
    alpha: float = 9.999999747378752e-05,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    """x / pow(dot(w, w) * (alpha / size) + bias, beta), for the window w of channels."""
    if x.ndim < 2 or size < 1:
        raise RefnxError(f"cannot take windows of {size} channels from {list(x.shape)}")
    before, after = (min(reach, x.shape[1]) for reach in ((size - 1) // 2, size // 2))
    if not x.size:
        return x
    require_size((x.size, before + after + 1))
    wide = padded(x, [(before, after) if axis == 1 else (0, 0) for axis in range(x.ndim)])
    windows = wide.move(lambda data: sliding_window_view(data, before + after + 1, 1))
    energy = windows.dot(windows)[..., 0] * (x.constant(alpha) / size) + bias
    return x / energy.apply("pow", beta)
