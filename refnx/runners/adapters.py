"""The GPUs that ONNX Runtime can see."""

import os
import re
from dataclasses import dataclass
from typing import Any

from ..errors import RefnxError, about, import_optional
from .runtime_messages import runtime_errors

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "directml": "DmlExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
_PACKAGES = {"cuda": "onnxruntime-gpu", "directml": "onnxruntime-directml"}
# The vendor and device numbers of Microsoft's Basic Render Driver.
_SOFTWARE = (0x1414, 0x8C)


@dataclass(frozen=True)
class Adapter:
    index: int
    name: str
    # Of its own memory, where the system tells.
    megabytes: int | None = None
    # ONNX Runtime's object for it.
    handle: Any = None

    def __str__(self) -> str:
        return self.name if self.megabytes is None else f"{self.name}, {self.megabytes} MB"


def onnx_runtime(name: str) -> Any:
    """The module, once it is seen to have the runner's provider."""
    # The variable stops the uploader of later versions, and the call Windows' own trace events.
    private = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") != "0"
    module = import_optional("onnxruntime", package := _PACKAGES.get(name, "onnxruntime"))
    if private:
        module.disable_telemetry_events()
    if name == "webgpu":
        if not _devices(module, name):
            plugin = import_optional("onnxruntime_ep_webgpu", "onnxruntime-ep-webgpu")
            with about("the WebGPU plugin"), runtime_errors():
                _register(module, plugin.get_library_path())
    elif PROVIDERS[name] not in module.get_available_providers():
        raise RefnxError(f"this onnxruntime has no {PROVIDERS[name]}; replace it with {package}")
    return module


def adapters(name: str) -> list[Adapter]:
    """Those of a GPU runner, with the most memory first."""
    module, found = onnx_runtime(name), []
    for position, entry in enumerate(_devices(module, name)):
        device = entry.device
        if name == "directml" and (device.vendor_id, device.device_id) == _SOFTWARE:
            continue
        memory = re.match(r"\d+", device.metadata.get("DxgiVideoMemory", ""))
        label = device.metadata.get("Description") or f"{device.vendor} {device.type.name}".strip()
        if device.type.name == "CPU":
            label = "a software adapter"
        index = position if name == "webgpu" else int(entry.ep_options.get("device_id", position))
        found.append(Adapter(index, label, int(memory[0]) if memory else None, entry))
    return sorted(found, key=lambda adapter: -(adapter.megabytes or 0))


def select_adapter(name: str, index: int | None) -> Adapter:
    found = adapters(name)
    for adapter in found:
        if index in (None, adapter.index):
            return adapter
    # Not every build lists its devices. Making a session shows whether this one exists.
    if name == "cuda" or (name == "directml" and not hasattr(onnx_runtime(name), "get_ep_devices")):
        return Adapter(index or 0, f"adapter {index or 0}")
    others = "; ".join(f"{adapter.index}: {adapter}" for adapter in found)
    raise RefnxError(f"it has no adapter {index}, only {others}" if found else "it finds no GPU")


def _devices(module: Any, name: str) -> list[Any]:
    with about("ONNX Runtime cannot list its devices"), runtime_errors():
        entries: list[Any] = getattr(module, "get_ep_devices", list)()
    return [entry for entry in entries if entry.ep_name == PROVIDERS[name]]


def _register(module: Any, path: str) -> None:
    try:
        module.register_execution_provider_library("refnx-webgpu", path)
    except Exception as error:
        # An earlier call did, and the plugin found no adapter.
        if "already registered" not in str(error):
            raise
