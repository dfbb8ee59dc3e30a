"""Each runtime, held to true f32 and a number of threads. None imports another's packages.

`python -m tools.benchmark.runtimes RUNTIME MODEL FEEDS.npz THREADS` runs one alone.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Feeds = dict[str, Any]
# Gives the model's outputs, in order.
Run = Callable[[], Any]


def refnx(path: Path, feeds: Feeds, threads: int) -> Run:
    from refnx.fast import Interpreter

    interpreter = Interpreter(path, threads=threads)
    return lambda: interpreter.run(None, feeds)


def onnxruntime(path: Path, feeds: Feeds, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def openvino(path: Path, feeds: Feeds, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def ncnn(path: Path, feeds: Feeds, threads: int) -> Run:
    """From the files that pnnx wrote beside the model. It has no batches, so samples take turns."""
    import ncnn

    net, (x,) = ncnn.Net(), feeds.values()
    net.opt.num_threads = threads
    for option in (
        "fp16_packed",
        "fp16_storage",
        "fp16_arithmetic",
        "bf16_storage",
        "vulkan_compute",
    ):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(f"{path}.param") or net.load_model(f"{path}.bin"):
        raise RuntimeError(f"ncnn cannot load {path}")

    def one(sample: Any) -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(sample))
            return extractor.extract("out0")[1]

    return lambda: [[one(sample) for sample in x]]


RUNTIMES = {runtime.__name__: runtime for runtime in (refnx, onnxruntime, openvino, ncnn)}

if __name__ == "__main__":
    name, model_file, feeds_file, count = sys.argv[1:]
    run = RUNTIMES[name](Path(model_file), dict(np.load(feeds_file)), int(count))
    for _ in range(3):
        run()
