"""The narrow types that a model may be converted to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softfloat.formats import BF16, F16, F32, Format
from softfloat.protocol import Array, Engine

from ..graph.values import DTYPE_OF, to_array
from ..judging.kernel_model import Assumptions

WIDE = DTYPE_OF[F32]


@dataclass(frozen=True)
class Target:
    name: str
    format: Format

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPE_OF[self.format]

    @cached_property
    def largest(self) -> float:
        return Assumptions().precision(self.format).largest

    @cached_property
    def smallest_normal(self) -> float:
        return Assumptions().precision(self.format).smallest_normal

    def saturated(self, x: Array) -> Array:
        """Still in f32, with finite values brought into range, as converters do to constants."""
        return np.where(np.isinf(x), x, np.clip(x, -self.largest, self.largest))

    def rounded(self, engine: Engine, x: Array) -> Array:
        return to_array(engine.from_bits(x.view(F32.storage), F32).to(self.format))


TARGETS = {target.name: target for target in (Target("fp16", F16), Target("bf16", BF16))}
