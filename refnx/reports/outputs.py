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
    cosine: float | None = None
    argmax_changed: int | None = None
    rows: int | None = None
    # A difference of shape or type, which leaves nothing to compare.
    note: str = ""
    metrics: list[Metric] = field(default_factory=list)

    @property
    def loss(self) -> float:
        """The relative L2 error, or infinity if a shape differs or an element is not finite."""
        return math.inf if self.non_finite or self.relative_l2 is None else self.relative_l2

    def lines(self) -> list[str]:
        label = self.name if self.sample is None else f"{self.sample}: {self.name}"
        texts = [self.note or self._errors(), *(metric.text for metric in self.metrics)]
        return [f"{label}: {text}" for text in texts]

    def _errors(self) -> str:
        parts = [f"max error {self.max_error:.3g}", f"{self.max_ulps} ULP"]
        if self.cosine is not None:
            parts.append(f"cosine {self.cosine:.7g}")
        if self.rows:
            parts.append(f"argmax changed in {self.argmax_changed} of {self.rows}")
        # First, since the other figures leave these elements out.
        lost = f"{self.non_finite} not finite; of the rest, " if self.non_finite else ""
        return lost + ", ".join(parts)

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
        if a.ndim and a.shape[-1] > 1:
            changed = a.argmax(-1) != b.argmax(-1)
            summary = replace(summary, argmax_changed=int(changed.sum()), rows=changed.size)
        metric = special[name](a, b) if name in special else None
        return replace(summary, cosine=cosine(a, b), metrics=[metric] if metric else [])
