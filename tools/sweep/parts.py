"""The units of work of a sweep, and what each finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from softfloat import BF16, F16, F32
from softfloat.engine import ELEMENTWISE, SoftEngine
from softfloat.protocol import Array, Engine

from .mpfr import by_mpfr, distance_from_tie
from .subjects import Subject

# The soft engine takes one input from each run of this many, besides every hard one.
SOFT_STEP = 4096
HARDEST = 8
_BLOCK = 1 << 17
_EXAMPLES = 20


@dataclass
class Findings:
    """Counts of inputs, and some inputs themselves."""

    swept: int = 0
    hard: int = 0
    soft: int = 0
    narrow: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)
    # [the distance of the result from a tie, the input], the nearest first.
    hardest: list[tuple[float, int]] = field(default_factory=list)

    def compare(self, who: str, inputs: Array, actual: Array, expected: Array) -> None:
        if np.array_equal(actual, expected):
            return
        wrong = np.flatnonzero(actual != expected)
        self.wrong += len(wrong)
        for at in wrong[: _EXAMPLES - len(self.examples)]:
            x, got, right = (hex(array[at]) for array in (inputs, actual, expected))
            self.examples.append(f"{who} gives {got} for {x}, not {right}")


def total(parts: Iterable[Findings]) -> Findings:
    whole = Findings()
    for part in parts:
        for name, value in vars(part).items():
            setattr(whole, name, getattr(whole, name) + value)
    whole.hardest = sorted(whole.hardest)[:HARDEST]
    return whole


def sweep(name: str, subject: Subject, natives: Mapping[str, Engine], patterns: range) -> Findings:
    """These f32 inputs on each native engine, and the hard ones and a sample on the soft engine."""
    found, rng = Findings(swept=len(patterns)), np.random.default_rng(patterns.start)
    hard_inputs, soft_inputs, soft_results = [], [], []
    for start in patterns[::_BLOCK]:
        bits = np.arange(min(_BLOCK, patterns.stop - start), dtype=np.uint32) + np.uint32(start)
        expected, hard = subject.oracle(bits.view(np.float32))
        for isa, engine in natives.items():
            found.compare(isa, bits, subject.on(engine, bits), expected)
        runs = np.arange(len(bits) // SOFT_STEP) * SOFT_STEP
        chosen = np.union1d(hard, runs + rng.integers(SOFT_STEP, size=len(runs)))
        hard_inputs += bits[hard].tolist()
        soft_inputs.append(bits[chosen])
        soft_results.append(expected[chosen])
    bits = np.concatenate(soft_inputs)
    found.compare("soft", bits, subject.on(SoftEngine(), bits), np.concatenate(soft_results))
    found.hard, found.soft = len(hard_inputs), len(bits)
    found.hardest = sorted((distance_from_tie(name, F32, x), x) for x in hard_inputs)[:HARDEST]
    return found


def sweep_narrow(name: str, step: int = 1) -> Findings:
    """The soft engine on the f16 and bf16 values, against MPFR alone."""
    found, bits = Findings(), np.arange(0, 1 << 16, step)
    for format in (F16, BF16):
        expected = np.array([by_mpfr(name, format, x) for x in bits.tolist()])
        found.compare(f"soft {format}", bits, ELEMENTWISE[name](bits, format=format), expected)
        found.narrow += len(bits)
    return found
