"""The ways in which a kernel may depart from the reference. To add one, write a function here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from softfloat.formats import BF16, F16, F32, TF32, Format
from softfloat.protocol import Tensor
from softfloat.rounding import Rounding
from softfloat.tensor_cores import TENSOR_CORES

from ..engines.native import NativeEngine
from ..graph.values import to_array
from ..operators.traits import Trait
from .element_errors import ElementErrors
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
    # If a kernel's unknown order keeps it from matching: how many times the replay's error its
    # own may be, at least and at most.
    sizes: tuple[float, float] | None = None
    # Whether it is enough that the result is within the model's error bounds.
    bounded: bool = False
    verdict: str = "precision"


Cause = Callable[[Region], Iterator[Hypothesis]]
CAUSES: list[Cause] = []


def cause(function: Cause) -> Cause:
    CAUSES.append(function)
    return function


def stored_as(region: Region, format: Format) -> bool:
    """Whether a type narrower than the result's own holds all that the run gave."""
    # A few bits that are zero could be chance.
    if not region.format or (region.format.precision - format.precision) * region.actual.size < 12:
        return False
    return identical(region.actual, rounded_array(region.actual, format))


@cause
def narrow_accumulator(region: Region) -> Iterator[Hypothesis]:
    for format in (F16, BF16):
        if not region.sums or not (region.coarsest == format or stored_as(region, format)):
            continue
        stepping = (F32,) if region.products == len(region.steps) else (F32, format)
        orders = [Order.SEQUENTIAL, *[Order.CHANNELS_LAST] * bool(region.count(Trait.CONVOLUTION))]
        for steps, order in product(stepping, orders):
            name = SHORT_NAMES[format]
            how = f"{'sums' if steps == F32 else 'every step'} kept in {name}, {order.value}"
            model = KernelModel(accumulator=format, steps=steps, order=order, result=format)
            yield Hypothesis(f"{name}-accumulation", how, model, (1 / 32, 3))


@cause
def narrow_operands(region: Region) -> Iterator[Hypothesis]:
    for format in (BF16, TF32, F16):
        if format.precision >= region.coarsest.precision:
            continue
        name = SHORT_NAMES[format]
        stored = format if format != TF32 and stored_as(region, format) else None
        # Deep in a region, one flipped rounding changes all later ones.
        sizes = (1 / 4, 4) if region.products > 1 else None
        roundings = [Rounding.NEAREST_EVEN, Rounding.TOWARD_ZERO]
        for how in [*roundings, *[Rounding.NEAREST_AWAY] * (format == TF32)] * bool(
            region.products
        ):
            model = KernelModel(operands=format, operand_rounding=how, result=stored)
            text = f"factors rounded to {name}, {how.value}"
            yield Hypothesis(f"{name}-operands", text, model, sizes)
        if format != TF32:
            model = KernelModel(storage=format, result=stored)
            yield Hypothesis(
                f"{name}-operands", f"tensors held in {name}", model, sizes, bool(stored)
            )


@cause
def tensor_cores(region: Region) -> Iterator[Hypothesis]:
    """Their blocks matter only for a match bit for bit, which a deep region cannot give."""
    for core in TENSOR_CORES.values() if region.products == 1 else ():
        how = f"the tensor cores of the {core.name.upper()}"
        if region.coarsest == F16:
            yield Hypothesis("fp16-accumulation", how, KernelModel(order=core, accumulator=F16))
        elif region.coarsest == F32 and TF32 in core.formats:
            yield Hypothesis("tf32-operands", how, KernelModel(order=core, operands=TF32))


@cause
def flushed_subnormals(region: Region) -> Iterator[Hypothesis]:
    for what in ("inputs and results", "inputs", "results"):
        model = KernelModel(flush_inputs="inputs" in what, flush_results="results" in what)
        yield Hypothesis("flush-to-zero", f"subnormal {what} taken as zero", model)


@cause
def truncation(region: Region) -> Iterator[Hypothesis]:
    if region.narrow and (np.abs(region.actual) <= np.abs(region.expected)).mean() > 0.9:
        model = KernelModel(rounding=Rounding.TOWARD_ZERO)
        yield Hypothesis("truncation", "results cut toward zero", model)


@cause
def one_pass_variance(region: Region) -> Iterator[Hypothesis]:
    how = "the variance as mean(x²) - mean(x)²"
    for order in (Order.SEQUENTIAL, Order.ANY) if region.count(Trait.NORMALISATION) else ():
        model = KernelModel(order=order, variance="one-pass")
        yield Hypothesis("one-pass-variance", how, model, bounded=True)
        yield Hypothesis("one-pass-variance", how, replace(model, variance="clamped"))


@cause
def other_gelu(region: Region) -> Iterator[Hypothesis]:
    if region.count(Trait.ERF) or region.count(Trait.TANH_GELU):
        other = "erf" if region.count(Trait.TANH_GELU) else "tanh"
        yield Hypothesis(f"{other}-gelu", f"the {other} form of GELU", KernelModel(other_gelu=True))


@cause
def dropped_term(region: Region) -> Iterator[Hypothesis]:
    """The term whose absence best accounts for the errors."""
    # Among thousands of terms, one fits the errors of a few outputs by chance.
    if region.expected.size < 8 or not len(region.steps) == region.products == 1:
        return
    errors, found = ElementErrors(region.expected, region.actual).errors, []

    class Engine(NativeEngine):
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


@cause
def winograd(region: Region) -> Iterator[Hypothesis]:
    for tile in WINOGRAD_TILES.values() if region.count(Trait.CONVOLUTION) else ():
        how = f"Winograd's F({tile}, 3)"
        yield Hypothesis(None, how, KernelModel(winograd=tile), (1 / 8, 3), True, "ok")
