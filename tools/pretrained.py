"""The real models that the slow tests and the benchmark use, downloaded or exported once."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from softfloat.protocol import Array

FOLDER = Path(os.environ.get("REFNX_TEST_MODELS", Path(__file__).parents[1] / "build" / "models"))

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
# Each by both of PyTorch's exporters; see exports.py.
EXPORTED = [
    name + exporter
    for name in (
        "distilgpt2",
        "flan-t5-encoder",
        "whisper-encoder",
        "dinov2",
        "autoencoder",
        "unet",
    )
    for exporter in ("", "-dynamo")
]


def model_path(name: str) -> Path:
    """One of PUBLISHED or EXPORTED, `resnet50` or `vit-b`."""
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*PUBLISHED[name]))
    export([name])
    return FOLDER / f"{name}.onnx"


def export(names: Iterable[str]) -> None:
    """Those that are not there yet. One call for many saves importing PyTorch for each."""
    if missing := [name for name in names if not (FOLDER / f"{name}.onnx").exists()]:
        # A process of its own keeps PyTorch's threads and memory out of the measurements.
        script = Path(__file__).with_name("exports.py")
        subprocess.run([sys.executable, script, FOLDER, *missing], check=True)


def fixed_inputs(name: str) -> dict[str, Array]:
    """What must not come from the seed, for two runtimes to be comparable."""
    # The scales of noise, of length, and of the durations' noise.
    return {"scales": np.array([0, 1, 0], np.float32)} if name == "piper" else {}
