"""The reference on models as people export them, and how it scales."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import refnx
from refnx.inputs.samples import single_sample

from ..pretrained import EXPORTED, fixed_inputs
from ..synthetic import perceptron, save_perceptron
from .models import Case, load_case
from .runtimes import onnxruntime
from .timing import Job, interleaved, run_alone


def models(options: Namespace) -> None:
    print("| model | nodes | ONNX Runtime | `exact` |\n| --- | --- | --- | --- |")
    ratios = []
    for case in _cases(options.models or [*EXPORTED, "minilm-quantised", "piper", "kokoro"]):
        run = refnx.Interpreter(case.model, threads=options.threads).run
        jobs = {"peer": onnxruntime(case.peer_file, case.feeds, options.threads)}
        jobs["ours"] = partial(run, None, case.feeds)
        peer, ours = interleaved(jobs, options.rounds).values()
        ratios.append(ours / peer)
        times = f"{1e3 * peer:.0f} ms | {1e3 * ours:.0f} ms, {ours / peer:.1f}×"
        print(f"| {case.name} | {len(case.model.graph.nodes)} | {times} |", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}×, worst {max(ratios):.2f}×")


def _cases(names: list[str]) -> Iterator[Case]:
    for name in names:
        case = load_case(name)
        # Piper's default length is one word, whose time is mostly that of visiting the nodes.
        for dims in [{}, {"phonemes": 200}] if name == "piper" else [{}]:
            label = name + "".join(f", {size} {dim}" for dim, size in dims.items())
            feeds = single_sample(case.model, fixed_inputs(name), 0, dims).feeds
            yield replace(case, name=label, feeds=feeds)


def scaling(options: Namespace) -> None:
    def load_and_run(model: bytes) -> None:
        feeds = {"x": np.ones((1, 16), np.float32)}
        refnx.Interpreter(model, threads=options.threads).run(None, feeds)

    def report(what: str, small: Job, large: Job) -> None:
        once, tenfold = interleaved({"small": small, "large": large}, options.rounds).values()
        print(f"| {what} | {1e3 * once:.0f} ms | {1e3 * tenfold:.0f} ms | {tenfold / once:.1f}× |")

    print("| what grows | before | ten times as large | ratio |\n| --- | --- | --- | --- |")
    chains = (perceptron(layers, 16).SerializeToString() for layers in (1_000, 10_000))
    report("nodes, from 2,000, loading included", *(partial(load_and_run, m) for m in chains))
    for name in options.models or ["resnet50"]:
        model = load_case(name).model
        run = refnx.Interpreter(model, threads=options.threads).run
        batch = str((model.graph.inputs[0].shape or ())[0])
        feeds = (single_sample(model, None, 0, {batch: size}).feeds for size in (1, 10))
        report(f"the batch of {name}, from 1", *(partial(run, None, each) for each in feeds))


def memory(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, size = save_perceptron(34, 4096, Path(folder))
        command = ["golden", "--model", str(path), "--out", f"{folder}/golden"]
        seconds, peak = run_alone(["-m", "refnx", *command, "--threads", str(options.threads)])
    ratio = f"{peak * 1e6 / size:.2f}×"
    print(f"refnx golden, {size / 1e6:.0f} MB of weights: {seconds:.1f} s, {peak:.0f} MB, {ratio}")
