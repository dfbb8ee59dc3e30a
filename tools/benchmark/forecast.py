"""How long forecasts take, and how well they foretell real f16 shaders."""

from __future__ import annotations

import json
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

import refnx
from refnx.frontends.sources import ModelSource, load_model
from refnx.inputs.samples import single_sample
from refnx.judging.metrics import cosine
from refnx.runners.registry import open_runner, try_runner

from ..pretrained import model_path
from ..quantised import FORMS, calibration, float_path, quantised_path, sentences
from ..sentences import SEEN, UNSEEN, tokenised
from ..synthetic import perceptron

SMALL_MODELS = ("perceptron", "iresnet-tiny", "minilm", "autoencoder")


def times(options: Namespace) -> None:
    print("| model | time | verdict | nodes in f32 | multiply-adds in fp16 | error |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in options.models or ["vit-b", "flan-t5-encoder"]:
        path, inputs = model_path(name), tokenised(SEEN) if "flan-t5" in name else None
        with tempfile.TemporaryDirectory() as folder:
            start, out = time.perf_counter(), Path(folder, "out.onnx")
            found = refnx.run_forecast(path, inputs=inputs, repair=out, threads=options.threads)
            seconds = time.perf_counter() - start
        assert found.repair
        kept = f"{len(found.repair.kept)} of {len(found.report.nodes)}"
        result = f"{kept} | {found.repair.narrow_work or 0:.0%} | {found.repair.error:.2g}"
        print(f"| {name} | {seconds:.0f} s | `{found.report.verdict}` | {result} |", flush=True)


def quantised(options: Namespace) -> None:
    print("| form | time | nodes excluded | weights in int8 | cosine before | after |")
    print("| --- | --- | --- | --- | --- | --- |")
    for form in options.models or FORMS:
        path, baseline = quantised_path("minilm", form), float_path("minilm")
        with tempfile.TemporaryDirectory() as folder:
            start, out = time.perf_counter(), Path(folder, "out.onnx")
            repair = refnx.run_forecast(
                path, baseline=baseline, inputs=calibration("minilm"), budget=0.05, repair=out,
                threads=options.threads,
            ).repair  # fmt: skip
            seconds = time.perf_counter() - start
            cosines = " | ".join(f"{unseen_cosine(each):.4f}" for each in (path, out))
        assert repair
        kept = f"{len(repair.kept)} | {repair.narrow_weights:.0%}"
        print(f"| {form} | {seconds:.0f} s | {kept} | {cosines} |", flush=True)


def unseen_cosine(path: Path) -> float:
    """Of a quantised MiniLM to its original on ONNX Runtime, in the worst of three new batches."""
    with open_runner("cpu", float_path("minilm")) as floats, open_runner("cpu", path) as integers:
        runs = (
            [runner.run(feeds)["last_hidden_state"] for runner in (floats, integers)]
            for feeds in sentences(UNSEEN)
        )
        return min(cosine(a.astype(float), b.astype(float)) or 0 for a, b in runs)


def against_webgpu(options: Namespace) -> None:
    if not try_runner("webgpu").usable:
        print("The webgpu runner does not work here; see docs/reference/runners.md.")
        return
    print("| model | wide accumulator | fp16 accumulator | measured | measured / forecast |")
    print("| --- | --- | --- | --- | --- |")
    for name in options.models or SMALL_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            wide, narrow, measured = forecast_and_measured(name, Path(folder))
        figures = f"{wide:.1e} | {narrow:.1e} | {measured:.1e} | {measured / narrow:.2f}"
        print(f"| {name} | {figures} |", flush=True)


def forecast_and_measured(name: str, folder: Path) -> tuple[float, float, float]:
    """The errors forecast for a wide and an f16 accumulator, and WebGPU's against the CPU's f32."""
    source: ModelSource = name
    if name != "iresnet-tiny":
        source = perceptron(4, 512) if name == "perceptron" else model_path(name)
    model, path = load_model(source), folder / "fp16.onnx"
    feeds = single_sample(model, None, 0, {}).feeds
    report = refnx.run_forecast(model, inputs=feeds, repair=path).report
    errors = json.loads(report.json())["expected_error"]["repaired"]
    with open_runner("cpu", model) as cpu, open_runner("webgpu", path) as gpu:
        (expected,), (actual,) = cpu.run(feeds).values(), gpu.run(feeds).values()
    measured = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return errors["wide"], errors["narrow"], float(measured)
