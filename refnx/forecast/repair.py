"""The repaired model as a file, and what it keeps in f32."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..arguments import FileName
from ..errors import about
from ..frontends import onnx_reader
from ..frontends.onnx_writer import to_message, write_model
from ..frontends.sources import is_ffw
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
    profile: Profile, mixed: MixedGraph, error: float, budget: float, out: FileName
) -> Repair:
    path, model = Path(out), replace(profile.model, graph=mixed.graph)
    if sum(array.nbytes for array in mixed.graph.weights.values()) > _SINGLE_FILE_BYTES:
        write_model(model, path)
    else:
        proto = to_message(model)
        if isinstance(model.source, Path) and not is_ffw(model.source):
            # Applications keep labels and sample rates there.
            with about(model.source):
                original = onnx_reader.parse(model.source.read_bytes())
            proto.metadata_props.extend(original.metadata_props)
            proto.doc_string, proto.model_version = original.doc_string, original.model_version
        write_file(path, proto.SerializeToString())
    kept = {node for node in mixed.f32_nodes if profile.in_f32([*node.reads(), *node.outputs])}
    constants = profile.constant_nodes
    kept |= {constants[name] for node in kept for name in node.reads() if name in constants}
    names = [name_of(node) for node in profile.model.graph.nodes if node in kept]
    counts = profile.multiply_adds
    in_f32, total = sum(counts[node] for node in mixed.f32_nodes), counts.total()
    narrow = 1 - in_f32 / total if total else None
    return Repair(path, error, error <= budget, names, narrow)
