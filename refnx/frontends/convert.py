"""Writing any model that refnx reads as ONNX."""

from pathlib import Path

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about
from .onnx_writer import overwrites, write_model
from .sources import ModelSource, load_model


def convert(model: ModelSource, out: FileName) -> Path:
    """Write any model that refnx reads as ONNX, with the same results, and return its Path.

    Args:
        model: As for `Interpreter`.
        out: The file to write. The larger weights go beside it, in OUT.data.

    Raises:
        RefnxError: The model cannot be read, or `out` cannot be written. Nothing is half written.

    Example:
        >>> refnx.convert("resblock", "resblock.onnx").name
        'resblock.onnx'
    """
    path, loaded = checked_path(out, "out"), load_model(model)
    with about(path):
        if overwrites(path, loaded.files):
            raise RefnxError("a model cannot be converted over itself, or over its own weights")
    write_model(loaded, path)
    return path
