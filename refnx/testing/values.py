"""The kinds of values on which kernels go wrong."""

from math import prod
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF

KINDS = (
    "normal", "integers", "positive", "large", "small", "offset", "wide", "zeros", "subnormal",
    "constant", "one-hot", "zero-weights", "masked",
)  # fmt: skip


class ValueSource:
    """Draws the operands of one example. A kind that means nothing for an operand gives normals."""

    def __init__(self, kind: str, seed: int, dtype: np.dtype[Any]) -> None:
        self.kind, self.dtype = kind, dtype
        self._rng = np.random.default_rng(seed)
        self._format = FORMAT_OF[dtype]
        self._hot_data = bool(self._rng.integers(2))

    def data(self, *shape: int) -> Array:
        """Activations. A row is everything after the first axis."""
        x, choose = self._common(shape), self._rng.choice
        if self.kind == "large":
            x *= choose([8, 40, 300] if self._format.bias < 100 else [8, 40, 300, 1e5])
        elif self.kind == "small":
            x *= choose([3e-2, 2e-3, 1e-4])
        elif self.kind == "offset":
            # Up to where the deviation is a few steps of the type.
            ratio = choose([1 / 2, 5 / 8, 3 / 4]) * self._format.precision
            x = (x * 2.0 ** -min(ratio, choose([10, 13, 17])) + choose([1, -1])) * choose([3, 1000])
        elif self.kind == "subnormal":
            x *= 2.0 ** (1 - self._format.bias - self._rng.integers(0, 8, shape))
        elif self.kind == "one-hot" and self._hot_data:
            x = self._one_hot(shape)
        return self._typed(x)

    def weight(self, *shape: int) -> Array:
        """One filter for each index of the first axis."""
        if self.kind == "zero-weights":
            return self._typed(np.zeros(shape))
        hot = self.kind == "one-hot" and not self._hot_data
        return self._typed(self._one_hot(shape) if hot else self._common(shape))

    def scale(self, *shape: int) -> Array:
        return self._typed(self._common(shape))

    def bias(self, *shape: int) -> Array:
        """Zero where it would hide what the kind is about."""
        hidden = self.kind in ("one-hot", "zero-weights", "subnormal")
        return self._typed(np.zeros(shape) if hidden else self._common(shape))

    def mask(self, *shape: int) -> Array:
        """0 and -inf, to add to scores. Every row keeps at least one element."""
        kept = self._rng.random(shape) < self._rng.choice([0.1, 0.5, 0.9])
        kept |= self._one_hot((prod(shape[:-1]), shape[-1])).reshape(shape) > 0
        return self._typed(np.where(kept, 0, -np.inf))

    def _common(self, shape: tuple[int, ...]) -> Array:
        rng = self._rng
        x = np.asarray(rng.standard_normal(shape))
        match self.kind:
            case "integers":
                return np.asarray(np.rint(x * 1.5))
            case "positive":
                return np.asarray(np.abs(x))
            case "wide":
                reach = min(self._format.bias + 1, 128) // 4
                return np.asarray(x * 2.0 ** rng.uniform(-reach, reach, shape))
            case "zeros":
                return np.asarray(x * (rng.random(shape) < rng.choice([0.0, 0.1, 0.5])))
            case "constant":
                return np.full(shape, rng.standard_normal())
        return x

    def _one_hot(self, shape: tuple[int, ...]) -> Array:
        rows = np.zeros((prod(shape[:1]), prod(shape[1:])))
        if rows.size:
            rows[np.arange(len(rows)), self._rng.integers(rows.shape[1], size=len(rows))] = 1
        return rows.reshape(shape)

    def _typed(self, x: Array) -> Array:
        with np.errstate(under="ignore"):
            return np.asarray(x).astype(self.dtype)
