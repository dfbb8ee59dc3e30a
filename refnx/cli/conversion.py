"""The commands `convert` and `vit`, which write ONNX files."""

from typing import Any

import refnx

from ..vit import build
from .display import print_written


def convert(model: str, out: str) -> int:
    print_written(refnx.convert(model, out))
    return 0


def vit(checkpoint: str, out: str, **options: Any) -> int:
    build(checkpoint, out, **options)
    print_written(f"{out} and {out}.data")
    return 0
