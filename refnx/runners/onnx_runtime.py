"""ONNX Runtime's providers. Each silent fallback to the CPU is refused or reported."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from cffi import FFI
from onnx import TensorProto, helper

from softfloat.protocol import Array

from ..errors import RefnxError, listed, log
from ..graph.ir import Model
from ..graph.values import PACKED_BITS
from ..storage.onnx_tensors import TensorReader
from ..storage.tensor_files.tensors import npy_type
from .adapters import PROVIDERS, onnx_runtime, select_adapter
from .base import CompilingRunner, RunnerSpec, runtime_errors

_CPU = PROVIDERS["cpu"]
# The output types that its `run` cannot turn into arrays.
_NOT_IN_NUMPY = ("bfloat16", "float8", "float4", "int4", "int2")
# DirectML allows one call at a time in a process.
_DIRECTML = threading.Lock()


class OnnxRuntime(CompilingRunner):
    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        self._module, self._provider = onnx_runtime(spec.name), PROVIDERS[spec.name]
        self._adapter = None if spec.name == "cpu" else select_adapter(spec.name, spec.adapter)
        self._lock: Any = _DIRECTML if spec.name == "directml" else nullcontext()
        self._placement: Counter[str] = Counter()
        self._on_cpu: dict[str, None] = {}

    def compile(self, path: Path) -> Any:
        options = self._module.SessionOptions()
        # Errors arrive as exceptions too.
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads or 0
        open_session = self._module.InferenceSession
        reports_placement = hasattr(open_session, "get_provider_graph_assignment_info")
        if reports_placement:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        elif self._adapter:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = self._providers(options)
        with self._lock, runtime_errors():
            session = open_session(path, options, providers, enable_fallback=0)
        session.disable_fallback()
        if self._provider not in session.get_providers():
            raise RefnxError(f"{self._provider} did not start, and the CPU would stand in for it")
        if reports_placement:
            self._note_placement(session)
        return session

    def _providers(self, options: Any) -> list[Any] | None:
        if self._adapter is None:
            return [_CPU]
        if self.spec.name == "webgpu":
            with runtime_errors():
                options.add_provider_for_devices([self._adapter.handle], {})
            return None
        settings, flags = {"device_id": str(self._adapter.index)}, self.spec.flags
        if self.spec.name == "cuda":
            settings["use_tf32"] = "1" if "tf32" in flags else "0"
        else:
            settings["disable_metacommands"] = "true" if "no-metacommands" in flags else "false"
            options.enable_mem_pattern = False
            options.execution_mode = self._module.ExecutionMode.ORT_SEQUENTIAL
        return [(self._provider, settings)]

    def _note_placement(self, session: Any) -> None:
        with runtime_errors():
            parts = session.get_provider_graph_assignment_info()
        nodes = [(part.ep_name, node) for part in parts for node in part.get_nodes()]
        placement = Counter(provider for provider, _ in nodes)
        self._placement = self._placement or placement
        if self._adapter and placement[_CPU]:
            if not placement[self._provider]:
                raise RefnxError(f"{self._provider} takes none of its nodes")
            left = [node for provider, node in nodes if provider == _CPU]
            names = dict.fromkeys(node.name or node.op_type for node in left)
            # The run with its tensors exposed mostly leaves the same ones again.
            if names.keys() - self._on_cpu.keys():
                kinds = listed(sorted({node.op_type for node in left}))
                text = "%s leaves %d of %d nodes to the CPU: %s"
                log.warning(text, self.spec, len(left), len(nodes), kinds)
            self._on_cpu |= names

    def call(self, compiled: Any, feeds: Mapping[str, Array]) -> Sequence[object]:
        as_bits = any(npy_type(array.dtype) != array.dtype for array in feeds.values())
        outputs = compiled.get_outputs()
        as_bits |= any(kind in port.type for port in outputs for kind in _NOT_IN_NUMPY)
        values = {name: self._value(name, x) if as_bits else x for name, x in feeds.items()}
        with self._lock, runtime_errors():
            results = (compiled.run_with_ort_values if as_bits else compiled.run)(None, values)
        return list(map(_array, results) if as_bits else results)

    def _value(self, name: str, array: Array) -> Any:
        if PACKED_BITS.get(array.dtype, 8) < 8:
            raise RefnxError(f"input {name!r} is of type {array.dtype}, which cannot be fed")
        bits = np.array(array, order="C").view(npy_type(array.dtype))
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        with runtime_errors():
            return self._module.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code)

    def record(self) -> dict[str, Any]:
        versions = {"onnxruntime": self._module.__version__}
        if self.spec.name == "webgpu":
            with suppress(metadata.PackageNotFoundError):
                versions["onnxruntime-ep-webgpu"] = metadata.version("onnxruntime-ep-webgpu")
        return {
            "versions": versions,
            "device": str(self._adapter or "CPU"),
            "placement": dict(self._placement),
            "on_cpu": list(self._on_cpu),
        }


def _array(value: Any) -> Array | None:
    if not value.is_tensor():
        return None
    if value.device_name() != "cpu":
        raise RefnxError(f"an output stayed on {value.device_name()}")
    with runtime_errors():
        address, size = value.data_ptr(), value.tensor_size_in_bytes()
    ffi = FFI()
    data = ffi.buffer(ffi.cast("char *", address), size)[:]
    tensor = TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    return TensorReader(None)(tensor)
