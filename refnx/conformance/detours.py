"""The nodes that a runner did not run as it was asked: on another device, or in a wider type."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import onnx

from softfloat.protocol import Array

from ..frontends.onnx_writer import to_message
from ..graph.values import FORMAT_OF
from ..runners.adapters import PROVIDERS, onnx_runtime
from ..runners.base import Runner
from ..runners.fast import Fast
from ..runners.runtime_messages import runtime_errors


class Detours(NamedTuple):
    """Each is a text in which the name of a node, or of one of its tensors, is likely to stand."""

    # Left to the CPU, or by the fast path to the reference.
    elsewhere: list[str]
    # Cast to f32, given to the f32 kernel, and cast back.
    widened: list[str]


def detours(runner: Runner, feeds: Mapping[str, Array]) -> Detours:
    """After a run. ONNX Runtime widens only the nodes that its CPU provider takes."""
    if isinstance(runner, Fast):
        steps = runner.interpreter.plan(feeds).splitlines()
        return Detours([step for step in steps if step.startswith("reference")], [])
    graph, widened = runner.model.graph, []
    ports = (*graph.inputs, *graph.outputs)
    narrow = [p.name for p in ports if p.dtype in FORMAT_OF and p.dtype.itemsize == 2]
    if narrow and runner.spec.name == "cpu":
        widened = _inserted_casts(runner)
    elif runner.spec.name == "openvino" and not runner.spec.flags:
        # The runner holds it to f32, whatever the model's types.
        widened = narrow
    return Detours(list(runner.record().get("on_cpu", ())), widened)


def _inserted_casts(runner: Runner) -> list[str]:
    """They show in the graph as ONNX Runtime has optimised it, under their tensors' names."""
    module = onnx_runtime("cpu")
    options = module.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with TemporaryDirectory(prefix="refnx-", ignore_cleanup_errors=True) as folder:
        options.optimized_model_filepath = str(path := Path(folder, "optimised.onnx"))
        content = to_message(runner.model).SerializeToString()
        with runtime_errors():
            module.InferenceSession(content, options, [PROVIDERS["cpu"]])
        nodes = onnx.load(path).graph.node
    return [node.name for node in nodes if node.name.startswith("InsertedPrecisionFreeCast")]
