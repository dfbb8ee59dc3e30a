"""Writing any model that refnx reads as ONNX."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import RefnxError, about
from .onnx_writer import data_path, write_model
from .sources import ModelSource, files_of, load_model


def convert(model: ModelSource, out: str | os.PathLike[str]) -> Path:
    """Write a model to `out`, and return that. Its larger weights go beside it, in OUT.data."""
    loaded, path = load_model(model), Path(out)
    with about(path):
        own = files_of(loaded.source) if isinstance(loaded.source, Path) else []
        if any(new.exists() and any(map(new.samefile, own)) for new in (path, data_path(path))):
            raise RefnxError("a model cannot be converted over itself, or over its own weights")
    write_model(loaded, path)
    return path
