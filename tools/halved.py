"""A real model converted to f16, as ONNX Runtime's own converter does it."""

from __future__ import annotations

from pathlib import Path

import onnx

from .pretrained import FOLDER, model_path


def halved_path(name: str) -> Path:
    path = FOLDER / f"{name}-f16.onnx"
    if not path.exists():
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(onnx.load(model_path(name)), keep_io_types=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        onnx.save(model, unfinished := path.with_suffix(".partial"), format="protobuf")
        unfinished.replace(path)
    return path
