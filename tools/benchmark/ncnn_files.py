"""A benchmark's case in the files that ncnn reads."""

from __future__ import annotations

import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from .models import Case


def convert_for_ncnn(case: Case) -> None:
    """With the pnnx program. Its Python package would import PyTorch."""
    if case.name.startswith("resblock"):
        _write_resblock(case)
        return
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


def _write_resblock(case: Case) -> None:
    """In ncnn's own GroupNorm and Swish layers. pnnx does not find those in an ONNX file."""
    weights, channels = case.model.graph.weights, case.feeds["x"].shape[1]
    layers, blobs, h = ["Input in 0 1 in0", "Split split 1 2 in0 skip h0"], [], "h0"
    for half in (1, 2):
        conv = f"0={channels} 1=3 4=1 5=1 6={9 * channels**2}"
        layers += [
            f"GroupNorm norm{half} 1 1 {h} n{half} 0=32 1={channels} 2=1.0e-5 3=1",
            f"Swish silu{half} 1 1 n{half} s{half}",
            f"Convolution conv{half} 1 1 s{half} {(h := f'h{half}')} {conv}",
        ]
        # A word of zeros marks a convolution's weights as f32.
        blobs += [weights[f"norm{half}.gamma"], weights[f"norm{half}.beta"], np.zeros(1, "f4")]
        blobs += [weights[f"conv{half}.weight"], weights[f"conv{half}.bias"]]
    layers.append(f"BinaryOp add 2 1 skip {h} out0 0=0")
    heading = ["7767517", f"{len(layers)} {len(layers) + 1}"]
    Path(f"{case.peer_file}.param").write_text("\n".join([*heading, *layers, ""]))
    Path(f"{case.peer_file}.bin").write_bytes(b"".join(blob.tobytes() for blob in blobs))
