"""The ONNX Backend API.

`model`, and the `options` arithmetic, engine, threads and seed, are as for `refnx.Interpreter`.
The only `device` is "CPU".

Example:
    >>> refnx.backend.run_model("resblock", np.ones((1, 64, 8, 8), np.float32))["y"].shape
    (1, 64, 8, 8)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from .errors import RefnxError, about, listed
from .execution.interpreter import Interpreter
from .frontends.sources import ModelSource
from .operators.registry import OPSETS

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# onnx's test runner passes on its own settings, such as tolerances, among the options.
_OPTIONS = ("arithmetic", "engine", "threads", "seed")


class _Prepared(BackendRep):
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._outputs = namedtupledict("Outputs", interpreter.output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        names = self._interpreter.input_names
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise RefnxError(f"the model takes {listed(names)}, but got {len(values)} inputs")
            inputs = dict(zip(names, values, strict=True))
        return self._outputs(*self._interpreter.run(None, inputs))


def supports_device(device: str) -> bool:
    """Whether `device` is "CPU" or "CPU:n", the only one."""
    return isinstance(device, str) and device.partition(":")[0] == "CPU"


def prepare(model: ModelSource, device: str = "CPU", **options: Any) -> BackendRep:
    """Load a model once, and return an object whose `run(inputs)` does what `run_model` does."""
    if not supports_device(device):
        raise RefnxError(f"the only device is 'CPU', not {device!r}")
    if unknown := [name for name in options if name not in (*_OPTIONS, "rtol", "atol")]:
        raise RefnxError(f"unknown option {listed(unknown)}; choose from {listed(_OPTIONS)}")
    return _Prepared(Interpreter(model, **{k: v for k, v in options.items() if k in _OPTIONS}))


def is_compatible(model: ModelSource, device: str = "CPU", **options: Any) -> bool:
    """Whether the model loads. A run may still refuse a type or a value."""
    try:
        prepare(model, device, **options)
    except RefnxError:
        return False
    return True


def run_model(model: ModelSource, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    """Run a model once, and return its outputs as a tuple that names can index too.

    `inputs` is a mapping by name, a list in the model's order, or one array.
    """
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[Any] | None = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> Any:
    """Run one `node` on `inputs`, as `run_model` runs a model.

    `opset_version` defaults to the newest that refnx knows. `outputs_info` is ignored.
    """
    if not isinstance(node, onnx.NodeProto):
        raise RefnxError(f"node must be an onnx.NodeProto, not {type(node).__name__}")
    names = list(filter(None, node.input))
    if isinstance(inputs, list | tuple) and len(inputs) == len(names):
        inputs = dict(zip(names, inputs, strict=True))
    newest = OPSETS.get(node.domain, [1])[-1]
    with about("the node or its opset_version", TypeError, ValueError):
        takes = map(helper.make_empty_tensor_value_info, dict.fromkeys(names))
        gives = map(helper.make_empty_tensor_value_info, filter(None, node.output))
        graph = helper.make_graph([node], "node", [*takes], [*gives])
        opset = helper.make_opsetid(node.domain, opset_version or newest)
    model = helper.make_model(graph, opset_imports=[opset])
    return run_model(model, inputs, device, **options)
