"""Nodes whose time is easily lost in Python: recurrences, small pools, and tiny tensors."""

from __future__ import annotations

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import refnx
from softfloat.protocol import Array

from ..synthetic import perceptron
from .runtimes import onnxruntime
from .timing import interleaved

_STEPS, _WIDTH, _LAYERS = 100, 256, 1000


def _normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _alone(op: str, *weights: Array, **attributes: Any) -> onnx.ModelProto:
    tensors = [numpy_helper.from_array(x, f"w{i}") for i, x in enumerate(weights)]
    node = helper.make_node(op, ["x", *(t.name for t in tensors)], ["y"], **attributes)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([node], op, [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def cases() -> Iterator[tuple[str, onnx.ModelProto, Array]]:
    for op, gates in (("LSTM", 4), ("GRU", 3)):
        w, r = _normal(2, 1, gates * _WIDTH, _WIDTH) / 16
        model = _alone(op, w, r, _normal(1, 2 * gates * _WIDTH), hidden_size=_WIDTH)
        yield f"{op}, width {_WIDTH}, {_STEPS} steps", model, _normal(_STEPS, 1, _WIDTH)
    for size, stride, pad in ((2, 2, 0), (3, 1, 1)):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        name = f"{size}×{size} average pool, 128×56×56"
        yield name, _alone("AveragePool", **window), _normal(1, 128, 56, 56)


def times(options: Namespace) -> None:
    print("| node | ONNX Runtime | `exact` |\n| --- | --- | --- |")
    for name, model, x in cases():
        run = refnx.Interpreter(model, threads=options.threads).run
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "model.onnx"))
            jobs = {"peer": onnxruntime(path, {"x": x}, options.threads)}
        jobs["ours"] = partial(run, None, {"x": x})
        peer, ours = interleaved(jobs, options.rounds).values()
        print(f"| {name} | {1e3 * peer:.2f} ms | {1e3 * ours:.2f} ms, {ours / peer:.1f}× |")

    run = refnx.Interpreter(perceptron(_LAYERS, 16), threads=options.threads).run
    # Another batch size in each run keeps it from being recorded.
    sizes = iter(range(2, 1000))
    jobs = {
        "recorded": partial(run, None, {"x": _normal(1, 16)}),
        "in a first run": lambda: run(None, {"x": _normal(next(sizes), 16)}),
    }
    for name, seconds in interleaved(jobs, options.rounds).items():
        print(f"A node on a small tensor, {name}: {1e6 * seconds / (2 * _LAYERS):.1f} µs")
