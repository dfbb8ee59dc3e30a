"""Bounds of an attention that rounds its scores to a narrow type before the softmax."""

from typing import Any

import numpy as np

from softfloat.formats import F32
from softfloat.protocol import Tensor

from ...execution.executor import Step
from ...operators.traits import Trait
from ..kernel_model import KernelModel
from .bounded import Bounded, finite_size
from .engine import BoundsEngine


def is_attention(step: Step) -> bool:
    return Trait.PRODUCT | Trait.SCALES in step.traits and Trait.RECURRENT not in step.traits


class RoundedScoresEngine(BoundsEngine):
    """Carried through the softmax's steps, a score's error would count three times: in its weight,
    in the maximum and in the sum. In truth what all scores share cancels. With weights p, values v
    and result y, errors d in the scores move y by sum(p (e^d - 1) (v - y)) / sum(p e^d). So this
    sets the scores' errors aside at the softmax, and adds that much to the second product.
    """

    def __init__(self, model: KernelModel, *, rescaled: bool) -> None:
        super().__init__(model, rescaled=rescaled)
        self._active = False
        # The scores from their maximum on, and whether their errors are set aside yet.
        self._scores: Bounded | None = None
        self._set_aside = False

    def begin(self, step: Step) -> None:
        # A node that also shows its scores or weights must keep their errors.
        self._active = is_attention(step) and not any(step.node.outputs[3:])
        self._scores, self._set_aside = None, False

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        if self._active and name == "max":
            # Once more, for the addition of a mask.
            self._scores, self._set_aside = self._rounded(Bounded.of(rows[0].data), 1), False
            rows = (self._exact(rows[0]),)
        return super().reduce(name, *rows)

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        if self._scores and not self._set_aside and name == "sub":
            operands, self._set_aside = (self._exact(operands[0]), operands[1]), True
        return super().apply(name, *operands)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        result = super().matmul(a, b, bias, depth_axes)
        if not self._active:
            return result
        y, (left, right) = Bounded.of(result.data), (x.data["value"] for x in (a, b))
        if self._scores:
            y, self._scores = _with_score_errors(y, left, right, self._scores), None
        else:
            y = self._scaled_and_rounded(y, finite_size(left), finite_size(right))
        return self.tensor(y, result.format)

    def _scaled_and_rounded(self, product: Bounded, q: Any, k: Any) -> Bounded:
        """The product is rounded, and so is its scaling, which may go to q and k beforehand."""
        precision = self.precision(self.model.scores)
        underflow = precision.floor * (q.sum(-1, keepdims=True) + k.sum(-2, keepdims=True))
        # The scale is 1 / sqrt(head size) or so, which makes the scaled factors that much smaller.
        underflow = (underflow + precision.floor) * np.sqrt(q.shape[-1])
        product = product._replace(
            worst=product.worst + 2 * precision.unit * (q @ k),
            noise=np.hypot(product.noise, precision.unit * np.sqrt(q**2 @ k**2 * 2 / 3)),
        )
        return self._rounded(product.plus(underflow), 2)

    def _rounded(self, x: Bounded, times: int) -> Bounded:
        precision = self.precision(self.model.scores)
        size = finite_size(x.value) + x.likely
        error = np.where(size > precision.largest, np.inf, precision.unit * size)
        return x._replace(
            worst=x.worst + times * error, noise=np.hypot(x.noise, error * np.sqrt(times / 3))
        )

    def _exact(self, x: Tensor) -> Tensor:
        return self.tensor(Bounded(x.data["value"]), F32)


def _with_score_errors(y: Bounded, p: Any, v: Any, scores: Bounded) -> Bounded:
    live = scores.value > -np.inf
    worst, likely, bias, noise = (
        np.where(live, field, 0)
        for field in (scores.worst, scores.likely, scores.bias, scores.noise)
    )
    # About the mean of the values, so that the squares below do not cancel.
    centre = np.where(np.isfinite(v), v, 0).mean(-2, keepdims=True)
    v, mean = np.where(np.isfinite(v), v - centre, 0), np.nan_to_num(y.value - centre)

    def squares(weights: Any) -> Any:
        """The sum over keys of weights * (v - y) ** 2."""
        total = weights.sum(-1, keepdims=True)
        size = weights @ v**2 + mean**2 * total
        return np.maximum(size - 2 * mean * (weights @ v), 0) + size * 2.0**-40

    # The logarithms keep a key whose weight underflows, but whose error could make it the largest.
    top = scores.value.max(-1, keepdims=True, initial=-np.inf)
    logs = np.where(live, scores.value - top, -np.inf) + np.log(p.max(-1, keepdims=True, initial=0))

    def moved(errors: Any, share: Any) -> Any:
        """By Cauchy and Schwarz, from the largest change of each weight."""
        least = np.exp(logs - errors).sum(-1, keepdims=True)
        change = np.nan_to_num(np.exp(logs + errors) * share / least, posinf=np.inf)
        return change, np.sqrt(change.sum(-1, keepdims=True) * squares(change))

    # Whatever the weights, the result lies among the values.
    widest = np.abs(v).max(-2, keepdims=True, initial=0) + np.abs(mean)
    at_worst = np.fmin(moved(worst, -np.expm1(-worst))[1], widest)
    # e^d - 1 is d, which is noise, and a rest that is always positive.
    rest = np.fmin(bias + likely * noise / 2, -np.expm1(-likely))
    steady = np.fmin(moved(likely, rest)[1], widest)
    # Equal scores round alike, so a group of n such keys has n times the variance.
    slope = moved(likely, np.fmin(noise, 1))[0]
    scatter = np.fmin(np.sqrt(squares(slope**2 * _repeats(scores.value))), widest)
    unknown = np.where(np.isinf(worst).any(-1, keepdims=True), np.inf, 0)
    return y._replace(
        worst=y.worst + at_worst + unknown,
        bias=y.bias + steady + unknown,
        noise=np.hypot(y.noise, scatter),
    )


def _repeats(rows: Any) -> Any:
    """For each row, how many keys have a score at most, roughly: its length over the distinct."""
    distinct = (np.diff(np.sort(rows), axis=-1) > 0).sum(-1, keepdims=True) + 1
    return np.maximum((rows > -np.inf).sum(-1, keepdims=True) / distinct, 1)
