"""How far a run's outputs are from the reference's, end to end."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.ir import Metric, OutputMetric
from ..graph.values import FORMAT_OF
from ..judging.metrics import compare_arrays, cosine


@dataclass(frozen=True)
class OutputSummary:
    """Errors cover the elements that are finite on both sides. Rows lie along the last axis."""

    name: str
    # Its number, where there are several.
    sample: int | None = None
    max_error: float | None = None
    max_ulps: int | None = None
    relative_l2: float | None = None
    non_finite: int | None = None
    # The elements that are NaN on both sides, or the same infinity.
    both_non_finite: int | None = None
    cosine: float | None = None
    argmax_changed: int | None = None
    rows: int | None = None
    # A difference of shape or type, which leaves nothing to compare.
    note: str = ""
    metrics: list[Metric] = field(default_factory=list)

    @property
    def loss(self) -> float:
        """The relative L2 error, or infinity if a shape differs or a NaN has come or gone."""
        return math.inf if self.non_finite or self.note else self.relative_l2 or 0.0

    def lines(self) -> list[str]:
        label = self.name if self.sample is None else f"{self.sample}: {self.name}"
        texts = [self.note or self._errors(), *(metric.text for metric in self.metrics)]
        return [f"{label}: {text}" for text in texts]

    def effect(self, against: str) -> str:
        """A sentence for the top of a report."""
        name = repr(self.name) if self.sample is None else f"{self.name!r} of sample {self.sample}"
        if self.note:
            return f"{name} cannot be compared with {against}: {self.note}."
        if self.non_finite or self.both_non_finite:
            return f"{name} has {self._lost(against)}."
        if not self.loss:
            return f"{name} equals {against}."
        if self.loss == math.inf:
            return f"{name} differs from {against}, which is all zeros."
        if (self.relative_l2, self.cosine) == (1, 0):
            return f"{name} is all zeros, unlike {against}."
        cosine = "" if self.cosine is None else f" (cosine {_cosine_text(self.cosine)})"
        return f"{name} differs from {against} by {self.loss:.2g} in relative L2{cosine}."

    def _lost(self, against: str) -> str:
        count = self.non_finite or self.both_non_finite
        amount = "only" if self.relative_l2 is None else count
        where = f"unlike {against}" if self.non_finite else f"like {against}"
        return f"{amount} NaN or infinite value{'s' * (amount != 1)}, {where}"

    def _errors(self) -> str:
        lost = (self.non_finite or 0) + (self.both_non_finite or 0)
        if self.relative_l2 is None:
            return f"all {lost} values are NaN or infinite"
        if not self.max_error:
            return f"{lost} not finite; the rest are equal" if lost else "equal"
        parts = [f"relative L2 {self.relative_l2:.2g}", f"max error {self.max_error:.3g}"]
        if self.cosine is not None:
            parts.append(f"cosine {_cosine_text(self.cosine)}")
        if self.rows:
            parts.append(f"argmax changed in {self.argmax_changed} of {self.rows}")
        # First, since the other figures leave these elements out.
        return f"{lost} not finite; of the rest, " * bool(lost) + ", ".join(parts)

    def data(self) -> dict[str, Any]:
        own = {key: value for key, value in asdict(self).items() if key != "metrics"}
        return own | {key: x for metric in self.metrics for key, x in metric.figures.items()}


def summarise(
    name: str, expected: Array, actual: Array, special: Mapping[str, OutputMetric] = {}
) -> OutputSummary:
    found = compare_arrays(name, expected, actual)
    if found.note and not found.size:
        return OutputSummary(name, note=found.note)
    summary = OutputSummary(
        name,
        max_error=found.max_absolute,
        max_ulps=found.max_ulps,
        relative_l2=found.relative_l2,
        non_finite=found.non_finite,
    )
    if expected.dtype not in FORMAT_OF or not expected.size:
        return summary
    with np.errstate(all="ignore"):
        a, b = expected.astype(np.float64), actual.astype(np.float64)
        lost = ~np.isfinite(a) | ~np.isfinite(b)
        both = int(np.count_nonzero(lost & ((a == b) | np.isnan(a) & np.isnan(b))))
        summary = OutputSummary(name) if lost.all() else summary
        summary = replace(summary, non_finite=int(lost.sum()) - both, both_non_finite=both)
        if lost.all():
            return summary
        if a.ndim and a.shape[-1] > 1:
            changed = a.argmax(-1) != b.argmax(-1)
            summary = replace(summary, argmax_changed=int(changed.sum()), rows=changed.size)
        metric = special[name](a, b) if name in special else None
        return replace(summary, cosine=cosine(a, b), metrics=[metric] if metric else [])


def loss_of(expected: Array, actual: Array) -> float:
    return summarise("", expected, actual).loss


def error_text(error: float) -> str:
    return "not finite" if error == math.inf else f"{error:.2g}"


def _cosine_text(value: float) -> str:
    """With two digits past its leading nines."""
    nines = -math.floor(math.log10(max(1 - value, 1e-6))) - 1
    return f"{value:.{max(nines, 0) + 2}g}"
