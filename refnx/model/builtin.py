"""The built-in models. Their weights are seeded, so they need no download and never change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import seeded
from .builder import Builder
from .graph import Model, Port


def _seeded(
    builder: Builder, name: str, shape: tuple[int, ...], shift: int, centre: int = 0
) -> str:
    """A weight drawn from centre ± 2**-shift."""
    return builder.weight(name, seeded.floats(0, name, shape, shift=shift, centre=centre))


def _conv(builder: Builder, name: str, x: str, shape: tuple[int, int, int, int]) -> str:
    # About 1 / sqrt(terms), which keeps the output's scale near the input's.
    shift = (shape[1] * shape[2] * shape[3]).bit_length() // 2 - 1
    weight = _seeded(builder, f"{name}.weight", shape, shift)
    bias = _seeded(builder, f"{name}.bias", shape[:1], 3)
    return builder.node("Conv", name, x, weight, bias, pads=[shape[2] // 2] * 4)


def _resblock(channels: int, size: int, name: str) -> Model:
    builder, h = Builder(), "x"
    for half in (1, 2):
        gamma = _seeded(builder, f"norm{half}.gamma", (channels,), 2, centre=1)
        beta = _seeded(builder, f"norm{half}.beta", (channels,), 2)
        h = builder.node("GroupNormalization", f"norm{half}", h, gamma, beta, num_groups=32)
        h = builder.node("Swish", f"silu{half}", h)
        h = _conv(builder, f"conv{half}", h, (channels, channels, 3, 3))
    builder.node("Add", "y", "x", h)
    x, y = (Port(port, np.dtype(np.float32), ("N", channels, "H", "W")) for port in "xy")
    return builder.model([x], [y], opset=24, source=name, default_dims={"H": size, "W": size})


BUILT_INS: dict[str, Callable[[str], Model]] = {
    "resblock": partial(_resblock, 64, 16),
    "resblock-128": partial(_resblock, 128, 128),
    "resblock-512": partial(_resblock, 512, 64),
}
