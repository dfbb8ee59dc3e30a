"""The repaired model as a file, and what it keeps in f32."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import about
from ..frontends import onnx_reader
from ..frontends.onnx_writer import to_message, write_model
from ..reports.content import name_of
from ..storage.atomic import write_file
from .mixed_precision import MixedGraph
from .profile import Profile

# Protobuf holds 2 GB, and the nodes need some of that.
_SINGLE_FILE_BYTES = 1_900_000_000


@dataclass(frozen=True)
class Repair:
    """`error` is that of the worst output in the worst sample, with a wide accumulator."""

    path: Path
    error: float
    met: bool
    # The names of the nodes in f32, with the Constant nodes that they read.
    kept: list[str]
    # The share of the products' multiply-adds that are narrow, if there are any products.
    narrow_work: float | None


def write_repair(
    profile: Profile, mixed: MixedGraph, error: float, budget: float, path: Path
) -> Repair:
    model = replace(profile.model, graph=mixed.graph)
    if sum(array.nbytes for array in mixed.graph.weights.values()) > _SINGLE_FILE_BYTES:
        write_model(model, path)
    else:
        proto = to_message(model)
        if isinstance(model.source, Path):
            # Applications keep labels and sample rates there.
            with about(model.source):
                original = onnx_reader.parse(model.source.read_bytes())
            proto.metadata_props.extend(original.metadata_props)
            proto.doc_string, proto.model_version = original.doc_string, original.model_version
        write_file(path, proto.SerializeToString())
    kept = {node for node in mixed.wide if profile.wide([*node.reads(), *node.outputs])}
    constants = profile.constant_nodes
    kept |= {constants[name] for node in kept for name in node.reads() if name in constants}
    names = [name_of(node) for node in profile.model.graph.nodes if node in kept]
    total = profile.work.total()
    narrow = 1 - sum(profile.work[node] for node in mixed.wide) / total if total else None
    return Repair(path, error, error <= budget, names, narrow)
