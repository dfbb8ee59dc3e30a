"""Rungs 3 and 4 of the ladder: narrower arithmetic, and known bugs. Each cause is one function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from softfloat.block_weights import by_columns
from softfloat.formats import BF16, F16, F32, TF32, Format
from softfloat.protocol import Array, Tensor
from softfloat.rounding import Rounding
from softfloat.tensor_cores import GENERATIONS

from ..engines.native import NativeEngine
from ..graph.values import FORMAT_OF, to_array
from ..operators.attention_faults import ATTENTION_FAULTS
from ..operators.deviations import DEVIATIONS
from ..operators.traits import Trait
from .element_errors import ElementErrors
from .habits import stepped, with_wide_statistics
from .kernel_model import SHORT_NAMES, WINOGRAD_TILES, KernelModel, Order
from .metrics import identical
from .region import Region
from .replay import rounded_array


@dataclass(frozen=True)
class Hypothesis:
    """`how` completes the words "a replay with"."""

    cause: str | None
    how: str
    model: KernelModel
    verdict: str = "precision"
    # Whether errors like the replay's will do, since a kernel's order may differ from its own.
    any_order: bool = False
    # Whether those may be of any size within the model's bounds.
    any_size: bool = False
    # A sentence on what was seen, in the user's terms.
    seen: str = ""
    # What to replay, if not the region itself: the region with an operator computed another way.
    variant: Region | None = None


Cause = Callable[[Region], Iterator[Hypothesis]]
CAUSES: list[Cause] = []


def cause(function: Cause) -> Cause:
    CAUSES.append(function)
    return function


def stored_as(array: Array, format: Format) -> bool:
    """Whether a type narrower than the array's own holds all its values."""
    own = FORMAT_OF.get(array.dtype)
    # A few bits that are zero could be chance.
    if not own or (own.precision - format.precision) * np.count_nonzero(array) < 12:
        return False
    return identical(array, rounded_array(array, format))


@cause
def flushed_subnormals(region: Region) -> Iterator[Hypothesis]:
    """First among equals: any narrower type gives a flushed result's zeros too."""
    for what in ("inputs and results", "inputs", "results"):
        model = KernelModel(flush_inputs="inputs" in what, flush_results="results" in what)
        yield Hypothesis("flush-to-zero", f"subnormal {what} taken as zero", model)


@cause
def narrow_accumulator(region: Region) -> Iterator[Hypothesis]:
    for format in (F16, BF16):
        if not region.sums or not (region.coarsest == format or stored_as(region.actual, format)):
            continue
        stepping = (F32,) if region.products == len(region.steps) else (F32, format)
        orders = [Order.SEQUENTIAL, *[Order.CHANNELS_LAST] * bool(region.count(Trait.CONVOLUTION))]
        for steps, order in product(stepping, orders):
            name = SHORT_NAMES[format]
            how = f"{'sums' if steps == F32 else 'every step'} kept in {name}, {order.value}"
            model = KernelModel(accumulator=format, steps=steps, order=order, result=format)
            yield Hypothesis(f"{name}-accumulation", how, model, any_order=order == orders[0])
        for threads in (32, 64, 128, 256) if not region.products else ():
            how = f"sums kept in {name}, by {threads} threads and then a tree"
            yield Hypothesis(f"{name}-accumulation", how, replace(model, threads=threads))


@cause
def narrow_steps(region: Region) -> Iterator[Hypothesis]:
    """The habit of rung 2, where cancellation makes it cost more than a few ULPs."""
    if region.narrow and region.format:
        format = region.coarsest
        how = f"its steps, other than sums, rounded to {SHORT_NAMES[format]}"
        model = stepped(region)
        if format == F16 and region.count(Trait.NORMALISATION):
            model = with_wide_statistics(model)
        cut = replace(model, constant_rounding=Rounding.TOWARD_ZERO)
        yield Hypothesis(f"{SHORT_NAMES[format]}-steps", how, model, any_order=True)
        if region.count(Trait.ERF):
            yield Hypothesis(f"{SHORT_NAMES[format]}-steps", how, cut, any_order=True)


@cause
def narrow_intermediates(region: Region) -> Iterator[Hypothesis]:
    """Those that a kernel may round. Small ones underflow, as in attention's backward pass."""
    if region.narrow and region.count(Trait.MAY_ROUND):
        name, model = SHORT_NAMES[region.coarsest], KernelModel(rounds_where_it_may=True)
        how = f"its intermediate values held in {name}"
        yield Hypothesis(f"{name}-steps", how, model, any_order=True)


@cause
def narrow_operands(region: Region) -> Iterator[Hypothesis]:
    for format in (BF16, TF32, F16):
        if format.precision >= region.coarsest.precision:
            continue
        name = SHORT_NAMES[format]
        stored = format if format != TF32 and stored_as(region.actual, format) else None
        # Deep in a region, one flipped rounding changes all later ones.
        deep, own = region.products > 1, f"{name}-operands"
        roundings = [Rounding.NEAREST_EVEN, Rounding.TOWARD_ZERO]
        roundings += [Rounding.NEAREST_AWAY] * (format == TF32)
        for how in roundings if region.products else ():
            model = KernelModel(operands=format, operand_rounding=how, result=stored)
            yield Hypothesis(own, f"factors rounded to {name}, {how.value}", model, any_order=deep)
        if stored:
            yield Hypothesis(own, f"its result rounded to {name}", KernelModel(result=stored))
        if format != TF32:
            model = KernelModel(storage=format, result=stored)
            text, shown = f"tensors held in {name}", bool(stored)
            yield Hypothesis(own, text, model, any_order=deep or shown, any_size=shown)


@cause
def int8_weights(region: Region) -> Iterator[Hypothesis]:
    scales = {None: "one scale", 0: "a scale for each first index", -1: "a scale for each column"}
    for (axis, text), symmetric in product(scales.items(), (True, False)) if region.weights else ():
        how = f"{text}, {'symmetric' if symmetric else 'with a zero point'},"
        model, seen = (
            KernelModel(int8_weights=(axis, symmetric)),
            "The weights look rounded to 8 bits.",
        )
        yield Hypothesis("int8-weights", how, model, seen=seen)


@cause
def tensor_cores(region: Region) -> Iterator[Hypothesis]:
    """Their blocks matter only for a match bit for bit, which a deep region cannot give."""
    for core in GENERATIONS if region.products == 1 and region.format else ():
        how = f"the tensor cores of the {core.name.upper()}"
        if region.coarsest in core.formats:
            # They cut their sums toward zero, which long products show even in an f32 accumulator.
            yield Hypothesis(None, how, KernelModel(order=core), "ok")
        if region.coarsest == F16:
            yield Hypothesis("fp16-accumulation", how, KernelModel(order=core, accumulator=F16))
        elif region.coarsest == F32 and TF32 in core.formats:
            yield Hypothesis("tf32-operands", how, KernelModel(order=core, operands=TF32))


@cause
def other_rounding(region: Region) -> Iterator[Hypothesis]:
    blends_integers = not region.format and region.count(Trait.INTERPOLATES)
    if region.narrow or region.count(Trait.DISCONTINUOUS) or blends_integers:
        model = KernelModel(rounding=Rounding.TOWARD_ZERO)
        yield Hypothesis("truncation", "results cut toward zero", model)
        if region.narrow and region.count(Trait.ELEMENTWISE | Trait.REDUCTION):
            model = replace(model, accumulator=region.coarsest, order=Order.SEQUENTIAL)
            yield Hypothesis("truncation", "each partial sum cut toward zero", model)
        model = KernelModel(rounding=Rounding.NEAREST_AWAY)
        yield Hypothesis("ties-away", "ties rounded away from zero", model)


@cause
def one_pass_variance(region: Region) -> Iterator[Hypothesis]:
    how = "the variance as mean(x²) - mean(x)²"
    for order in (Order.SEQUENTIAL, Order.ANY) if region.count(Trait.NORMALISATION) else ():
        model = KernelModel(order=order, variance="one-pass")
        loose = order == Order.SEQUENTIAL and region.shallow
        yield Hypothesis("one-pass-variance", how, model, any_order=loose, any_size=True)
        yield Hypothesis("one-pass-variance", how, replace(model, variance="clamped"))


@cause
def other_gelu(region: Region) -> Iterator[Hypothesis]:
    if region.count(Trait.ERF) or region.count(Trait.TANH_GELU):
        other = "erf" if region.count(Trait.TANH_GELU) else "tanh"
        yield Hypothesis(f"{other}-gelu", f"the {other} form of GELU", KernelModel(other_gelu=True))


@cause
def winograd(region: Region) -> Iterator[Hypothesis]:
    """In a narrow type, or in f32 where too few elements could show its tile pattern."""
    for tile in (
        WINOGRAD_TILES.values() if region.format and region.count(Trait.CONVOLUTION) else ()
    ):
        how = f"Winograd's F({tile}, 3) in {SHORT_NAMES[region.coarsest]}"
        yield Hypothesis("winograd", how, KernelModel(winograd=tile), any_order=True)


@cause
def deviating_operators(region: Region) -> Iterator[Hypothesis]:
    for deviation in (*DEVIATIONS, *ATTENTION_FAULTS):
        if any(deviation.applies(step.node) for step in region.steps):
            steps = [
                replace(s, operator=deviation.of(s.operator)) if deviation.applies(s.node) else s
                for s in region.steps
            ]
            yield Hypothesis(
                deviation.cause,
                deviation.how,
                KernelModel(),
                deviation.verdict,
                seen=deviation.seen,
                variant=replace(region, steps=steps),
            )


@cause
def saturated_pairs(region: Region) -> Iterator[Hypothesis]:
    """As x86's VPMADDUBSW does, for unsigned times signed bytes."""
    if region.products and any(x.dtype == np.int8 for x in region.inputs.values()):
        how = "each pair of products saturated in int16"
        yield Hypothesis("int16-saturation", how, KernelModel(saturated_pairs=True), "fault")


@cause
def dropped_term(region: Region) -> Iterator[Hypothesis]:
    """The term whose absence best accounts for the errors."""
    # Among thousands of terms, one fits the errors of a few outputs by chance.
    if (
        not region.format
        or region.expected.size < 8
        or not len(region.steps) == region.products == 1
    ):
        return
    errors, found = ElementErrors(region.expected, region.actual).errors, []

    class Engine(NativeEngine):
        block_matmul = staticmethod(by_columns)

        def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
            if bias.size == errors.size and 0 < b.size <= 1 << 25:
                left, right = (to_array(x).astype(np.float32) for x in (a, b))
                right = right.reshape(*a.shape[:-2], a.shape[-1], -1)
                shared = left * (errors.reshape(bias.shape) @ right.mT)
                rest = 2 * shared + np.square(left) * np.square(right).sum(-1)[..., None, :]
                found.append((int(rest.reshape(-1, a.shape[-1]).sum(0).argmin()), a.shape[-1]))
            return bias

    region.evaluate(Engine(threads=region.threads))
    for term, count in found:
        how = f"term {term} of {count} left out"
        yield Hypothesis("dropped-term", how, KernelModel(dropped_term=term), verdict="fault")


# Their errors can be small enough to pass as a habit.
SUBTLE_CAUSES = [narrow_accumulator, other_rounding, other_gelu]
