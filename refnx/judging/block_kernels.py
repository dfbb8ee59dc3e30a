"""Causes for the kernels that read weights quantised by block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from softfloat.block_weights import BlockWeights
from softfloat.protocol import Array

from ..operators.traits import Trait
from .causes import Hypothesis, cause
from .kernel_model import KernelModel
from .region import Region

# ONNX Runtime's CPU uses the weights' own blocks, and its WebGPU 128. Others have one for a row.
_INT8_BLOCKS = {0: "the weights' blocks", 128: "blocks of 128", 1 << 30: "whole rows"}


@cause
def int8_activations(region: Region) -> Iterator[Hypothesis]:
    for block, text in _INT8_BLOCKS.items() if region.count(Trait.INT8_ACTIVATIONS) else ():
        yield Hypothesis(
            "int8-activations",
            f"activations rounded to int8 by {text}",
            KernelModel(int8_activations=block),
            any_order=True,
            seen="The node's accuracy_level allows this.",
        )


def _swapped_codes(weights: BlockWeights) -> BlockWeights:
    return replace(weights, codes=weights.codes >> 4 | weights.codes << 4)


def _swapped_zeros(weights: BlockWeights) -> BlockWeights:
    count = weights.zeros.shape[1]
    return replace(weights, zeros=weights.zeros[:, np.minimum(np.arange(count) ^ 1, count - 1)])


def _fixed_zeros(middle: bool, weights: BlockWeights) -> BlockWeights:
    zero = weights.zeros.constant(middle << weights.bits - 1)
    return replace(weights, zeros=zero.broadcast_to(weights.zeros.shape))


def _shifted_zeros(shift: int, weights: BlockWeights) -> BlockWeights:
    return replace(weights, zeros=weights.zeros + shift)


def _neighbours(shift: int, edge: str, weights: BlockWeights) -> BlockWeights:
    def moved(scales: Array) -> Array:
        if edge == "runs on":
            return np.roll(scales, -shift)
        places = np.arange(scales.shape[1]) + shift
        return scales.take(places, 1, mode="wrap" if edge == "wraps" else "clip")

    return replace(weights, scales=weights.scales.move(moved))


def _misreadings() -> Iterator[tuple[str, str, Callable[[BlockWeights], BlockWeights]]]:
    yield "nibbles-swapped", "the two halves of each byte of the weights swapped", _swapped_codes
    yield (
        "nibbles-swapped",
        "the two halves of each byte of the zero points swapped",
        _swapped_zeros,
    )
    yield "zero-point-ignored", "every zero point in the middle", partial(_fixed_zeros, True)
    yield "zero-point-ignored", "no zero point", partial(_fixed_zeros, False)
    for shift, size in ((1, "large"), (-1, "small")):
        how = f"each zero point too {size} by one"
        yield "zero-point-off-by-one", how, partial(_shifted_zeros, shift)
    sides = {1: "next", -1: "previous"}
    for (shift, side), edge in product(sides.items(), ("runs on", "wraps", "stops")):
        how = f"the scale of the {side} block, by an index that {edge} at a column's end,"
        yield "wrong-scale", how, partial(_neighbours, shift, edge)


@cause
def misread_weights(region: Region) -> Iterator[Hypothesis]:
    for name, how, misread in _misreadings() if region.count(Trait.BLOCK_WEIGHTS) else ():
        yield Hypothesis(name, how, KernelModel(misreads=misread), "fault")
