"""The four variants as graphs. Nodes and weights are named after the checkpoint's modules."""

from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

import numpy as np
from onnx import TensorProto

from softfloat.formats import F16, F32, Format
from softfloat.rounding import round_rational

from ...errors import RefnxError, one_of
from ...graph.ir import Model, Node, Port
from ..graph_builder import f32_port
from .checkpoint import Checkpoint
from .checkpoint_builder import CheckpointBuilder

# Part of every cache key. It goes up when the same checkpoint and options give another graph.
VERSION = 1
VARIANTS = ("tokens", "heatmaps", "wilor", "hmr2")
# The first with LayerNormalization. DirectML has up to 20.
OPSET = 17
ROWS, COLUMNS, PATCH = 16, 12, 16
TOKENS = ROWS * COLUMNS
# WiLoR puts its pose, shape and camera tokens before the image's.
_WILOR_TOKENS = 18
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Options:
    variant: str
    precision: str = "mixed"
    heads: int | None = None
    patch_padding: int = 2

    def __post_init__(self) -> None:
        one_of("variant", self.variant, *VARIANTS)
        one_of("precision", self.precision, "mixed", "f32")
        if self.heads is not None and (type(self.heads) is not int or self.heads < 1):
            raise RefnxError(f"heads must be a positive integer, not {self.heads!r}")
        # More would add a row and a column of tokens.
        if type(self.patch_padding) is not int or not 0 <= self.patch_padding < PATCH // 2:
            raise RefnxError(f"the patch padding must be 0 to 7, not {self.patch_padding!r}")


class Network(CheckpointBuilder):
    """`outline()` is the model without the weights that `read()` gives."""

    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        super().__init__(checkpoint)
        (self.width,) = self.shape("backbone.last_norm.weight", None)
        self._outputs: list[Port] = []
        variant = options.variant
        if variant in ("tokens", "wilor"):
            count: int | str = "T" if variant == "tokens" else _WILOR_TOKENS + TOKENS
            self._input = f32_port(x := "tokens", 1, count, self.width)
            self._outputs.append(f32_port("features", 1, count, self.width))
        else:
            self._input = f32_port("image", 1, 3, ROWS * PATCH, COLUMNS * PATCH)
            x = self._embed("image", options.patch_padding)
        heads, format = self._heads(options.heads), F16 if options.precision == "mixed" else F32
        for index in range(self.count("backbone.blocks")):
            x = self._block(f"backbone.blocks.{index}", x, heads, format)
        self.require_all_used("backbone.blocks.")
        last = "backbone.last_norm"
        x = self._norm(last, x, self.width, 1e-6, last if variant == "hmr2" else "features")
        if variant != "tokens":
            {"heatmaps": self._heatmaps, "wilor": self._wilor, "hmr2": self._hmr2}[variant](x)

    def outline(self, source: str | None = None) -> Model:
        return self.model([self._input], self._outputs, opset=OPSET, source=source)

    def _heads(self, given: int | None) -> int:
        if given is None and self.width % _HEAD_WIDTH:
            raise RefnxError(f"its width {self.width} is no multiple of 64; give the heads' number")
        heads = given or (16 if self.width == 1280 else self.width // _HEAD_WIDTH)
        if self.width % heads:
            raise RefnxError(f"its width {self.width} does not divide into {heads} heads")
        return heads

    def _embed(self, image: str, padding: int) -> str:
        name = "backbone.patch_embed.proj"
        weight = self.use(f"{name}.weight", self.width, 3, PATCH, PATCH)
        bias = self.use(f"{name}.bias", self.width)
        geometry = {"kernel_shape": [PATCH] * 2, "strides": [PATCH] * 2, "pads": [padding] * 4}
        x = self.node("Conv", name, image, weight, bias, **geometry)
        x = self._reshape(f"{name}.flat", x, 1, self.width, TOKENS)
        x = self.node("Transpose", f"{name}.tokens", x, perm=[0, 2, 1])
        shape = (1, TOKENS + 1, self.width)
        positions = self.use("backbone.pos_embed", *shape, transform=lambda p: p[:, 1:] + p[:, :1])
        return self.node("Add", "backbone.embedded", x, positions)

    def _block(self, name: str, x: str, heads: int, format: Format) -> str:
        width = self.width
        h = self._cast(self._norm(f"{name}.norm1", x, width, 1e-6), F32, format)
        h = self._linear(f"{name}.attn.qkv", h, width, 3 * width, format)
        h = self._attention(f"{name}.attn", self._split(h, "qkv"), heads, width, format)
        h = self._linear(f"{name}.attn.proj", h, width, width, format)
        x = self.node("Add", f"{name}.attended", x, self._cast(h, format, F32))
        h = self._cast(self._norm(f"{name}.norm2", x, width, 1e-6), F32, format)
        h = self._mlp(f"{name}.mlp.fc1", f"{name}.mlp.fc2", h, width, format)
        return self.node("Add", name, x, self._cast(h, format, F32))

    def _attention(self, name: str, qkv: list[str], heads: int, width: int, format: Format) -> str:
        size, orders = width // heads, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        apart = (self._reshape(f"{x}.apart", x, 1, -1, heads, size) for x in qkv)
        q, k, v = (
            self.node("Transpose", f"{x}.heads", x, perm=order)
            for x, order in zip(apart, orders, strict=True)
        )
        h = self._cast(self.node("MatMul", f"{name}.scores", q, k), format, F32)
        h = self.node("Mul", f"{name}.scaled", h, self._scalar(f"scale.{size}", 1 / sqrt(size)))
        h = self._cast(self.node("Softmax", f"{name}.softmax", h, axis=-1), F32, format)
        h = self.node("MatMul", f"{name}.values", h, v)
        h = self.node("Transpose", f"{name}.tokens", h, perm=[0, 2, 1, 3])
        return self._reshape(f"{name}.merged", h, 1, -1, width)

    def _mlp(self, first: str, second: str, x: str, width: int, format: Format) -> str:
        hidden = self.shape(f"{first}.weight", None, width)[0]
        x = self._cast(self._linear(first, x, width, hidden, format), format, F32)
        half = self.node("Mul", f"{first}.half", x, self._scalar("half", 0.5))
        h = self.node("Mul", f"{first}.scaled", x, self._scalar("root_half", sqrt(0.5)))
        h = self.node("Erf", f"{first}.erf", h)
        h = self.node("Add", f"{first}.gate", h, self._scalar("one", 1))
        h = self._cast(self.node("Mul", f"{first}.gelu", half, h), F32, format)
        return self._linear(second, h, hidden, width, format)

    def _linear(self, name: str, x: str, inputs: int, outputs: int, format: Format = F32) -> str:
        weight = self.use(
            f"{name}.weight", outputs, inputs, format=format, transform=lambda w: w.transpose(1, 0)
        )
        if name.startswith("smpl_head.") and f"{name}.bias" not in self.checkpoint:
            return self.node("MatMul", name, x, weight)
        x = self.node("MatMul", f"{name}.product", x, weight)
        return self.node("Add", name, x, self.use(f"{name}.bias", outputs, format=format))

    def _norm(self, name: str, x: str, width: int, epsilon: float, output: str = "") -> str:
        affine = [self.use(f"{name}.{part}", width) for part in ("weight", "bias")]
        settings = {"axis": -1, "epsilon": _as_f32(epsilon)}
        return self.node("LayerNormalization", output or name, x, *affine, **settings)

    def _heatmaps(self, x: str) -> None:
        x, channels = self._grid(x), self.width
        for index in (0, 3):
            x, channels = self._deconv("keypoint_head.deconv_layers", index, x, channels)
        x, channels = self._pointwise("keypoint_head.final_layer", x, channels, "heatmaps")
        self._outputs.append(f32_port(x, 1, channels, 4 * ROWS, 4 * COLUMNS))

    def _wilor(self, x: str) -> None:
        limits = {"starts": _WILOR_TOKENS, "ends": _WILOR_TOKENS + TOKENS, "axes": 1}
        bounds = (self.weight(f"patches.{k}", np.array([n], np.int64)) for k, n in limits.items())
        x, name = self._grid(self.node("Slice", "patches", x, *bounds)), "refine_net.deconv"
        low = self._pointwise(f"{name}.first_conv.0", x, self.width, "low")
        middle = self._deconv(f"{name}.deconv.0", 0, *low, "middle")
        grown = self._deconv(f"{name}.deconv.1", 0, *low)
        high = self._deconv(f"{name}.deconv.1", 3, *grown, "high")
        for scale, (x, channels) in {1: low, 2: middle, 4: high}.items():
            self._outputs.append(f32_port(x, 1, channels, scale * ROWS, scale * COLUMNS))

    def _hmr2(self, context: str) -> None:
        top = "smpl_head.transformer"
        (width,) = self.shape(bias := f"{top}.to_token_embedding.bias", None)
        position = self.use(f"{top}.pos_embedding", 1, 1, width)
        x = self.node("Add", f"{top}.query", position, self.use(bias, width))
        for index in range(self.count(layers := f"{top}.transformer.layers")):
            for branch in range(3):
                name = f"{layers}.{index}.{branch}"
                h = self._norm(f"{name}.norm", x, width, 1e-5)
                if branch == 2:
                    h = self._mlp(f"{name}.fn.net.0", f"{name}.fn.net.3", h, width, F32)
                else:
                    h = self._head_attention(f"{name}.fn", h, width, context if branch else None)
                x = self.node("Add", name, x, h)
        self.require_all_used(f"{layers}.")
        self._outputs.append(f32_port(self._reshape("features", x, width), width))

    def _head_attention(self, name: str, x: str, width: int, context: str | None) -> str:
        inner = self.shape(out := f"{name}.to_out.0.weight", width, None)[1]
        if inner % _HEAD_WIDTH:
            raise RefnxError(f"weight {out!r} has {inner} columns, which are not heads of 64")
        if context:
            pair = self._linear(f"{name}.to_kv", context, self.width, 2 * inner)
            qkv = [self._linear(f"{name}.to_q", x, width, inner), *self._split(pair, "kv")]
        else:
            qkv = self._split(self._linear(f"{name}.to_qkv", x, width, 3 * inner), "qkv")
        h = self._attention(name, qkv, inner // _HEAD_WIDTH, inner, F32)
        return self._linear(f"{name}.to_out.0", h, inner, width)

    def _grid(self, x: str) -> str:
        x = self.node("Transpose", "map.flat", x, perm=[0, 2, 1])
        return self._reshape("map", x, 1, self.width, ROWS, COLUMNS)

    def _deconv(
        self, name: str, index: int, x: str, inputs: int, output: str = ""
    ) -> tuple[str, int]:
        """Layers index to index + 2 of `name`: (the result, its channels)."""
        grow, norm, relu = (f"{name}.{index + step}" for step in range(3))
        channels = self.shape(f"{grow}.weight", inputs, None, 4, 4)[1]
        weight = self.use(f"{grow}.weight", inputs, channels, 4, 4)
        self.require_all_used(f"{grow}.")
        window = {"kernel_shape": [4, 4], "strides": [2, 2], "pads": [1] * 4}
        x = self.node("ConvTranspose", grow, x, weight, **window)
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = (self.use(f"{norm}.{part}", channels) for part in parts)
        x = self.node("BatchNormalization", norm, x, *statistics, epsilon=_as_f32(1e-5))
        return self.node("Relu", output or relu, x), channels

    def _pointwise(self, name: str, x: str, inputs: int, output: str) -> tuple[str, int]:
        channels = self.shape(f"{name}.weight", None, inputs, 1, 1)[0]
        weight = self.use(f"{name}.weight", channels, inputs, 1, 1)
        bias = self.use(f"{name}.bias", channels)
        return self.node("Conv", output, x, weight, bias, kernel_shape=[1, 1]), channels

    def _cast(self, x: str, source: Format, target: Format) -> str:
        suffix, code = ("f16", TensorProto.FLOAT16) if target == F16 else ("f32", TensorProto.FLOAT)
        return x if source == target else self.node("Cast", f"{x}.{suffix}", x, to=int(code))

    def _split(self, x: str, parts: str) -> list[str]:
        names = [f"{x}.{part}" for part in parts]
        self.nodes.append(Node("Split", (x,), tuple(names), {"axis": 2}, f"{x}.split"))
        return names

    def _reshape(self, name: str, x: str, *shape: int) -> str:
        sizes = self.weight(f"{name}.shape", np.array(shape, np.int64))
        return self.node("Reshape", name, x, sizes)

    def _scalar(self, name: str, value: float) -> str:
        return self.weight(name, np.array(_as_f32(value), np.float32))


def _as_f32(value: float) -> float:
    """The nearest f32, which is what an ONNX file holds, whatever the FPU's rounding mode."""
    return float(np.uint32(round_rational(Fraction(value), F32)).view(np.float32))
