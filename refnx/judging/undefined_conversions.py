"""Conversions to integers for which ONNX defines no result, so that a kernel may give any."""

from typing import Any

import numpy as np

from softfloat.protocol import Array, Engine, Tensor

from ..execution.executor import Inputs, Step, Values
from ..graph.values import to_array
from ..operators.registry import Scope
from ..operators.traits import Trait
from .kernel_model import KernelModel
from .region import Region
from .replay import ReplayEngine


class _OtherChoiceEngine(ReplayEngine):
    """In the region's last step, it gives another integer than the reference wherever it may."""

    def __init__(self, region: Region) -> None:
        super().__init__(KernelModel(), region.threads)
        self._last, self._active = region.steps[-1], False

    def compute(self, step: Step, engine: Engine, inputs: Inputs, scope: Scope) -> Values:
        self._active = step.node is self._last.node
        return super().compute(step, engine, inputs, scope)

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        result, whole = super().to_integer(x, dtype), np.trunc(to_array(x).astype(np.float64))
        undefined = np.isnan(whole)
        # Quantisation is defined to saturate, and a Cast is not.
        if Trait.CAST in self._last.traits:
            undefined |= (whole < np.iinfo(dtype).min) | (whole >= np.iinfo(dtype).max + 1.0)
        return np.asarray(result ^ (undefined & self._active), dtype)


def undefined_elements(region: Region) -> Array:
    """Those that come from a NaN, or from the Cast of a float beyond the integer type."""
    return np.asarray(_OtherChoiceEngine(region).run(region) != region.expected)
