"""Writing any model that refnx reads as ONNX."""

import os
from pathlib import Path

from ..errors import RefnxError, about
from ..storage.paths import checked_path
from .onnx_writer import data_path, write_model
from .sources import ModelSource, files_of, load_model


def convert(model: ModelSource, out: str | os.PathLike[str]) -> Path:
    """Write any model that refnx reads as ONNX, with the same results.

    Args:
        model: As for `Interpreter`.
        out: The file to write. The larger weights go beside it, in OUT.data.

    Returns:
        `out`, as a Path.

    Raises:
        RefnxError: The model cannot be read, or `out` cannot be written. Nothing is half written.

    Example:
        >>> refnx.convert("resblock", "resblock.onnx").name
        'resblock.onnx'
    """
    path, loaded = checked_path(out, "out"), load_model(model)
    with about(path):
        own = files_of(loaded.source) if isinstance(loaded.source, Path) else []
        if any(new.exists() and any(map(new.samefile, own)) for new in (path, data_path(path))):
            raise RefnxError("a model cannot be converted over itself, or over its own weights")
    write_model(loaded, path)
    return path
