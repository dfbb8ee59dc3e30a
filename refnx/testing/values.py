"""The kinds of values on which kernels go wrong."""

from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF

KINDS = (
    "normal", "integers", "positive", "large", "small", "offset", "wide", "zeros", "subnormal",
    "constant", "one-hot", "zero-weights", "masked", "flat", "causal", "windowed", "left-padded",
)  # fmt: skip
# The operator defines its result on these, but a kernel may fairly leave it undefined.
EDGE_KINDS = ("nan", "infinite", "empty-rows", "wrapping")
# The kinds that say which scores are masked. With any other, a mask has any of the first four.
MASKS = ("masked", "causal", "windowed", "left-padded", "empty-rows")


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
        elif self.kind == "flat":
            # Whole rows, or the channels of an image, each at a level of its own.
            axes = self._rng.integers(1, 3) if len(shape) > 2 else len(shape) - 1
            levels = (*shape[:axes], *[1] * (len(shape) - axes))
            level = choose([-3, 300, 12345]) * self._rng.uniform(0.5, 1, levels)
            x = np.where(self._rng.random(levels) < 0.8, level, x)
        elif self.kind in ("nan", "infinite") and x.size:
            # Few, so that most results stay finite, and a kernel that spreads them shows.
            places = self._rng.integers(x.size, size=self._rng.integers(1, 4))
            x.flat[places] = choose([np.nan] if self.kind == "nan" else [np.inf, -np.inf], 3)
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

    def rotations(self, *shape: int) -> tuple[Array, Array]:
        """Cosines and sines. Each has an angle of its own, so that a wrong index shows."""
        if self.kind == "integers":
            return self.scale(*shape), self.scale(*shape)
        angles = self._rng.uniform(-np.pi, np.pi, shape)
        return self._typed(np.cos(angles)), self._typed(np.sin(angles))

    def labels(self, logits: Array, ignored: int | None, *, some_count: bool) -> Array:
        """For each row a class that is not masked, or `ignored`. With `some_count`, not for all."""
        rng, (rows, classes), wide = self._rng, logits.shape, logits.astype(np.float64)
        allowed = (wide != -np.inf) & (np.arange(classes) != ignored)
        # The likeliest class has a loss that cancels, and the ends are where an index goes wrong.
        preferences = [rng.random((rows, classes)), wide, np.arange(classes), -np.arange(classes)]
        candidates = [np.where(allowed, each, -np.inf).argmax(-1) for each in preferences]
        labels = np.choose(rng.choice(4, rows, p=[0.5, 0.2, 0.2, 0.1]), candidates)
        if ignored is not None:
            dropped = rng.random(rows) < rng.choice([0, 0.3, 0.3, 0.8])
            dropped[rng.integers(rows)] &= not some_count
            labels = np.where(dropped | ~allowed.any(-1), ignored, labels)
        return np.asarray(labels, np.int64)

    def mask(self, rows: int, length: int) -> Array:
        """0 and -inf, to add to scores."""
        return self._typed(np.where(self.kept(rows, length), 0, -np.inf))

    def kept(self, rows: int, length: int) -> Array:
        """What a mask leaves. Only `empty-rows` has rows with nothing."""
        rng, places = self._rng, np.arange(length)
        kind = self.kind if self.kind in MASKS else rng.choice(MASKS[:4])
        # As with a cache of keys, the last query sees them all.
        last = np.minimum(np.arange(rows) + max(length - rows, 0), length - 1)[:, None]
        if kind == "causal":
            return np.asarray(places <= last)
        if kind == "windowed":
            return np.asarray((places <= last) & (places >= last - rng.integers(length // 8 + 1)))
        if kind == "left-padded":
            return np.tile(places >= rng.integers(length // 2, length), (rows, 1))
        kept = rng.random((rows, length)) < rng.choice([0.1, 0.5, 0.9])
        kept |= self._one_hot((rows, length)) > 0
        if kind == "empty-rows":
            kept[: rng.integers(rows // 2 + 1) + 1] = False
        return np.asarray(kept)

    def integers(self, dtype: np.dtype[Any], *shape: int, small: bool) -> Array:
        """From the whole range of the type, or from its ends alone, or near zero."""
        rng = self._rng
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
        wide = np.int64 if low else np.uint64
        way = "small" if small else rng.choice(["whole", "whole", "ends", "small"])
        if way == "ends":
            ends = np.array([low, low, high, high, low + 1, high // 2 + 1, 0], wide)
            return np.asarray(rng.choice(ends, shape)).astype(dtype)
        if way == "small":
            low, high = max(low, -3), min(high, 3)
        return np.asarray(rng.integers(low, high, shape, wide, endpoint=True)).astype(dtype)

    def seed(self) -> int:
        return int(self._rng.integers(1 << 16))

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
