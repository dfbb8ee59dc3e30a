"""ONNX Runtime's providers. Each silent fallback to the CPU is refused or reported."""

import io
import secrets
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from cffi import FFI
from onnx import TensorProto

from softfloat.protocol import Array

from ..engines.cpu_quota import cpu_quota
from ..errors import RefnxError, about, listed, log, printable
from ..graph.ir import Graph, Model, Port
from ..graph.values import PACKED_BITS
from ..operators.shapes import identity_node
from ..storage.onnx_tensors import TensorReader, code_of_dtype
from ..storage.tensor_files.tensors import npy_type
from .adapters import PROVIDERS, onnx_runtime, select_adapter
from .base import CompilingRunner, RunnerSpec
from .placement import Placed, joined, profiled, recorded
from .runtime_messages import runtime_errors

_CPU = PROVIDERS["cpu"]
# The output types that its `run` cannot turn into arrays.
_NOT_IN_NUMPY = ("bfloat16", "float8", "float4", "int4", "int2")
# DirectML allows one call at a time in a process.
_DIRECTML = threading.Lock()
_COPY = ".exposed-by-refnx"


@dataclass
class _Compiled:
    session: Any
    # Known once it has run.
    nodes: list[Placed] | None = None


class OnnxRuntime(CompilingRunner):
    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        self._module, self._provider = onnx_runtime(spec.name), PROVIDERS[spec.name]
        self._complaints = _load_cuda_libraries(self._module) if spec.name == "cuda" else ""
        self._adapter = None if spec.name == "cpu" else select_adapter(spec.name, spec.adapter)
        self._lock: Any = _DIRECTML if spec.name == "directml" else nullcontext()
        self._profiles: TemporaryDirectory[str] | None = None
        self._placement: Counter[str] = Counter()
        self._on_cpu: dict[str, None] = {}

    def compile(self, path: Path) -> _Compiled:
        options = self._module.SessionOptions()
        # Errors arrive as exceptions too.
        options.log_severity_level = 4
        options.intra_op_num_threads = self.threads or cpu_quota() or 0
        open_session = self._module.InferenceSession
        if hasattr(open_session, "get_provider_graph_assignment_info"):
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        elif self._adapter:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        if self._adapter:
            self._profile_first_run(options)
        providers = self._providers(options)
        with self._lock, runtime_errors():
            session = open_session(path, options, providers, enable_fallback=0)
        session.disable_fallback()
        if self._provider not in session.get_providers():
            cause = f"{self._provider} did not start, and the CPU would stand in for it"
            raise RefnxError(f"{cause}. {self._complaints}" if self._complaints else cause)
        return _Compiled(session)

    def exposing(self, names: Sequence[str]) -> Graph:
        if self.spec.name != "directml":
            return super().exposing(names)
        # DirectML fuses a node with its activation even if the tensor between them is an output,
        # and then misses that tensor. A second reader prevents it.
        graph = self.model.graph
        copies = [identity_node(name, name + _COPY, name + _COPY) for name in names]
        outputs = (*graph.outputs, *(Port(name + _COPY) for name in names))
        return replace(graph, nodes=(*graph.nodes, *copies), outputs=outputs)

    def _profile_first_run(self, options: Any) -> None:
        self._profiles = self._profiles or TemporaryDirectory(
            prefix="refnx-", ignore_cleanup_errors=True
        )
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(self._profiles.name, secrets.token_hex(4)))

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

    def call(self, compiled: _Compiled, feeds: Mapping[str, Array]) -> Sequence[object]:
        session = compiled.session
        as_bits = any(npy_type(array.dtype) != array.dtype for array in feeds.values())
        outputs = session.get_outputs()
        as_bits |= any(kind in port.type for port in outputs for kind in _NOT_IN_NUMPY)
        values = {name: self._value(name, x) if as_bits else x for name, x in feeds.items()}
        with self._lock, runtime_errors():
            results = (session.run_with_ort_values if as_bits else session.run)(None, values)
        if compiled.nodes is None:
            compiled.nodes = self._placed_nodes(session)
        self._note_placement(compiled.nodes)
        return list(map(_array, results) if as_bits else results)

    def _placed_nodes(self, session: Any) -> list[Placed]:
        if not self._adapter:
            return list(recorded(session).elements())
        with self._lock, runtime_errors():
            profile = Path(session.end_profiling())
        with about(profile):
            ran = profiled(profile)
            profile.unlink()
        return joined(recorded(session), ran)

    def _note_placement(self, nodes: Sequence[Placed]) -> None:
        nodes = [node for node in nodes if not node.name.endswith(_COPY)]
        placement = Counter(node.provider for node in nodes)
        self._placement = self._placement or placement
        if not self._adapter:
            return
        if not (placement[self._provider] or self.is_part):
            raise RefnxError(f"{self._provider} takes none of its nodes")
        left = [node for node in nodes if node.provider != self._provider]
        names = dict.fromkeys(node.name or node.op for node in left)
        # The run with its tensors exposed mostly leaves the same ones again.
        if names.keys() - self._on_cpu.keys() and not self.is_part:
            kinds = listed(sorted({node.op for node in left}))
            text = "%s leaves %d of %d nodes to the CPU: %s"
            log.warning(text, self.spec, len(left), len(nodes), kinds)
        self._on_cpu |= names

    def _value(self, name: str, array: Array) -> Any:
        if PACKED_BITS.get(array.dtype, 8) < 8:
            raise RefnxError(f"input {name!r} is of type {array.dtype}, which cannot be fed")
        bits = np.array(array, order="C").view(npy_type(array.dtype))
        code = code_of_dtype(array.dtype)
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

    def close(self) -> None:
        super().close()
        if self._profiles:
            self._profiles.cleanup()
            self._profiles = None


def _load_cuda_libraries(module: Any) -> str:
    """Those that pip installed are on no search path. Returns what it says of any that it lacks."""
    with redirect_stdout(io.StringIO()) as said, runtime_errors():
        # It came with 1.21.
        getattr(module, "preload_dlls", lambda: None)()
    return printable(" ".join(said.getvalue().split())[:500])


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
