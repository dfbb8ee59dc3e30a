"""The peers on a benchmark's case."""

from __future__ import annotations

import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from . import runtimes
from .models import Case
from .timing import Job


def onnx_runtime(case: Case, threads: int) -> Job:
    return runtimes.onnxruntime(case.peer_file, case.feeds, threads)


def convert_for_ncnn(case: Case) -> None:
    """With the pnnx program. Its Python package would import PyTorch."""
    spec = find_spec("pnnx")
    assert spec, "the benchmark needs pnnx"
    (x,), path = case.feeds.values(), case.peer_file.resolve()
    options = [f"inputshape={[1, *x.shape[1:]]}".replace(" ", ""), "fp16=0"]
    options += [f"ncnnparam={path}.param", f"ncnnbin={path}.bin"]
    with tempfile.TemporaryDirectory() as folder:
        # It leaves more files beside the model.
        link = Path(folder, "model.onnx")
        link.symlink_to(path)
        program = Path(str(spec.origin)).with_name("pnnx")
        subprocess.run([program, link, *options], cwd=folder, check=True, capture_output=True)
