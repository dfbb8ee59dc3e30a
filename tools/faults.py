"""Faults planted in runs of real models, and how often an audit and Polygraphy locate them.

python -m tools.faults [--runs N] [MODEL ...] plants one fault in each run, and prints the rates.
"""

from __future__ import annotations

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

import refnx
from refnx.frontends.sources import load_model
from refnx.inputs.samples import single_sample
from softfloat.protocol import Array

from .pretrained import model_path

# A kind changes y in place. Its second argument is a size times the root mean square of y.
Kind = Callable[[Array, float, np.random.Generator], object]


def _channels(y: Array) -> Array:
    return np.moveaxis(y, 1 if y.ndim == 4 else -1, 0)


def _rms(y: Array) -> float:
    return float(np.sqrt(np.square(y, dtype=np.float64).mean()))


def _add(part: Array, amount: Any) -> None:
    part += amount


def _swap(y: Array, rng: np.random.Generator) -> None:
    pair = rng.choice(len(_channels(y)), 2, replace=False)
    _channels(y)[pair] = _channels(y)[pair[::-1]]


SIZED: dict[str, Kind] = {
    "one element": lambda y, by, rng: np.add.at(y.reshape(-1), rng.integers(y.size), by),
    "one channel": lambda y, by, rng: _add(_channels(y)[rng.integers(len(_channels(y)))], by),
    "last column": lambda y, by, rng: _add(y[..., -1], by),
    "offset": lambda y, by, rng: _add(y, by),
    "gain": lambda y, by, rng: _add(y, y * np.float32(by / _rms(y))),
    "noise": lambda y, by, rng: _add(y, by * rng.standard_normal(y.shape, np.float32)),
    "scattered": lambda y, by, rng: _add(y, by * (rng.random(y.shape) < 0.001)),
}
GROSS: dict[str, Kind] = {
    "unwritten tail": lambda y, by, rng: y.reshape(-1)[-7:].fill(0),
    "swapped channels": lambda y, by, rng: _swap(y, rng),
    "shift by one": lambda y, by, rng: np.copyto(y, np.roll(y, 1, -1)),
    "clamp": lambda y, by, rng: np.clip(y, *(0.9 * np.abs(y).max() * s for s in (-1, 1)), out=y),
    "flipped sign": lambda y, by, rng: np.negative.at(y.reshape(-1), rng.integers(y.size)),
}
KINDS, SIZES = SIZED | GROSS, (1e-4, 1e-3, 1e-2)


@dataclass(frozen=True)
class Fault:
    node: int
    kind: str
    # None for a kind that has no size.
    size: float | None


class Bench:
    """A model that ONNX Runtime runs node by node, so that later nodes inherit a fault."""

    def __init__(self, name: str) -> None:
        self.model = load_model(model_path(name))
        self.feeds = single_sample(self.model, None, 0, {}).feeds
        self.nodes = self.model.graph.nodes
        self._protos = {node.output[0]: node for node in onnx.load(model_path(name)).graph.node}
        self._sessions: dict[int, Any] = {}
        self.clean = self.run({}, np.random.default_rng(0))[0]
        firsts = (self.clean[node.outputs[0]] for node in self.nodes)
        self._eligible = [
            index
            for index, y in enumerate(firsts)
            if y.dtype == np.float32 and y.ndim > 1 and y.size > 256 and 0 < _rms(y) < 1e30
        ]

    def runs(self, count: int, faults: int, seed: int) -> Iterator[tuple[Any, list[Fault]]]:
        """(tensors, faults) of each run. Kinds take turns, and nodes and sizes are drawn."""
        rng, kinds = np.random.default_rng(seed), list(KINDS)
        for start in range(0, count * faults, faults):
            planted: list[Fault] = []
            while not planted:
                plan = {}
                for turn, node in enumerate(rng.choice(self._eligible, faults, replace=False)):
                    kind = kinds[(start + turn) % len(kinds)]
                    plan[node] = Fault(
                        int(node), kind, rng.choice(SIZES) if kind in SIZED else None
                    )
                tensors, planted = self.run(plan, rng)
            yield tensors, planted

    def run(
        self, plan: Mapping[int, Fault], rng: np.random.Generator
    ) -> tuple[dict[str, Array], list[Fault]]:
        """The tensors, and those of the faults that changed any."""
        given, made, planted = self.model.graph.weights | self.feeds, dict[str, Array](), []
        for index, node in enumerate(self.nodes):
            inputs = {name: made.get(name, given.get(name)) for name in node.inputs if name}
            results = self._session(index, inputs).run(None, inputs)
            if fault := plan.get(index):
                y = results[0].copy()
                KINDS[fault.kind](y, (fault.size or 0) * _rms(y), rng)
                planted += [fault] * (not np.array_equal(y, results[0]))
                results[0] = y
            made.update(zip(filter(None, node.outputs), results, strict=True))
        return made, planted

    def _session(self, index: int, inputs: Mapping[str, Any]) -> Any:
        import onnxruntime

        if index not in self._sessions:
            node = self._protos[self.nodes[index].outputs[0]]
            types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
            ports = [helper.make_tensor_value_info(*item, None) for item in types.items()]
            outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
            opsets = [helper.make_opsetid(*item) for item in self.model.opsets.items()]
            graph = helper.make_graph([node], "node", ports, outputs)
            alone = helper.make_model(graph, opset_imports=opsets, ir_version=10)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
            self._sessions[index] = onnxruntime.InferenceSession(alone.SerializeToString(), options)
        return self._sessions[index]

    def audited(self, tensors: Mapping[str, Array]) -> set[int]:
        """The nodes that an audit calls `fault`."""
        report = refnx.run_audit(self.model, inputs=self.feeds, outputs=tensors)
        return {index for index, node in enumerate(report.nodes) if node.verdict == "fault"}

    def compared(self, tensors: Mapping[str, Array], reference: Mapping[str, Array]) -> list[int]:
        """The nodes whose results Polygraphy's default comparison rejects."""
        from polygraphy.comparator import IterationResult, SimpleCompareFunc
        from polygraphy.logger import G_LOGGER

        G_LOGGER.module_severity = G_LOGGER.CRITICAL
        passed = SimpleCompareFunc()(IterationResult(tensors), IterationResult(reference))
        return [i for i, node in enumerate(self.nodes) if not passed[node.outputs[0]]]


_METHODS = {
    "audit": "`refnx audit`",
    "clean": "Polygraphy, against a clean run of the same kernels",
    "exact": "Polygraphy, against the reference",
}


def main() -> None:
    parser = ArgumentParser(prog="python -m tools.faults")
    parser.add_argument("models", nargs="*", default=["minilm", "resnet50"], metavar="MODEL")
    parser.add_argument("--runs", type=int, default=60, help="for each model")
    options, totals = parser.parse_args(), Counter[tuple[str, str]]()
    for name in options.models:
        bench = Bench(name)
        names = list(bench.clean)
        exact = refnx.Interpreter(bench.model).run(names, bench.feeds)
        references = {"clean": bench.clean, "exact": dict(zip(names, exact, strict=True))}
        for tensors, (fault,) in bench.runs(options.runs, 1, 0):
            flagged = {key: bench.compared(tensors, each) for key, each in references.items()}
            for tool, nodes in {"audit": sorted(bench.audited(tensors)), **flagged}.items():
                totals[tool, "runs"] += 1
                totals[tool, "first"] += nodes[:1] == [fault.node]
                totals[tool, "alone"] += nodes == [fault.node]
                totals[tool, "others"] += len(set(nodes) - {fault.node})
                if tool == "audit" and nodes != [fault.node]:
                    print(f"missed in {name}: {fault} at {bench.nodes[fault.node]}: {nodes}")
    print("| method | runs | first flag is right | it is the only one | other nodes flagged |")
    print("| --- | --- | --- | --- | --- |")
    for tool, label in _METHODS.items():
        counts = (totals[tool, key] for key in ("runs", "first", "alone", "others"))
        print(f"| {label} | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    main()
