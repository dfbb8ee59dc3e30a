"""From a checkpoint to an ONNX file."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..errors import RefnxError, about
from ..frontends.onnx_writer import FileWriter
from ..frontends.vit.checkpoint import open_checkpoint
from ..frontends.vit.graph import Network, Options

# Bytes for the graph itself, the padding between weights and a probe's tensors.
_MARGIN = 32 << 20


def build(
    checkpoint: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    variant: str,
    precision: str = "mixed",
    heads: int | None = None,
    patch_padding: int = 2,
) -> None:
    """Write the graph to the file `out`, and its weights beside it, with `.data` added."""
    options = Options(variant, precision, heads, patch_padding)
    source, path = Path(checkpoint), Path(out)
    tensors = open_checkpoint(source)
    with about(source):
        network = Network(tensors, options)
    with about(path):
        if any(p.exists() and p.samefile(source) for p in (path, Path(f"{path}.data"))):
            raise RefnxError("writing it would replace the checkpoint")
        home = next(folder for folder in (*path.absolute().parents, path) if folder.exists())
        needed, free = network.size + _MARGIN, shutil.disk_usage(home).free
        if free < needed:
            raise RefnxError(f"it needs {needed >> 20} MB, and the disk has {free >> 20} MB free")
    with FileWriter(path) as writer:
        for name, array in network.read():
            writer.add(name, array)
        writer.finish(network.outline())
