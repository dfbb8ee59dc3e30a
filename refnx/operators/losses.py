"""Classification losses."""

from typing import Any

import numpy as np

from softfloat.protocol import Array, Tensor

from ..errors import one_of
from .activations import log_softmax
from .checks import checked_indices, require_shape, reshaped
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
    require_shape("the input", x, "batch", "classes", ...)
    require_shape("labels", labels, x.shape[0], *x.shape[2:])
    counted = labels != ignore_index
    classes = checked_indices(np.where(counted, labels, 0), x.shape[1], negative=False)
    picked = x[element_index(x.shape, classes[:, None], 1)][:, 0]
    weight = x.constant(1) if weights is None else reshaped("weights", weights, x.shape[1])[classes]
    loss = choose(counted, -picked * weight, 0)
    if reduction == "none":
        return loss
    total, total_weight = (v.reshape(v.size).sum()[0] for v in (loss, choose(counted, weight, 0)))
    return total if reduction == "sum" else total / total_weight


@operator(
    "SoftmaxCrossEntropyLoss", Trait.REDUCTION, since=12, attributes_of=negative_log_likelihood
)
def softmax_cross_entropy(
    scores: Tensor, labels: Array, weights: Tensor | None = None, **shared: Any
) -> tuple[Tensor, Tensor]:
    """NegativeLogLikelihoodLoss of the LogSoftmax."""
    logs = log_softmax(scores, axis=1)
    return negative_log_likelihood(logs, labels, weights, **shared), logs
