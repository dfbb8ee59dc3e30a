"""The built-in models. Their weights are seeded, so they need no download and never change."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from ..graph.ir import Model, Port
from ..storage import seeded
from .graph_builder import Builder
from .vit.builtin import built_in as built_in_vit


def _seeded(
    builder: Builder, name: str, shape: tuple[int, ...], shift: int, centre: int = 0
) -> str:
    """A weight drawn from centre ± 2**-shift."""
    return builder.weight(name, seeded.floats(0, name, shape, shift=shift, centre=centre))


def _layer(builder: Builder, name: str, shape: tuple[int, ...], damping: int = 0) -> list[str]:
    """A weight of about 1 / sqrt(terms), which keeps the output's scale, and a bias."""
    shift = prod(shape[1:]).bit_length() // 2 - 1 + damping
    return [
        _seeded(builder, f"{name}.weight", shape, shift),
        _seeded(builder, f"{name}.bias", shape[:1], 3),
    ]


def _conv(
    builder: Builder,
    name: str,
    x: str,
    shape: tuple[int, ...],
    damping: int = 0,
    **attributes: list[int],
) -> str:
    terms = _layer(builder, name, shape, damping)
    return builder.node("Conv", name, x, *terms, pads=[shape[2] // 2] * 4, **attributes)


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


def _iresnet(stages: dict[int, int], features: int, name: str) -> Model:
    """ArcFace's network. `stages` maps each stage's channels to its number of blocks."""
    builder = Builder()

    def batch_norm(label: str, x: str, *shape: int) -> str:
        scaled = builder.node(
            "Mul", f"{label}.scaled", x, _seeded(builder, f"{label}.scale", shape, 2, centre=1)
        )
        return builder.node("Add", label, scaled, _seeded(builder, f"{label}.offset", shape, 2))

    def prelu(label: str, x: str, channels: int) -> str:
        return builder.node(
            "PRelu", label, x, _seeded(builder, f"{label}.slope", (channels, 1, 1), 2)
        )

    width = next(iter(stages))
    x = prelu("stem.prelu", _conv(builder, "stem", "input", (width, 3, 3, 3)), width)
    for stage, (channels, blocks) in enumerate(stages.items(), 1):
        for block in range(blocks):
            label, strides = f"stage{stage}.{block}", [1, 1] if block else [2, 2]
            h = batch_norm(f"{label}.norm", x, width, 1, 1)
            h = _conv(builder, f"{label}.conv1", h, (channels, width, 3, 3))
            h = prelu(f"{label}.prelu", h, channels)
            h = _conv(builder, f"{label}.conv2", h, (channels, channels, 3, 3), 1, strides=strides)
            if not block:
                x = _conv(builder, f"{label}.shortcut", x, (channels, width, 1, 1), strides=strides)
            x, width = builder.node("Add", label, h, x), channels
    x = builder.node("Flatten", "flat", batch_norm("norm", x, width, 1, 1))
    terms = _layer(builder, "linear", (features, width * (112 >> len(stages)) ** 2))
    batch_norm("embedding", builder.node("Gemm", "linear", x, *terms, transB=1), features)
    f32 = np.dtype(np.float32)
    ports = Port("input", f32, ("N", 3, 112, 112)), Port("embedding", f32, ("N", features))
    return builder.model(ports[:1], ports[1:], opset=17, source=name)


BUILT_INS: dict[str, Callable[[str], Model]] = {
    "resblock": partial(_resblock, 64, 16),
    "resblock-128": partial(_resblock, 128, 128),
    "resblock-512": partial(_resblock, 512, 64),
    "vit-micro": built_in_vit,
    "vit-tiny": built_in_vit,
    "vit-h": built_in_vit,
    "iresnet50": partial(_iresnet, {64: 3, 128: 4, 256: 14, 512: 3}, 512),
    "iresnet-tiny": partial(_iresnet, {4: 1, 8: 1, 16: 2, 32: 1}, 16),
}
