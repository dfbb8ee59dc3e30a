"""OpenVINO on the CPU."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from softfloat.protocol import Array

from ..engines.cpu_quota import cpu_quota
from ..errors import RefnxError, import_optional, listed
from ..graph.ir import Graph, Model
from .base import CompilingRunner, Exposed, RunnerSpec
from .runtime_messages import runtime_errors


def import_openvino() -> Any:
    """Importing it sends a telemetry event, unless its package for that cannot be imported."""
    blocked = "openvino_telemetry" not in sys.modules
    if blocked:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return import_optional("openvino")
    finally:
        if blocked:
            del sys.modules["openvino_telemetry"]


class OpenVino(CompilingRunner):
    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        self._module = import_openvino()
        with runtime_errors():
            self._core = self._module.Core()
            capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        # Left to itself, it takes bf16 wherever the CPU has it.
        self._precision = "bf16" if "bf16" in spec.flags else "f32"
        if self._precision == "bf16" and "BF16" not in capabilities:
            raise RefnxError("this CPU has no bf16 instructions")
        self._placement: Counter[str] = Counter()

    def run(self, feeds: Mapping[str, Array], *, expose: Exposed = False) -> dict[str, Array]:
        tensors = super().run(feeds, expose=expose)
        hidden = _placeholders(self.model.graph, tensors).difference(self.output_names)
        return {name: array for name, array in tensors.items() if name not in hidden}

    def compile(self, path: Path) -> Any:
        config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": self._precision}
        config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
        if threads := self.threads or cpu_quota():
            config["INFERENCE_NUM_THREADS"] = threads
        with runtime_errors():
            compiled = self._core.compile_model(self._core.read_model(path), "CPU", config)
            steps = compiled.get_runtime_model().get_ordered_ops()
        self._placement = self._placement or Counter(
            f"CPU in {step.get_rt_info()['runtimePrecision'].astype(str)}"
            for step in steps
            if step.get_rt_info()["layerType"].astype(str) not in ("Const", "Input", "Output")
        )
        return compiled

    def call(self, compiled: Any, feeds: Mapping[str, Array]) -> Sequence[object]:
        if fixed := [name for name in feeds if name in self.model.graph.weights]:
            raise RefnxError(f"OpenVINO cannot replace the default of input {listed(fixed)}")
        names = [
            next((n for n in port.get_names() if n in feeds), None) for port in compiled.inputs
        ]
        declared = [port.name for port in self.model.graph.required_inputs()]
        if None in names and len(names) == len(declared):
            # An input that goes straight to an output takes that name, and keeps its place.
            names = list(declared)
        if None in names:
            raise RefnxError("OpenVINO has renamed one of its inputs")
        arrays = [np.array(feeds[name], order="C") for name in names if name is not None]
        with runtime_errors():
            request = compiled.create_infer_request()
            for port, array in zip(compiled.inputs, arrays, strict=True):
                tensor = self._module.Tensor(port.get_element_type(), array.shape)
                tensor.data[...] = array.view(tensor.data.dtype)
                request.set_tensor(port, tensor)
            request.infer(share_outputs=True)
        return list(map(self._array, request.output_tensors))

    def _array(self, tensor: Any) -> Array | None:
        # It hands bf16 over as the bits of an f16 array, and narrower types as packed bytes.
        kind = tensor.element_type
        if kind.bitwidth < (16 if kind.is_real() else 8):
            return None
        array: Array = np.array(tensor.data)
        return array.view(ml_dtypes.bfloat16) if kind == self._module.Type.bf16 else array

    def record(self) -> dict[str, Any]:
        return {
            "versions": {"openvino": self._module.get_version()},
            "device": self._core.get_property("CPU", "FULL_DEVICE_NAME").strip(),
            "placement": dict(self._placement),
        }


def _placeholders(graph: Graph, tensors: Mapping[str, Array]) -> set[str]:
    """OpenVINO holds an empty constant as a scalar zero, which its nodes then take as empty.

    These are such constants, and the scalars that follow from them and other constants alone.
    """
    constants = set(graph.weights)
    found = {name for name, array in graph.weights.items() if not array.size}
    for node in graph.nodes:
        if not constants.issuperset(reads := list(node.reads())):
            continue
        constants.update(node.outputs)
        empty = not reads and any(np.size(value) == 0 for value in node.attributes.values())
        if empty or not found.isdisjoint(reads):
            found.update(x for x in node.outputs if x not in tensors or not tensors[x].ndim)
    return found
