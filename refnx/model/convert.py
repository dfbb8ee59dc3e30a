"""Writing any model that refnx reads as ONNX."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import RefnxError, about
from .onnx_writer import write_model
from .sources import ModelSource, load_model


def convert(model: ModelSource, out: str | os.PathLike[str]) -> Path:
    """Write an FFW file or a built-in to `out`. Its larger weights go beside it, in OUT.data."""
    loaded, path = load_model(model), Path(out)
    with about(path):
        if isinstance(loaded.source, Path) and path.exists() and path.samefile(loaded.source):
            raise RefnxError("a model cannot be converted over itself")
    write_model(loaded, path)
    return path
