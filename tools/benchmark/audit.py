"""An audit of every node, beside Polygraphy's save and compare."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from pathlib import Path

from ..pretrained import model_path
from .timing import run_alone

# Polygraphy's exit status is 1 when it flags a tensor, which is no failure here.
_POLYGRAPHY = ["-c", "import sys; from polygraphy.tools import main; main(sys.argv[1:])"]


def every_node(options: Namespace) -> None:
    print("| model | Polygraphy | `refnx audit --on cpu` | time ratio |\n| --- | --- | --- | --- |")
    for name in options.models or ["vit-b"]:
        model = str(model_path(name))
        with tempfile.TemporaryDirectory() as folder:
            inputs, outputs = (str(Path(folder, file)) for file in ("inputs.json", "outputs.json"))
            run = [*_POLYGRAPHY, "run", model, "--onnxrt", "--onnx-outputs", "mark", "all"]
            save = run_alone([*run, "--save-inputs", inputs, "--save-outputs", outputs])
            compare = run_alone([*run, "--load-inputs", inputs, "--load-outputs", outputs])
            audit = ["audit", "--model", model, "--inputs", inputs, "--on", "cpu"]
            ours = run_alone(["-m", "refnx", *audit, "--threads", str(options.threads)])
        theirs = save[0] + compare[0], max(save[1], compare[1])
        cells = " | ".join(f"{seconds:.1f} s, {peak:.0f} MB" for seconds, peak in (theirs, ours))
        print(f"| {name} | {cells} | {ours[0] / theirs[0]:.2f} |", flush=True)
