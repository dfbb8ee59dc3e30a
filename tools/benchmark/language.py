"""Language models with int4 weights, as onnxruntime-genai's builder writes them."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

import refnx
from refnx.frontends.sources import load_model
from refnx.inputs.decoding import gathered, open_decoding
from softfloat.protocol import Array

from ..language_models import PRETRAINED, built, checkpoint
from ..pretrained import FOLDER
from .runtimes import onnxruntime
from .timing import interleaved, run_alone

_TOKENS = 128
# The shape of Llama 3.2 1B.
_BILLION = {
    **{"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256},
    **{"tie_word_embeddings": True, "initializer_range": 0.02},
}
_RUN = (
    "import sys, numpy, refnx; model = refnx.Interpreter(sys.argv[1], threads=int(sys.argv[3]));"
    "[model.run(None, dict(numpy.load(sys.argv[2]))) and 0 for _ in range(4)]"
)


def prompt_feeds(path: Path) -> dict[str, Array]:
    model, ids = load_model(path), np.random.default_rng(0).integers(100, 40_000, (1, _TOKENS))
    return gathered(model, open_decoding(model, None, 0), {"input_ids": ids}, None, None)[0]().feeds


def _megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) / 1e6


def times(options: Namespace) -> None:
    path = built(PRETRAINED, "int4", "cpu", FOLDER)
    feeds, run = prompt_feeds(path), refnx.Interpreter(path, threads=options.threads).run
    jobs = {"peer": onnxruntime(path, feeds, options.threads)}
    jobs["ours"] = partial(run, None, feeds)
    peer, ours = interleaved(jobs, options.rounds).values()
    print(f"{PRETRAINED} in int4, {_TOKENS} tokens: ONNX Runtime {1e3 * peer:.0f} ms")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(saved := f"{folder}/feeds.npz", allow_pickle=False, **feeds)
        _, peak = run_alone(["-c", _RUN, str(path), saved, str(options.threads)])
        memory = f"peak {peak:.0f} MB for a file of {_megabytes(path):.0f} MB"
        print(f"`exact`: {1e3 * ours:.0f} ms, {ours / peer:.1f}×, {memory}", flush=True)

        checkpoint("llama", home := FOLDER / "billion", **_BILLION)
        path = built("llama", "int4", "cpu", home)
        command = ["golden", "--model", str(path), "--prompt", "a", "--out", f"{folder}/golden"]
        seconds, peak = run_alone(["-m", "refnx", *command, "--threads", str(options.threads)])
        memory = f"peak {peak:.0f} MB for a file of {_megabytes(path):.0f} MB"
        print(f"refnx golden, one step of 1.2B parameters in int4: {seconds:.1f} s, {memory}")
