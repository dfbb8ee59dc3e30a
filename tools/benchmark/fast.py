"""The fast path beside ncnn, OpenVINO and ONNX Runtime."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from refnx.engines.library import library
from refnx.fast import Interpreter
from refnx.fast.algorithms import ALGORITHMS
from refnx.frontends.graph_builder import Builder
from refnx.graph.ir import Port

from .models import Case, load_case
from .ncnn_files import convert_for_ncnn
from .runtimes import RUNTIMES
from .timing import interleaved, run_alone

# Those on which ncnn is the peer to beat.
CONVOLUTIONAL = ["iresnet50", "resblock-128", "resblock-512"]
MODELS = [*CONVOLUTIONAL, "resnet50", "vit-b"]


def _runtimes(case: Case) -> list[str]:
    if case.name not in CONVOLUTIONAL:
        return [name for name in RUNTIMES if name != "ncnn"]
    convert_for_ncnn(case)
    return list(RUNTIMES)


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _heading(*cells: str) -> None:
    _row(*cells)
    _row(*["---"] * len(cells))


def peers(options: Namespace, batch: int = 1) -> None:
    """Milliseconds. Every runtime reads the same file, and its output is checked against ours."""
    _heading(f"batch {batch}", *RUNTIMES, "over the fastest")
    ratios = {}
    for name in options.models or MODELS:
        # ncnn's files come from the model at batch 1.
        present = _runtimes(case := load_case(name))
        case = case if batch == 1 else load_case(name, batch)
        jobs = {n: RUNTIMES[n](case.peer_file, case.feeds, options.threads) for n in present}
        ours, *theirs = (np.ravel(job()[0]) for job in jobs.values())
        assert all(np.linalg.norm(ours - y) < 1e-3 * np.linalg.norm(y) for y in theirs)
        times = interleaved(jobs, options.rounds)
        ratios[name] = min(t for n, t in times.items() if n != "refnx") / times["refnx"]
        _row(
            name,
            *(f"{1e3 * times[n]:.1f}" if n in times else "" for n in RUNTIMES),
            f"{ratios[name]:.2f}×",
        )
    if set(CONVOLUTIONAL) <= set(ratios):
        mean = statistics.geometric_mean(ratios[name] for name in CONVOLUTIONAL)
        print(f"geometric mean over {', '.join(CONVOLUTIONAL)}: {mean:.2f}×")


def _peak_rate(threads: int) -> float:
    """Multiply-adds a second."""

    def once() -> float:
        start = time.perf_counter()
        return float(
            library().kernels().tuned.multiply_adds(4_000_000, threads)
            / (time.perf_counter() - start)
        )

    return max(once() for _ in range(5))


def alone(options: Namespace) -> None:
    """The share of peak counts the multiply-adds that the chosen algorithms really do."""
    peak = _peak_rate(options.threads)
    print(f"peak: {2e-9 * peak:.0f} GFLOP/s")
    _heading(
        "model", f"{options.threads} threads", "1 thread", "gain", "AVX2 alone", "share of peak"
    )
    for name in options.models or MODELS:
        case = load_case(name)
        runs = {
            n: Interpreter(case.model, threads=t) for n, t in (("all", options.threads), ("one", 1))
        }
        if "avx2" in library().isas:
            with patch.dict(os.environ, REFNX_ISA="avx2"):
                runs["avx2"] = Interpreter(case.model, threads=options.threads)
        times = interleaved(
            {n: partial(run.run, None, case.feeds) for n, run in runs.items()}, options.rounds
        )
        work = sum(call.multiply_adds for call in runs["all"]._program(case.feeds).calls)
        shown = {n: f"{1e3 * seconds:.1f} ms" for n, seconds in times.items()}
        gain, used = times["one"] / times["all"], work / times["all"] / peak
        _row(name, shown["all"], shown["one"], f"{gain:.2f}×", shown.get("avx2", ""), f"{used:.0%}")


def memory(options: Namespace) -> None:
    """The peak of a process that loads the model's file and runs it three times."""
    _heading("peak MB", *RUNTIMES)
    for name in options.models or CONVOLUTIONAL:
        case = load_case(name)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(feeds := Path(folder, "feeds.npz"), **case.feeds)  # type: ignore[arg-type]
            arguments = [str(case.peer_file), str(feeds), str(options.threads)]
            peaks = {
                n: run_alone(["-m", "tools.benchmark.runtimes", n, *arguments])[1]
                for n in _runtimes(case)
            }
        _row(name, *(f"{peaks[n]:.0f}" if n in peaks else "" for n in RUNTIMES))


def algorithms(options: Namespace) -> None:
    """Each layer runs in a chain with over 100 MB of weights, which must come from main memory."""
    _heading("3×3 layer", *ALGORITHMS)
    for channels, size in ((128, 28), (256, 14), (512, 7)):
        count, builder, rng, h = (3 << 20) // channels**2, Builder(), np.random.default_rng(0), "x"
        shape = (channels, channels, 3, 3)
        for index in range(count):
            weight = rng.standard_normal(shape, np.float32) / np.float32(3 * channels**0.5)
            h = builder.node(
                "Conv", f"h{index}", h, builder.weight(f"w{index}", weight), pads=[1] * 4
            )
        model = builder.model([Port("x")], [Port(h)], opset=17)
        feeds = {"x": rng.standard_normal((1, channels, size, size), np.float32)}
        runs = {
            name: Interpreter(model, threads=options.threads, algorithm=name) for name in ALGORITHMS
        }
        times = interleaved(
            {n: partial(run.run, None, feeds) for n, run in runs.items()}, options.rounds
        )
        elements = {"direct": 9, "winograd2": 16, "winograd4": 36, "winograd6": 64}
        cells = (
            f"{1e6 * t / count:.0f} µs"
            + (
                f", {4e-9 * elements[n] * channels**2 * count / t:.0f} GB/s"
                if n in elements
                else ""
            )
            for n, t in times.items()
        )
        _row(f"{channels} channels, {size}×{size}", *cells)
