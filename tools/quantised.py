"""Pretrained models in each form that ONNX Runtime's quantiser writes, made once."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from .pretrained import FOLDER, PUBLISHED, model_path
from .sentences import SEEN

FORMS = ("qdq", "qoperator", "dynamic")
Feeds = dict[str, Array]


def sentences(texts: Sequence[str], batch: int = 2) -> list[Feeds]:
    """Padded batches for MiniLM."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(PUBLISHED["minilm"][0], "tokenizer.json"))
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    starts = range(0, len(texts), batch)
    batches = (tokenizer.encode_batch(list(texts[i : i + batch])) for i in starts)
    return [
        {n: np.array([getattr(row, f) for row in rows], np.int64) for n, f in fields.items()}
        for rows in batches
    ]


def images(count: int, seed: int, side: int = 64) -> list[Feeds]:
    """Blocks of colour with some noise, for ResNet-50."""
    random = np.random.default_rng(seed)
    blocks = random.standard_normal((count, 1, 3, side // 8, side // 8)).repeat(8, 3).repeat(8, 4)
    noisy = blocks + random.standard_normal(blocks.shape) / 4
    return [{"pixel_values": image} for image in noisy.astype(np.float32)]


def calibration(name: str) -> list[Feeds]:
    return sentences(SEEN) if name == "minilm" else images(2, seed=0)


def float_path(name: str) -> Path:
    """`minilm`, or `resnet50` for images of any size."""
    import onnx

    if name == "minilm":
        return model_path(name)
    if not (path := FOLDER / f"{name}-any-size.onnx").exists():
        model = onnx.load(model_path(name))
        _, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
        height.dim_param, width.dim_param = "height", "width"
        onnx.save(model, unfinished := _unfinished(path))
        unfinished.replace(path)
    return path


def quantised_path(name: str, form: str) -> Path:
    """With the quantiser's defaults."""
    if not (path := FOLDER / f"{name}-{form}.onnx").exists():
        quantise(float_path(name), unfinished := _unfinished(path), form, calibration(name))
        unfinished.replace(path)
    return path


def quantise(source: Any, out: Path, form: str, samples: Sequence[Feeds], **options: Any) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        rest = iter(samples)

        def get_next(self) -> Feeds | None:
            return next(self.rest, None)

    # It warns on the root logger of every model that it has not preprocessed.
    logging.disable(logging.WARNING)
    try:
        if form == "dynamic":
            quantization.quantize_dynamic(source, out, **options)
        else:
            formats = quantization.QuantFormat
            chosen = formats.QDQ if form == "qdq" else formats.QOperator
            quantization.quantize_static(source, out, Reader(), quant_format=chosen, **options)
    finally:
        logging.disable(logging.NOTSET)


def _unfinished(path: Path) -> Path:
    """A name that no other process writes to."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_suffix(f".{os.getpid()}.onnx")
