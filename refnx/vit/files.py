"""From a checkpoint to an ONNX file."""

import shutil

from ..arguments import FileName, checked_path
from ..errors import RefnxError, about
from ..frontends.onnx_writer import FileWriter, overwrites
from ..frontends.vit.checkpoint import open_checkpoint
from ..frontends.vit.graph import Network, Options

# Bytes for the graph itself, the padding between weights and a probe's tensors.
_MARGIN = 32 << 20


def build(
    checkpoint: FileName,
    out: FileName,
    *,
    variant: str,
    precision: str = "mixed",
    heads: int | None = None,
    patch_padding: int = 2,
) -> None:
    """Write a checkpoint's backbone as ONNX.

    Args:
        checkpoint: A zip file from `torch.save`, or a safetensors file. No code in it is run.
        out: The graph's file. The weights go beside it, with `.data` added.
        variant: `tokens`, `heatmaps`, `wilor` or `hmr2`.
        precision: `mixed`, with the blocks' products in f16, or `f32`.
        heads: The default is 16 at width 1280, else width / 64.
        patch_padding: The original models have 2, and some ports 0.

    Example:
        >>> refnx.vit.build("vitpose-h.pth", "pose.onnx", variant="heatmaps")  # doctest: +SKIP
    """
    options = Options(variant, precision, heads, patch_padding)
    source, path = checked_path(checkpoint, "checkpoint"), checked_path(out, "out")
    tensors = open_checkpoint(source)
    with about(source):
        network = Network(tensors, options)
    with about(path):
        if overwrites(path, [source]):
            raise RefnxError("writing it would replace the checkpoint")
        home = next(folder for folder in (*path.absolute().parents, path) if folder.exists())
        needed, free = network.size + _MARGIN, shutil.disk_usage(home).free
        if free < needed:
            raise RefnxError(f"it needs {needed >> 20} MB, and the disk has {free >> 20} MB free")
    with FileWriter(path) as writer:
        for name, array in network.read():
            writer.add(name, array)
        writer.finish(network.outline())
