"""The built-in ViTs, in mixed precision, with seeded weights."""

from functools import partial

from ...graph.ir import Model
from ...storage import seeded
from .checkpoint import Checkpoint, Weight
from .graph import PATCH, TOKENS, Network, Options

# Width, blocks, attention's heads, and the channels of the heatmaps' head. One with no such head is
# the tokens variant. Heads of 24 leave a tensor core's last block partly filled.
_SIZES = {"vit-micro": (48, 2, 2, 0), "vit-tiny": (160, 2, 2, 32), "vit-h": (1280, 32, 16, 256)}
_KEYPOINTS = 17


def built_in(name: str) -> Model:
    *_, heads, channels = _SIZES[name]
    options = Options("heatmaps" if channels else "tokens", heads=heads)
    network = Network(seeded_checkpoint(name), options)
    network.weights.update(network.read())
    return network.outline(name)


def seeded_checkpoint(model: str) -> Checkpoint:
    width, blocks, _, channels = _SIZES[model]
    checkpoint = {}

    def draw(name: str, shape: tuple[int, ...], shift: int, centre: int = 0) -> None:
        read = partial(seeded.floats, 0, name, shape, shift=shift, centre=centre)
        checkpoint[name] = Weight(shape, read)

    def product(name: str, shape: tuple[int, ...], terms: int, bias: bool = True) -> None:
        # About 1 / sqrt(terms), which keeps the output's scale near the input's.
        draw(f"{name}.weight", shape, terms.bit_length() // 2 - 1)
        if bias:
            draw(f"{name}.bias", shape[:1], 3)

    def norm(name: str, size: int) -> None:
        draw(f"{name}.weight", (size,), 2, centre=1)
        draw(f"{name}.bias", (size,), 2)

    product("backbone.patch_embed.proj", (width, 3, PATCH, PATCH), 3 * PATCH**2)
    draw("backbone.pos_embed", (1, TOKENS + 1, width), 2)
    layers = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for block in (f"backbone.blocks.{index}" for index in range(blocks)):
        norm(f"{block}.norm1", width)
        norm(f"{block}.norm2", width)
        for name, (rows, columns) in layers.items():
            product(f"{block}.{name}", (rows * width, columns * width), columns * width)
    norm("backbone.last_norm", width)
    if not channels:
        return checkpoint
    head = "keypoint_head.deconv_layers"
    for index, inputs in ((0, width), (3, channels)):
        product(f"{head}.{index}", (inputs, channels, 4, 4), 4 * inputs, bias=False)
        norm(f"{head}.{index + 1}", channels)
        draw(f"{head}.{index + 1}.running_mean", (channels,), 2)
        draw(f"{head}.{index + 1}.running_var", (channels,), 2, centre=1)
    product("keypoint_head.final_layer", (_KEYPOINTS, channels, 1, 1), channels)
    return checkpoint
