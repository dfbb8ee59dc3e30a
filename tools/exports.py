"""PyTorch models written as ONNX: `python tools/exports.py FOLDER NAME ...`.

A name that ends in -dynamo goes through torch.export, and any other through TorchScript.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

# The module, what to make of its result, and for each input an example and its free axes.
Recipe = tuple[Any, Callable[[Any], Any], dict[str, tuple[Any, dict[int, str]]]]

_BATCH = {0: "batch"}


def _classifier(repository: str) -> Recipe:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(repository)
    return model, lambda y: y.logits, {"pixel_values": (torch.zeros(2, 3, 224, 224), _BATCH)}


def _tokens() -> dict[str, tuple[Any, dict[int, str]]]:
    axes = {0: "batch", 1: "sequence"}
    return {n: (torch.ones(2, 9, dtype=torch.int64), axes) for n in ("input_ids", "attention_mask")}


def _distilgpt2() -> Recipe:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, lambda y: y.logits, _tokens()


def _flan_t5() -> Recipe:
    from transformers import T5EncoderModel

    # torch.export cannot trace its fused attention with free sizes.
    model = T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    return model, lambda y: y[0], _tokens()


def _whisper() -> Recipe:
    from transformers import WhisperModel

    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, lambda y: y[0], {"input_features": (torch.zeros(1, 80, 3000), {})}


def _dinov2() -> Recipe:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small")
    return model, lambda y: y[0], {"pixel_values": (torch.zeros(1, 3, 224, 224), {})}


def _autoencoder() -> Recipe:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(32, 64),
    )
    return model, lambda y: y.sample, {"sample": (torch.zeros(1, 3, 64, 64), {})}


def _unet() -> Recipe:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(32, 64),
        layers_per_block=1,
        cross_attention_dim=32,
    )
    shapes = {"sample": (1, 4, 32, 32), "timestep": (1,), "encoder_hidden_states": (1, 77, 32)}
    return model, lambda y: y.sample, {n: (torch.ones(shape), {}) for n, shape in shapes.items()}


RECIPES: dict[str, Callable[[], Recipe]] = {
    "resnet50": partial(_classifier, "microsoft/resnet-50"),
    "vit-b": partial(_classifier, "google/vit-base-patch16-224"),
    "distilgpt2": _distilgpt2,
    "flan-t5-encoder": _flan_t5,
    "whisper-encoder": _whisper,
    "dinov2": _dinov2,
    "autoencoder": _autoencoder,
    "unet": _unet,
}


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    model, result, inputs = RECIPES[name.removesuffix("-dynamo")]()

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return result(self.model(**dict(zip(inputs, tensors, strict=True))))

    axes = {key: free for key, (_, free) in inputs.items()}
    options: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if name.endswith("-dynamo"):
        shapes = (tuple(axes.values()),) if any(axes.values()) else None
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    examples = tuple(example for example, _ in inputs.values())
    unfinished = folder / f"{name}.partial"
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Positional().eval(),
        examples,
        unfinished,
        input_names=list(inputs),
        output_names=["output"],
        **options,
    )
    unfinished.replace(folder / f"{name}.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for argument in sys.argv[2:]:
        export(argument, Path(sys.argv[1]))
