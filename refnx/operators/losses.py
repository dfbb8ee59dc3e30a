"""Classification losses."""

from __future__ import annotations

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import RefnxError
from .activations import log_softmax
from .axes import one_of
from .elements import choose
from .indexing import element_index
from .registry import operator
from .traits import Trait


@operator("NegativeLogLikelihoodLoss", Trait.REDUCTION, since=12)
def negative_log_likelihood(
    x: Tensor,
    labels: Array,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    """loss = -x[label] * weight[label], and both loss and weight are +0 for an ignored label.
    The mean is sum(loss) / sum(weight)."""
    one_of("reduction", reduction, "none", "sum", "mean")
    if x.ndim < 2 or labels.shape != (x.shape[0], *x.shape[2:]):
        raise RefnxError(f"labels {list(labels.shape)} do not fit {list(x.shape)}")
    counted = labels != ignore_index
    classes = np.where(counted, labels, 0)
    if (classes < 0).any():
        raise RefnxError(f"label {classes.min()} is negative")
    picked = x[element_index(x.shape, classes[:, None], 1)][:, 0]
    weight = x.constant(1) if weights is None else weights.reshape(x.shape[1])[classes]
    loss = choose(counted, -picked * weight, 0)
    if reduction == "none":
        return loss
    total, share = (v.reshape(v.size).sum()[0] for v in (loss, choose(counted, weight, 0)))
    return total if reduction == "sum" else total / share


@operator("SoftmaxCrossEntropyLoss", Trait.REDUCTION, since=12)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Array,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    """NegativeLogLikelihoodLoss of the LogSoftmax."""
    logs = log_softmax(scores, axis=1)
    loss = negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
