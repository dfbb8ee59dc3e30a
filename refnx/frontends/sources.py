"""Loading a model from a path, a built-in's name, a Hugging Face name or memory."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from ..errors import RefnxError, about, listed, printable
from ..graph.ir import Model
from ..storage.onnx_tensors import relative_location
from ..storage.paths import checked_path
from . import ffw, onnx_reader
from .builtin import BUILT_INS
from .vit.output_metrics import POSE_METRICS

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Model

HUB = "hf://"


def load_model(source: ModelSource) -> Model:
    """A string is a built-in's name if it is one; `./resblock` is a file."""
    return replace(_find(source), output_metrics=POSE_METRICS)


def _find(source: ModelSource) -> Model:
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
            return _read_file(download(source), source)
        if not path.is_file():
            if path.is_dir():
                inside = listed(sorted(file.name for file in path.glob("*.onnx")))
                raise RefnxError(f"it is a folder, not a model's file. Its ONNX files: {inside}")
            problem = "not a file" if path.exists() else "no such file"
            raise RefnxError(f"{problem}. The built-in models are {', '.join(BUILT_INS)}")
        return _read_file(path, path)


def _read_file(path: Path, source: Path | str) -> Model:
    return (ffw.read_file if _is_ffw(path) else onnx_reader.read_file)(path, source)


def _is_ffw(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ffw.MAGIC)) == ffw.MAGIC


def download(name: str) -> Path:
    """The file and its external data, in the Hugging Face cache."""
    parts = name.removeprefix(HUB).split("/")
    if len(parts) < 3 or not all(parts) or ".." in parts:
        raise RefnxError(f"expected {HUB}owner/repo/path")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise RefnxError("downloads need huggingface_hub: pip install huggingface_hub") from None

    def fetch(*file: str) -> Path:
        try:
            return Path(hf_hub_download("/".join(parts[:2]), "/".join(file)))
        except Exception as error:
            # The client's errors share no base class, and differ between its versions.
            reason = next(iter(str(error).splitlines()), type(error).__name__)
            raise RefnxError(f"cannot download {file[-1]!r}: {printable(reason)}") from error

    path = fetch(*parts[2:])
    for location in _locations(path):
        fetch(*parts[2:-1], *location.parts)
    return path


def files_of(path: Path) -> list[Path]:
    """A model's file, and those beside it that hold its weights."""
    return [path, *(path.parent / location for location in _locations(path))]


def _locations(path: Path) -> list[Path]:
    return [] if _is_ffw(path) else external_files(onnx_reader.parse(path.read_bytes()))


def external_files(proto: onnx.ModelProto) -> list[Path]:
    """The files that hold the model's external data, relative to its folder."""
    locations: set[str] = set()
    pending: list[Any] = [proto.graph, *proto.functions]
    while pending:
        match pending.pop():
            case onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL) as tensor:
                locations.update(e.value for e in tensor.external_data if e.key == "location")
            case onnx.SparseTensorProto() as sparse:
                pending += [sparse.values, sparse.indices]
            case onnx.GraphProto() as graph:
                pending += [*graph.initializer, *graph.sparse_initializer, *graph.node]
            case onnx.FunctionProto() as function:
                pending += function.node
            case onnx.NodeProto() as node:
                for a in node.attribute:
                    pending += [a.t, a.sparse_tensor, a.g, *a.tensors, *a.graphs]
    with about("its external data"):
        return sorted(set(map(relative_location, locations)))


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
