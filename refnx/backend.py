"""The ONNX Backend API. Options such as `arithmetic` and `engine` are the Interpreter's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from .errors import RefnxError, listed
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
        """`inputs` is a mapping by name, a list in the model's order, or one array."""
        names = self._interpreter.input_names
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise RefnxError(f"the model takes {listed(names)}, but got {len(values)} inputs")
            inputs = dict(zip(names, values, strict=True))
        return self._outputs(*self._interpreter.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: ModelSource, device: str = "CPU", **options: Any) -> BackendRep:
    if not supports_device(device):
        raise RefnxError(f"the only device is 'CPU', not {device!r}")
    unknown = options.keys() - {*_OPTIONS, "rtol", "atol"}
    if unknown:
        raise RefnxError(
            f"unknown option {listed(sorted(unknown))}; choose from {listed(_OPTIONS)}"
        )
    return _Prepared(Interpreter(model, **{k: v for k, v in options.items() if k in _OPTIONS}))


def is_compatible(model: ModelSource, device: str = "CPU", **options: Any) -> bool:
    """Whether the model loads. A run may still refuse a type or a value."""
    try:
        prepare(model, device, **options)
    except RefnxError:
        return False
    return True


def run_model(model: ModelSource, inputs: Any, device: str = "CPU", **options: Any) -> Any:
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
    """`inputs` has a value for each input that the node names. The opset defaults to the newest."""
    names = list(filter(None, node.input))
    if isinstance(inputs, list | tuple) and len(inputs) == len(names):
        inputs = dict(zip(names, inputs, strict=True))
    takes = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names)]
    gives = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = opset_version or OPSETS.get(node.domain, [1])[-1]
    model = helper.make_model(
        helper.make_graph([node], "node", takes, gives),
        opset_imports=[helper.make_opsetid(node.domain, opset)],
    )
    return run_model(model, inputs, device, **options)
