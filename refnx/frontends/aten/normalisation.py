"""Softmax and the normalisations, each as one node. PyTorch decomposes their backward passes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...storage.onnx_tensors import code_of_dtype
from .lowerings import Call, lowers
from .tensors import numpy_type, working_type
from .writer import Ref


def _softmax(op: str, call: Call, x: Tensor, dim: int, *_: Any) -> Ref:
    y = call(torch.atleast_1d(x)).to(call.result.dtype).op(op, axis=dim)
    return y if x.ndim else y.reshape([])


lowers("_softmax")(partial(_softmax, "Softmax"))
lowers("_log_softmax")(partial(_softmax, "LogSoftmax"))


def _or_filled(call: Call, x: Tensor | None, number: int, like: Tensor, *shape: int) -> Ref:
    return call(like.new_full(shape, number) if x is None else x)


def _normalised(
    call: Call, x: Tensor, axes: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Ref]:
    """Over so many last axes: the result, the mean and the reciprocal of the deviation."""
    wide, scale = working_type(x.dtype), _or_filled(call, weight, 1, x, *x.shape[-axes:])
    y, *statistics = call.writer.node(
        "LayerNormalization",
        [call(x), scale, call.optional(bias)],
        [x.dtype, wide, wide],
        axis=-axes,
        epsilon=float(eps),
        stash_type=code_of_dtype(numpy_type(wide)),
    )
    # GPUs keep these in f32 for the backward pass, and PyTorch's CPU kernels in the input's type.
    return [y, *(each if call.tensors.live else each.may_round(x.dtype) for each in statistics)]


@lowers("native_layer_norm")
def layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Ref]:
    return _normalised(call, x, len(shape), weight, bias, eps)


@lowers("native_group_norm")
def group_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> list[Ref]:
    scale, offset = (_or_filled(call, v, n, x, channels) for v, n in ((weight, 1), (bias, 0)))
    y = call(x).op("GroupNormalization", scale, offset, num_groups=groups, epsilon=float(eps))
    rows = x.reshape(batch, groups, channels // groups * pixels)
    statistics = _normalised(call, rows, 1, None, None, eps)[1:]
    return [y, *(each.reshape([batch, groups]) for each in statistics)]


@lowers("native_batch_norm _native_batch_norm_legit.default cudnn_batch_norm miopen_batch_norm")
def batch_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Ref]:
    given = zip((weight, bias, running_mean, running_variance), (1, 0, 0, 1), strict=True)
    inputs = (_or_filled(call, each, number, x, x.shape[1]) for each, number in given)
    y = call(x).op("BatchNormalization", *inputs, epsilon=float(eps), training_mode=int(training))
    if not training:
        # Nothing reads its statistics, which are empty on some devices.
        return [y]
    rows = x.transpose(0, 1).reshape(x.shape[1], -1)
    if running_mean is not None and running_variance is not None:
        wide = rows.to(working_type(x.dtype))
        for old, new in ((running_mean, wide.mean(1)), (running_variance, wide.var(1))):
            old.copy_(old * (1 - momentum) + new * momentum)
    statistics = _normalised(call, rows, 1, None, None, eps)[1:]
    return [y, *(each.reshape([x.shape[1]]) for each in statistics)]


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    call: Call, x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any
) -> list[Ref]:
    return batch_norm(call, x, weight, bias, None, None, *settings)


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_in_evaluation(call: Call, *args: Any) -> list[Ref]:
    *tensors, momentum, eps = args
    return batch_norm(call, *tensors, False, momentum, eps)  # type: ignore[call-arg]
