"""Loading and converting a model: a path, a built-in's name, a Hugging Face name or a message."""

import os
import re
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import TypeAlias
from urllib.parse import unquote

import onnx

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about, import_optional, listed, printable
from ..graph.ir import Model
from ..storage.tensor_files.formats import first_bytes
from . import ffw, onnx_reader
from .builtin import BUILT_INS
from .onnx_writer import overwrites, write_model
from .vit.output_metrics import POSE_METRICS

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Model

HUB = "hf://"
# The hub's own syntax. A slash in a revision is written %2F, but for those of its special refs.
_HUB_NAME = re.compile(
    rf"{HUB}(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>(refs/(pr|convert)/)?[^/]+))?/(?P<file>.+)"
)


def load_model(source: ModelSource, hasher: Executor | None = None) -> Model:
    """A string is a built-in's name if it is one; `./resblock` is a file.

    `hasher` begins the `sha256` of a local ONNX file while that is read.
    """
    return replace(_find(source, hasher), output_metrics=POSE_METRICS)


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


def _find(source: ModelSource, hasher: Executor | None) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, bytes | onnx.ModelProto):
        with about("the model"):
            if isinstance(source, bytes) and source.startswith(ffw.MAGIC):
                return ffw.parse(source)
            proto = onnx_reader.parse(source) if isinstance(source, bytes) else source
            return onnx_reader.read_message(proto)
    if not isinstance(source, str | os.PathLike):
        raise RefnxError(f"a model is a path, a name, bytes or a ModelProto, not {type(source)}")
    if isinstance(source, str) and source in BUILT_INS:
        return BUILT_INS[source](source)
    path = checked_path(source, "model")
    with about(printable(source if isinstance(source, str) else path)):
        if isinstance(source, str) and source.startswith(HUB):
            return _download(source)
        if not path.is_file():
            if path.is_dir():
                inside = listed(sorted(file.name for file in path.glob("*.onnx")))
                raise RefnxError(f"it is a folder, not a model's file. Its ONNX files: {inside}")
            problem = "not a file" if path.exists() else "no such file"
            raise RefnxError(f"{problem}. The built-in models are {', '.join(BUILT_INS)}")
        return _read_file(path, path, hasher=hasher)


def is_ffw(path: Path) -> bool:
    return first_bytes(path).startswith(ffw.MAGIC)


def _read_file(
    path: Path,
    source: Path | str,
    fetch: Callable[[Path], object] | None = None,
    hasher: Executor | None = None,
) -> Model:
    if not is_ffw(path):
        return onnx_reader.read_file(path, source, fetch, hasher)
    model = ffw.parse(data := path.read_bytes())
    return replace(model, source=source, sha256=lambda: sha256(data).hexdigest(), files=(path,))


def _download(name: str) -> Model:
    """The file and its external data go to the Hugging Face cache. The source names the commit."""
    found = _HUB_NAME.fullmatch(name)
    if not found or {"", ".", ".."} & {*found["repo"].split("/"), *found["file"].split("/")}:
        raise RefnxError(f"expected {HUB}owner/repo/path or {HUB}owner/repo@revision/path")
    repo, file = found["repo"], PurePosixPath(found["file"])
    local = _fetch(repo, file, found["revision"] and unquote(found["revision"]))
    # The cache keeps it at snapshots/COMMIT/FILE. A branch could move before the weights come.
    commit = local.parents[len(file.parts) - 1].name
    source = f"{HUB}{repo}@{commit}/{file}"
    return _read_file(
        local, source, lambda data: _fetch(repo, file.parent / data.as_posix(), commit)
    )


def _fetch(repo: str, path: PurePosixPath, revision: str | None) -> Path:
    hub = import_optional("huggingface_hub", needed_by="a download")
    try:
        return Path(hub.hf_hub_download(repo, str(path), revision=revision))
    except Exception as error:
        # The client's errors share no base class, and differ between its versions.
        reason = next(iter(str(error).splitlines()), type(error).__name__)
        raise RefnxError(f"cannot download {path.name!r}: {printable(reason)}") from error


def file_beside(model: Model, name: str) -> Path | None:
    """In the model's folder or the one above it, as the Hub's repositories have a tokenizer."""
    if isinstance(model.source, str) and (found := _HUB_NAME.fullmatch(model.source)):
        for folder in list(PurePosixPath(found["file"]).parents)[:2]:
            with suppress(RefnxError):
                return _fetch(found["repo"], folder / name, found["revision"])
        return None
    folders = list(model.files[0].absolute().parents)[:2] if model.files else []
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def location(model: Model, folder: Path) -> str | None:
    """Where the model is, as a manifest in `folder` records it."""
    if not isinstance(model.source, Path):
        return model.source
    # The file's own link stays unresolved: its external data lies beside the link.
    path = model.source.parent.resolve() / model.source.name
    try:
        relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return path.as_posix()
    return f"./{relative}" if relative in BUILT_INS else relative
