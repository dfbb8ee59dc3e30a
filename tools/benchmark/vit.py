"""ViT-H at full size, with the seeded weights of `vit-h`."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import refnx
import refnx.fast
from refnx.frontends.sources import load_model
from refnx.frontends.vit.builtin import seeded_checkpoint
from refnx.frontends.vit.graph import VERSION
from refnx.inputs.samples import single_sample

from ..pretrained import FOLDER
from .models import Case
from .runtimes import onnxruntime
from .timing import interleaved, run_alone

GRAPHS = {name: FOLDER / f"vit-h-{name}-{VERSION}.onnx" for name in ("f32", "mixed")}


def build(options: Namespace) -> None:
    import torch
    from safetensors.torch import save_file

    state = {name: torch.from_numpy(w.read()) for name, w in seeded_checkpoint("vit-h").items()}
    print("| checkpoint | precision | `refnx vit` | peak memory |\n| --- | --- | --- | --- |")
    for suffix, save in {"pt": torch.save, "safetensors": save_file}.items():
        with tempfile.TemporaryDirectory() as folder:
            save(state, checkpoint := Path(folder, f"vit-h.{suffix}"))
            command = ["-m", "refnx", "vit", "--checkpoint", str(checkpoint), "--variant=heatmaps"]
            for precision, path in GRAPHS.items():
                seconds, peak = run_alone([*command, "--precision", precision, "--out", str(path)])
                print(f"| .{suffix} | {precision} | {seconds:.1f} s | {peak:.0f} MB |", flush=True)


def speed(options: Namespace) -> None:
    if not all(path.exists() for path in GRAPHS.values()):
        build(options)
    models, threads = {name: load_model(path) for name, path in GRAPHS.items()}, options.threads
    feeds = single_sample(models["f32"], None, 0, {}).feeds
    case = Case("vit-h", models["f32"], feeds, GRAPHS["f32"])
    fast = refnx.fast.Interpreter(case.model, threads=threads)
    jobs = {"ONNX Runtime, f32": onnxruntime(case.peer_file, case.feeds, threads)}
    jobs["fast path, f32"] = partial(fast.run, None, feeds)
    with tempfile.TemporaryDirectory() as folder:
        for name, path in GRAPHS.items():
            reference = refnx.Interpreter(models[name], threads=threads)
            jobs[f"`exact`, {name}"] = partial(reference.run, None, feeds)
            golden = partial(refnx.write_golden, path, folder, inputs=feeds, threads=threads)
            jobs[f"`write_golden`, {name}"] = golden
        times = interleaved(jobs, options.rounds)
    print("| ViT-H with the heatmaps head | time | ratio |\n| --- | --- | --- |")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} s | {seconds / times['ONNX Runtime, f32']:.2f}× |")
