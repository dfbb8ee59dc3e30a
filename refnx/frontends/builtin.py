"""The built-in models. Their weights are seeded, so they need no download and never change."""

from collections.abc import Callable
from functools import partial
from math import prod

from ..graph.ir import Model
from ..storage import seeded
from .graph_builder import Builder, f32_port
from .vit.builtin import built_in as built_in_vit


class _SeededBuilder(Builder):
    def seeded(self, name: str, shape: tuple[int, ...], shift: int = 2, centre: int = 0) -> str:
        """A weight drawn from centre ± 2**-shift."""
        return self.weight(name, seeded.floats(0, name, shape, shift=shift, centre=centre))

    def layer(self, name: str, shape: tuple[int, ...], damping: int = 0) -> list[str]:
        """A weight of about 1 / sqrt(terms), which keeps the output's scale, and a bias."""
        shift = prod(shape[1:]).bit_length() // 2 - 1 + damping
        weight = self.seeded(f"{name}.weight", shape, shift)
        return [weight, self.seeded(f"{name}.bias", shape[:1], 3)]

    def conv(self, name: str, x: str, *shape: int, damping: int = 0, **window: list[int]) -> str:
        terms = self.layer(name, shape, damping)
        return self.node("Conv", name, x, *terms, pads=[shape[2] // 2] * 4, **window)

    def batch_norm(self, name: str, x: str, *shape: int) -> str:
        x = self.node("Mul", f"{name}.scaled", x, self.seeded(f"{name}.scale", shape, centre=1))
        return self.node("Add", name, x, self.seeded(f"{name}.offset", shape))

    def prelu(self, name: str, x: str, channels: int) -> str:
        return self.node("PRelu", name, x, self.seeded(f"{name}.slope", (channels, 1, 1)))


def _resblock(channels: int, size: int, name: str) -> Model:
    net, h = _SeededBuilder(), "x"
    for half in (1, 2):
        gamma = net.seeded(f"norm{half}.gamma", (channels,), centre=1)
        beta = net.seeded(f"norm{half}.beta", (channels,))
        h = net.node("GroupNormalization", f"norm{half}", h, gamma, beta, num_groups=32)
        h = net.conv(f"conv{half}", net.node("Swish", f"silu{half}", h), channels, channels, 3, 3)
    net.node("Add", "y", "x", h)
    x, y = (f32_port(port, "N", channels, "H", "W") for port in "xy")
    return net.model([x], [y], opset=24, source=name, default_dims={"H": size, "W": size})


def _iresnet(stages: dict[int, int], features: int, name: str) -> Model:
    """ArcFace's network. `stages` maps each stage's channels to its number of blocks."""
    net, width = _SeededBuilder(), next(iter(stages))
    x = net.prelu("stem.prelu", net.conv("stem", "input", width, 3, 3, 3), width)
    for stage, (channels, blocks) in enumerate(stages.items(), 1):
        for block in range(blocks):
            label, strides = f"stage{stage}.{block}", [1, 1] if block else [2, 2]
            h = net.batch_norm(f"{label}.norm", x, width, 1, 1)
            h = net.conv(f"{label}.conv1", h, channels, width, 3, 3)
            h = net.prelu(f"{label}.prelu", h, channels)
            h = net.conv(f"{label}.conv2", h, channels, channels, 3, 3, damping=1, strides=strides)
            if not block:
                x = net.conv(f"{label}.shortcut", x, channels, width, 1, 1, strides=strides)
            x, width = net.node("Add", label, h, x), channels
    x = net.node("Flatten", "flat", net.batch_norm("norm", x, width, 1, 1))
    terms = net.layer("linear", (features, width * (112 >> len(stages)) ** 2))
    net.batch_norm("embedding", net.node("Gemm", "linear", x, *terms, transB=1), features)
    image, embedding = f32_port("input", "N", 3, 112, 112), f32_port("embedding", "N", features)
    return net.model([image], [embedding], opset=17, source=name)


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
