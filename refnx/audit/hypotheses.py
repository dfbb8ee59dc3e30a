"""The ways in which a kernel may have computed. To add a cause, write one function here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from softfloat.formats import BF16, F16, F32, TF32, Format
from softfloat.protocol import Array, Tensor
from softfloat.tensor_cores import TENSOR_CORES

from ..engines.native import NativeEngine
from ..graph.values import to_array, to_value
from ..judging.kernel_model import WINOGRAD_TILES
from . import engines
from .allowance import Check, by_bounds
from .deviation import Deviation, identical
from .engines import rounded
from .regions import Region

NAMES = {F16: "fp16", BF16: "bf16", TF32: "tf32"}


@dataclass(frozen=True)
class Replay:
    """`how` completes the words "a replay with"."""

    cause: str | None
    how: str
    result: Array
    # If a kernel's unknown order keeps it from matching: how many times the replay's error its
    # own may be, at least and at most.
    sizes: tuple[float, float] | None = None
    # Or a check under the bounds of this way of computing.
    check: Callable[[Deviation], Check | None] | None = None
    # The type that the kernel stores its result in, if that is narrower than the node's.
    stored: Format | None = None
    also: tuple[str, ...] = ()
    verdict: str = "precision"


Hypothesis = Callable[[Region], Iterator[Replay]]
HYPOTHESES: list[Hypothesis] = []


def hypothesis(function: Hypothesis) -> Hypothesis:
    HYPOTHESES.append(function)
    return function


def stored_as(region: Region, format: Format) -> bool:
    """Whether a type narrower than the result's own holds all that the run gave."""
    # A few bits that are zero could be chance.
    if not region.format or (region.format.precision - format.precision) * region.actual.size < 12:
        return False
    return identical(region.actual, _rounded_array(region.actual, format))


@hypothesis
def narrow_accumulator(region: Region) -> Iterator[Replay]:
    for format in (F16, BF16):
        if not region.sums or not (region.coarsest == format or stored_as(region, format)):
            continue
        stepping = (False,) if region.products == len(region.steps) else (False, True)
        layouts = (False, True) if region.count("Conv") else (False,)
        for steps, channels_last in product(stepping, layouts):
            engine = engines.NarrowSums(format, steps, channels_last, threads=region.threads)
            result = _rounded_array(region.replay(engine), format)
            how = f"{'every step' if steps else 'sums'} kept in {NAMES[format]}, term by term"
            how += " with channels last" if channels_last else ""
            also = ("overflow",) if engine.overflowed else ()
            yield Replay(f"{NAMES[format]}-accumulation", how, result, (1 / 32, 3), also=also)


@hypothesis
def narrow_operands(region: Region) -> Iterator[Replay]:
    for format in (BF16, TF32, F16):
        if format.precision >= region.coarsest.precision:
            continue
        name = NAMES[format]
        stored = format if format != TF32 and stored_as(region, format) else None
        # Deep in a region, one flipped rounding changes all later ones.
        sizes = (1 / 4, 4) if region.products > 1 else None
        found = partial(Replay, f"{name}-operands", sizes=sizes, stored=stored)
        roundings = ["to nearest", "toward zero", *["ties away"] * (format == TF32)]
        for how in roundings if region.products else ():
            result = region.replay(engines.NarrowOperands(format, how, threads=region.threads))
            result = _rounded_array(result, format) if stored else result
            yield found(f"factors rounded to {name}, {how}", result)
        if format == TF32:
            continue
        narrowed = partial(_narrowing, format, None if stored else region.target)
        result = region.replay(NativeEngine(threads=region.threads), narrowed)
        check = partial(by_bounds, region, blur=format) if stored else None
        yield found(f"tensors held in {name}", result, check=check)


@hypothesis
def tensor_cores(region: Region) -> Iterator[Replay]:
    """Their blocks matter only for a match bit for bit, which a deep region cannot give."""
    for core in TENSOR_CORES.values() if region.products == 1 else ():
        if region.coarsest == F16:
            cause, core = "fp16-accumulation", replace(core, accumulator=F16)
        elif region.coarsest == F32 and TF32 in core.formats:
            cause, core = "tf32-operands", replace(core, operands=TF32)
        else:
            continue
        result = region.replay(NativeEngine(core, threads=region.threads))
        yield Replay(cause, f"the tensor cores of the {core.name.upper()}", result)


@hypothesis
def flushed_subnormals(region: Region) -> Iterator[Replay]:
    inputs, results = set(region.inputs), {n for step in region.steps for n in step.node.outputs}
    ways = {"inputs and results": inputs | results, "inputs": inputs, "results": results}
    for what, names in ways.items():
        altered = partial(_flushing, names)
        result = region.replay(NativeEngine(threads=region.threads), altered)
        yield Replay("flush-to-zero", f"subnormal {what} taken as zero", result)
        if identical(result, region.expected):
            return


@hypothesis
def truncation(region: Region) -> Iterator[Replay]:
    if region.narrow and (np.abs(region.actual) <= np.abs(region.expected)).mean() > 0.9:
        result = region.replay(engines.Truncating(threads=region.threads))
        yield Replay("truncation", "results cut toward zero", result)


@hypothesis
def one_pass_variance(region: Region) -> Iterator[Replay]:
    if not region.count("Norm"):
        return
    check = partial(by_bounds, region, tape=engines.OnePassTape)
    for arithmetic, clamped in product(("stepwise", "exact"), (False, True)):
        engine = engines.OnePass(arithmetic, threads=region.threads)
        engine.clamped = clamped
        how = "the variance as mean(x²) - mean(x)²"
        yield Replay("one-pass-variance", how, region.replay(engine), check=check)


@hypothesis
def other_gelu(region: Region) -> Iterator[Replay]:
    if region.count("Gelu", "Erf"):
        forms = (step.node.attributes.get("approximate") for step in region.steps)
        other = "erf" if region.count("FastGelu") or "tanh" in forms else "tanh"
        result = region.replay(engines.OtherGelu(threads=region.threads))
        yield Replay(f"{other}-gelu", f"the {other} form of GELU", result)


@hypothesis
def dropped_term(region: Region) -> Iterator[Replay]:
    # Among thousands of terms, one fits the errors of a few outputs by chance.
    if len(region.steps) == region.products == 1 and region.expected.size >= 8:
        errors = Deviation(region.expected, region.actual).errors
        engine = engines.Dropping(errors, threads=region.threads)
        result = region.replay(engine)
        yield Replay("dropped-term", f"{engine.term} left out", result, verdict="fault")


@hypothesis
def winograd(region: Region) -> Iterator[Replay]:
    for tile in WINOGRAD_TILES.values() if region.count("Conv") else ():
        engine = engines.Winograd(tile, threads=region.threads)
        result = region.replay(engine)
        if all(errors is None for errors in engine.errors):
            return
        check = partial(by_bounds, region, tape=partial(engines.WinogradTape, engine.errors))
        # Winograd errs everywhere, so a run that is mostly more accurate gets no room for it.
        ours, theirs = (Deviation(region.expected, x).typical for x in (region.actual, result))
        how, used = f"Winograd's F({tile}, 3)", ours >= theirs / 3
        yield Replay(None, how, result, (1 / 8, 3), check if used else None, verdict="ok")


def _narrowing(format: Format, spared: str | None, name: str, x: Tensor) -> Tensor:
    return x if name == spared else rounded(x, format)


def _flushing(names: set[str], name: str, x: Tensor) -> Tensor:
    return engines.flushed(x) if name in names else x


def _rounded_array(array: Array, format: Format) -> Array:
    x = to_value(NativeEngine(), np.asarray(array))
    assert isinstance(x, Tensor)
    return to_array(rounded(x, format))
