"""A bad node as a model of its own, for a bug report."""

from dataclasses import replace
from pathlib import Path

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..frontends.onnx_writer import to_message
from ..graph.ir import Graph, Model, Port
from ..judging.region import Region
from ..storage.atomic import AtomicFolder, is_empty
from ..storage.onnx_tensors import to_tensor


def require_empty(folder: Path) -> None:
    with about(folder):
        if folder.exists() and not is_empty(folder):
            raise RefnxError("it is not empty, so it is left alone; choose another folder")


def write_case(folder: Path, model: Model, region: Region) -> None:
    """In the layout of ONNX's test data, with what the run gave in actual_0.pb."""

    def port(name: str, array: Array) -> Port:
        return Port(name, array.dtype, array.shape)

    # Weights stay weights, since runtimes choose other kernels for constant operands.
    weights = {n: x for n, x in region.inputs.items() if x is model.graph.weights.get(n)}
    feeds = {name: x for name, x in region.inputs.items() if name not in weights}
    inputs, output = tuple(map(port, feeds, feeds.values())), port(region.target, region.expected)
    graph = Graph(inputs, (output,), tuple(step.node for step in region.steps), weights)
    tensors = {f"test_data_set_0/input_{i}.pb": item for i, item in enumerate(feeds.items())}
    tensors["test_data_set_0/output_0.pb"] = region.target, region.expected
    tensors["actual_0.pb"] = region.target, region.actual
    require_empty(folder)
    with AtomicFolder(folder) as staging:
        with about(folder):
            content = to_message(replace(model, graph=graph)).SerializeToString()
        staging.write(Path("model.onnx"), content)
        for file, (name, array) in tensors.items():
            staging.write(Path(file), to_tensor(array, name).SerializeToString())
        staging.publish()
