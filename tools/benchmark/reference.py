"""The speed and memory of the reference."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from functools import partial

import numpy as np

import refnx
import softfloat

from ..pretrained import model_path
from .models import load_case
from .runtimes import onnxruntime
from .timing import interleaved, run_alone


def models(options: Namespace) -> None:
    print("| model | ONNX Runtime | `exact` | `stepwise` |\n| --- | --- | --- | --- |")
    for name in options.models or ["resnet50", "vit-b", "iresnet50", "resblock-512"]:
        case = load_case(name)
        jobs = {"peer": onnxruntime(case.peer_file, case.feeds, options.threads)}
        for arithmetic in ("exact", "stepwise"):
            ours = refnx.Interpreter(case.model, arithmetic=arithmetic, threads=options.threads)
            jobs[arithmetic] = partial(ours.run, None, case.feeds)
        peer, *times = interleaved(jobs, options.rounds).values()
        cells = (f"{1e3 * seconds:.0f} ms, {seconds / peer:.2f}×" for seconds in times)
        print(f"| {name} | {1e3 * peer:.0f} ms | {' | '.join(cells)} |")


def soft(options: Namespace) -> None:
    import softfloatpy

    values = np.random.default_rng(0).standard_normal((2, 500_000), np.float32)
    boxed = [[softfloatpy.Float32.from_float(value) for value in row] for row in values.tolist()]
    for name in ("add", "mul"):
        theirs = getattr(softfloatpy, f"f32_{name}")
        jobs = {
            "ours": partial(getattr(softfloat, name), *softfloat.to_bits(values)),
            "theirs": partial(lambda function: list(map(function, *boxed)), theirs),
        }
        ours, peer = (values.shape[1] / t / 1e6 for t in interleaved(jobs, options.rounds).values())
        print(f"soft {name}: {ours:.1f} M/s, softfloatpy {peer:.1f} M/s, {ours / peer:.2f}×")


def golden(options: Namespace) -> None:
    for name in options.models or ["vit-b"]:
        with tempfile.TemporaryDirectory() as out:
            command = ["golden", "--model", str(model_path(name)), "--out", out]
            seconds, peak = run_alone(["-m", "refnx", *command, "--threads", str(options.threads)])
        print(f"refnx golden on {name}: {seconds:.1f} s, peak {peak:.0f} MB")
