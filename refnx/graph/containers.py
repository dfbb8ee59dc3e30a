"""The values that are not tensors. An optional that holds something is that thing itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from softfloat.protocol import Tensor

from .values import Value

# For isinstance: a Value.
TENSORS = (Tensor, np.ndarray)


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence. `size` counts the elements of all its tensors."""

    items: tuple[Value, ...]
    size: int

    @staticmethod
    def of(*items: Value) -> TensorList:
        return TensorList(items, sum(item.size for item in items))


class Absent:
    """An optional that holds nothing."""


Anything: TypeAlias = Value | TensorList | Absent
