"""A stand-in for ONNX Runtime with GPUs, which computes with the reference and fails on demand."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import refnx
from refnx.frontends.sources import load_model

CPU, CUDA, DML = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Dml"))


def gpu(index, name, megabytes, *, provider=DML, ids=(0x10DE, 1)):
    metadata = {"Description": name, "DxgiVideoMemory": f"{megabytes} MB"}
    device = SimpleNamespace(
        metadata=metadata,
        vendor="",
        vendor_id=ids[0],
        device_id=ids[1],
        type=SimpleNamespace(name="GPU"),
    )
    return SimpleNamespace(ep_name=provider, ep_options={"device_id": str(index)}, device=device)


class Options:
    enable_mem_pattern, execution_mode = True, None

    def __init__(self):
        self.config = {}
        self.add_session_config_entry = self.config.__setitem__


@dataclass
class FakeOrt:
    devices: list
    providers: tuple = (DML,)
    # The providers that fail to load, for which ONNX Runtime only logs a warning.
    broken: tuple = ()
    # The operators that no GPU takes.
    unsupported: tuple = ()
    # Whether its record of assignments leaves those out, as 1.24 does with f16 nodes.
    forgetful: bool = False
    # The operators for which making a session fails.
    fatal: tuple = ()
    arithmetic: str = "exact"
    # Called with a run's results, and returns those that the caller gets.
    tamper: object = list
    sessions: list = field(default_factory=list)
    # The names of the module's functions that were called.
    calls: list = field(default_factory=list)

    __version__ = "0.0"
    SessionOptions = Options
    ExecutionMode = SimpleNamespace(ORT_SEQUENTIAL="sequential")

    def install(self, monkeypatch):
        self.InferenceSession = type("InferenceSession", (Session,), {"ort": self})
        monkeypatch.setitem(sys.modules, "onnxruntime", self)
        return self

    def get_available_providers(self):
        return [*self.providers, CPU]

    def disable_telemetry_events(self):
        self.calls.append("disable_telemetry_events")

    def preload_dlls(self):
        self.calls.append("preload_dlls")
        if CUDA in self.broken:
            print("Failed to load libcudnn.so.9: cannot open shared object file")

    def get_ep_devices(self):
        return self.devices


class Session:
    def __init__(self, path, options, providers, enable_fallback=1):
        self.options, self.fallback, self.runs = options, enable_fallback, 0
        self.provider, self.settings = (CPU, {}) if providers == [CPU] else providers[0]
        self.model = load_model(path)
        self.ort.sessions.append(self)
        if any(node.op in self.ort.fatal for node in self.model.graph.nodes):
            raise RuntimeError("80004005 Unspecified error")

    def disable_fallback(self):
        pass

    def get_providers(self):
        return [CPU] if self.provider in self.ort.broken else [self.provider, CPU]

    def get_provider_graph_assignment_info(self):
        assert self.options.config["session.record_ep_graph_assignment_info"] == "1"
        return [
            SimpleNamespace(
                ep_name=self._provider_of(node),
                get_nodes=lambda node=node: [SimpleNamespace(name=node.name, op_type=node.op)],
            )
            for node in self.model.graph.nodes
            if not (self.ort.forgetful and node.op in self.ort.unsupported)
        ]

    def end_profiling(self):
        assert self.options.enable_profiling
        events = [
            {
                "cat": "Node",
                "name": f"{node.name or f'{node.op}_{index}'}_kernel_time",
                "args": {
                    "op_name": node.op,
                    "node_index": str(index),
                    "provider": self._provider_of(node),
                },
            }
            for index, node in enumerate(self.model.graph.nodes)
        ]
        lines = ",\n".join(map(json.dumps, events * self.runs))
        Path(path := f"{self.options.profile_file_prefix}.json").write_text(f"[\n{lines}\n]")
        return path

    def _provider_of(self, node):
        return CPU if node.op in self.ort.unsupported else self.provider

    def get_outputs(self):
        return []

    def run(self, names, feeds):
        self.runs += 1
        reference = refnx.Interpreter(self.model, arithmetic=self.ort.arithmetic)
        return self.ort.tamper(reference.run(names, feeds))
