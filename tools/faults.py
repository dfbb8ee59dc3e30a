"""Faults planted in runs of real models, and how often an audit and Polygraphy locate them.

python -m tools.faults [MODEL ...] prints the audit's rates by type and size. See --help.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np

import refnx
from softfloat.protocol import Array

from .fault_kinds import GROSS, SIZED, rms, spacing, with_fault
from .node_by_node import MODELS, MOVES, TYPES, ModelRun, cast_floats, in_f32, load, run_nodes

FINDINGS = ("precision", "range", "fault")
# In ULPs. The rounding error of a long sum in f32 is itself many ULPs of f32.
SIZES = {
    "f16": (1, 2, 4, 8, 16, 32, 64),
    "bf16": (1, 2, 4, 8, 16, 32, 64),
    "f32": (1, 4, 16, 64, 256, 1024, 4096),
}
# A gross fault that moves no element this far, such as a flipped sign near zero, is not planted.
_GROSS_ULPS = 16
# How far inherited faults may raise a tensor's root mean square.
_GROWTH = 8


@dataclass(frozen=True)
class Fault:
    node: int
    kind: str
    # None for a gross kind.
    ulps: int | None


@dataclass(frozen=True)
class Trial:
    """A fault, and what the audit of its run said."""

    fault: Fault
    # The model, the type and the node, for messages.
    place: str
    verdict: str
    # The run's findings at nodes without a fault.
    false_alarms: tuple[str, ...]

    @property
    def located(self) -> bool:
        return self.verdict in FINDINGS and not self.false_alarms

    def __str__(self) -> str:
        size = f"{self.fault.ulps} ULPs" if self.fault.ulps else "gross"
        others = f"; false alarms: {', '.join(self.false_alarms)}" if self.false_alarms else ""
        return f"{self.place}: {self.fault.kind}, {size}, is {self.verdict}{others}"


class Bench:
    """A model in one type, run node by node so that later nodes inherit a fault.

    ONNX Runtime computes each node in f32 from the run's own tensors. A fault is added to that
    result, which is then rounded once.
    """

    def __init__(self, name: str, type_name: str = "f32") -> None:
        self.label, self.dtype = f"{name} {type_name}", TYPES[type_name]
        self.model, self.feeds = load(name, type_name)
        self.nodes = self.model.graph.nodes
        self._compute = in_f32(self.model)
        self.clean = self.run([], np.random.default_rng(0))[0]
        self._clean_rms = {
            name: rms(y) for name, y in self.clean.tensors.items() if y.dtype == self.dtype
        }
        # Any change shows at a node that computes nothing, so faults there would flatter the rates.
        self.eligible = [
            index
            for index, node in enumerate(self.nodes)
            if node.op not in MOVES and self._can_hold_faults(node.outputs[0])
        ]

    def _can_hold_faults(self, name: str) -> bool:
        y = self.clean.tensors[name]
        return y.ndim > 1 and y.size > 256 and 0 < self._clean_rms.get(name, 0) < 1e30

    def run(self, plan: Sequence[Fault], rng: np.random.Generator) -> tuple[ModelRun, list[Fault]]:
        """The run, and those of the faults that changed it."""
        faults, planted = {fault.node: fault for fault in plan}, []

        def compute(index: int, inputs: list[Any]) -> list[Array]:
            wide = self._compute(index, inputs)
            results = [cast_floats(y, self.dtype) for y in wide]
            if fault := faults.get(index):
                y = with_fault(wide[0], fault.kind, fault.ulps, self.dtype, rng).astype(self.dtype)
                change = np.abs(y.astype(np.float64) - results[0].astype(np.float64))
                least = 0 if fault.ulps else _GROSS_ULPS * spacing(wide[0], self.dtype)
                if (change > least).any():
                    planted.append(fault)
                    results[0] = y
            return results

        with np.errstate(all="ignore"):
            return run_nodes(self.model, self.feeds, compute), planted

    def runs(
        self, sizes: Sequence[int | None], *, count: int = 1, faults: int = 28, seed: int = 0
    ) -> Iterator[tuple[ModelRun, list[Fault]]]:
        """Runs with up to `faults` faults each, at drawn nodes. None is the size of gross kinds.

        Every pair of a kind and a size takes its turn. At least half of the nodes stay honest.
        """
        rng = np.random.default_rng([seed, *self.label.encode(), *(size or 0 for size in sizes)])
        pairs = [(kind, size) for size in sizes for kind in (SIZED if size else GROSS)]
        turns = cycle(pairs[index] for index in rng.permutation(len(pairs)))
        for _ in range(count):
            wanted, planted = min(faults, len(self.eligible) // 2), list[Fault]()
            while not planted:
                nodes = rng.choice(self.eligible, wanted, replace=False)
                run, planted = self.run([Fault(int(node), *next(turns)) for node in nodes], rng)
                if self._blew_up(run):
                    wanted, planted = max(wanted * 3 // 4, 1), []
            yield run, planted

    def _blew_up(self, run: ModelRun) -> bool:
        limits = self._clean_rms.items()
        return not all(rms(run.tensors[name]) <= _GROWTH * clean for name, clean in limits)

    def audited(self, run: ModelRun, faults: Sequence[Fault]) -> list[Trial]:
        nodes = refnx.run_audit(run.model, inputs=run.feeds, outputs=run.tensors).nodes
        faulty = {fault.node for fault in faults}
        alarms = tuple(
            f"{self.nodes[index]} is {node.verdict}"
            for index, node in enumerate(nodes)
            if node.verdict in FINDINGS and index not in faulty
        )
        return [
            Trial(f, f"{self.label}, {self.nodes[f.node]}", nodes[f.node].verdict, alarms)
            for f in faults
        ]

    def trials(self, sizes: Sequence[int | None], **options: int) -> list[Trial]:
        """Each fault of `runs`, audited."""
        return [trial for each in self.runs(sizes, **options) for trial in self.audited(*each)]

    def compared(self, tensors: Mapping[str, Array], reference: Mapping[str, Array]) -> list[int]:
        """The nodes whose results Polygraphy's default comparison rejects."""
        from polygraphy.comparator import IterationResult, SimpleCompareFunc
        from polygraphy.logger import G_LOGGER

        G_LOGGER.module_severity = G_LOGGER.CRITICAL
        # It cannot compute with NumPy arrays of bf16.
        sides = (
            IterationResult({name: cast_floats(y, TYPES["f32"]) for name, y in side.items()})
            for side in (tensors, reference)
        )
        passed = SimpleCompareFunc()(*sides)
        return [i for i, node in enumerate(self.nodes) if not passed[node.outputs[0]]]


def _print_table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, row))} |")


def _sizes(options: Namespace, type_name: str) -> list[int | None]:
    return [size or None for size in options.sizes or (*SIZES[type_name], 0)]


def _print_rates(options: Namespace) -> None:
    results: dict[tuple[str, int | None], list[Trial]] = defaultdict(list)
    for type_name, name in product(options.types, options.models):
        bench = Bench(name, type_name)
        for size in _sizes(options, type_name):
            trials = bench.trials(
                [size], count=options.runs, faults=options.faults, seed=options.seed
            )
            results[type_name, size] += trials
            for trial in trials:
                if options.misses and not trial.located:
                    print(f"missed in {trial}", flush=True)
    rows = []
    for (type_name, size), trials in results.items():
        located = [trial.verdict for trial in trials if trial.located]
        shares = (f"{n} ({n / len(trials):.0%})" for n in (len(located), located.count("fault")))
        spoiled = sum(bool(trial.false_alarms) for trial in trials)
        rows.append([type_name, size or "gross", len(trials), *shares, spoiled])
    _print_table(["type", "ULPs", "planted", "located", "as `fault`", "beside a false alarm"], rows)


_METHODS = {
    "audit": "`refnx audit`",
    "clean": "Polygraphy, against a clean run of the same kernels",
    "exact": "Polygraphy, against the reference",
}


def _print_comparison(options: Namespace) -> None:
    totals = Counter[tuple[str, str]]()
    for type_name, name in product(options.types, options.models):
        bench = Bench(name, type_name)
        names = list(bench.clean.tensors)
        exact = refnx.Interpreter(bench.model).run(names, bench.feeds)
        references = {"clean": bench.clean.tensors, "exact": dict(zip(names, exact, strict=True))}
        sizes = _sizes(options, type_name)
        for run, (fault,) in bench.runs(sizes, count=options.runs, faults=1, seed=options.seed):
            flagged = {key: bench.compared(run.tensors, each) for key, each in references.items()}
            audited = refnx.run_audit(run.model, inputs=run.feeds, outputs=run.tensors).nodes
            flagged["audit"] = [i for i, node in enumerate(audited) if node.verdict in FINDINGS]
            for method, nodes in flagged.items():
                totals[method, "runs"] += 1
                totals[method, "first"] += nodes[:1] == [fault.node]
                totals[method, "alone"] += nodes == [fault.node]
                totals[method, "others"] += len(set(nodes) - {fault.node})
    keys = ("runs", "first", "alone", "others")
    _print_table(
        ["method", "runs", "first flag is right", "it is the only one", "other nodes flagged"],
        [[label, *(totals[method, key] for key in keys)] for method, label in _METHODS.items()],
    )


def main() -> None:
    parser = ArgumentParser(prog="python -m tools.faults")
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, metavar="MODEL", help=f"of {', '.join(MODELS)}")
    add("--types", nargs="+", default=list(TYPES), choices=TYPES)
    add("--sizes", nargs="+", type=int, metavar="ULPS", help="0 stands for the gross kinds")
    add("--runs", type=int, default=1, help="for each model, type and size")
    add("--faults", type=int, default=28, help="the most in one run")
    add("--seed", type=int, default=0)
    add("--misses", action="store_true", help="list the faults that were not located")
    add(
        "--polygraphy",
        action="store_true",
        help="compare with Polygraphy: each run has one fault, and the sizes share the runs",
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    if min(options.runs, options.faults) < 1 or min([options.seed, *(options.sizes or ())]) < 0:
        parser.error("--runs and --faults must be positive, and --seed and --sizes not negative")
    (_print_comparison if options.polygraphy else _print_rates)(options)


if __name__ == "__main__":
    main()
