"""The pretrained models that the slow tests and the benchmark use, exported to ONNX once."""

from __future__ import annotations

import os
import subprocess
import sys
import warnings
from pathlib import Path

CLASSIFIERS = {"resnet50": "microsoft/resnet-50", "vit-b": "google/vit-base-patch16-224"}
FOLDER = Path(os.environ.get("REFNX_TEST_MODELS", Path(__file__).parents[1] / "build" / "models"))


def model_path(name: str) -> Path:
    """`minilm`, or one of CLASSIFIERS."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        # A process of its own keeps PyTorch's threads and memory out of the measurements.
        subprocess.run([sys.executable, __file__, name, str(path)], check=True)
    return path


def _export(name: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    warnings.simplefilter("ignore")
    model = AutoModelForImageClassification.from_pretrained(CLASSIFIERS[name]).eval()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        partial,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    partial.replace(path)


if __name__ == "__main__":
    _export(sys.argv[1], Path(sys.argv[2]))
