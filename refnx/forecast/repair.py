"""The repaired model as a file, and what it keeps in floats."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..arguments import FileName
from ..errors import about
from ..frontends import onnx_reader
from ..frontends.onnx_writer import to_message, write_model
from ..frontends.sources import is_ffw
from ..graph.ir import Model
from ..reports.content import name_of
from ..reports.outputs import error_text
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
    # The names of the nodes in f32, with the Constant nodes that they read. For a quantised model,
    # those of the baseline's nodes that are no longer quantised.
    kept: list[str]
    # The share of the products' multiply-adds that are narrow, if there are any products.
    narrow_work: float | None
    # For a quantised model, the share of the baseline's weights that quantised nodes read.
    narrow_weights: float | None = None


def outcome_text(repair: Repair, budget: float) -> str:
    if repair.met:
        return f"its error of {repair.error:.2g} meets the budget of {budget:g}"
    return f"the budget of {budget:g} cannot be met: the best found is {error_text(repair.error)}"


def write_like(model: Model, path: Path) -> None:
    """With the metadata of the file that the model came from."""
    if sum(array.nbytes for array in model.graph.weights.values()) > _SINGLE_FILE_BYTES:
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


def write_repair(
    profile: Profile, mixed: MixedGraph, error: float, budget: float, out: FileName
) -> Repair:
    write_like(replace(profile.model, graph=mixed.graph), path := Path(out))
    kept = {node for node in mixed.f32_nodes if profile.in_f32([*node.reads(), *node.outputs])}
    constants = profile.constant_nodes
    kept |= {constants[name] for node in kept for name in node.reads() if name in constants}
    names = [name_of(node) for node in profile.model.graph.nodes if node in kept]
    counts = profile.multiply_adds
    in_f32, total = sum(counts[node] for node in mixed.f32_nodes), counts.total()
    narrow = 1 - in_f32 / total if total else None
    return Repair(path, error, error <= budget, names, narrow)
