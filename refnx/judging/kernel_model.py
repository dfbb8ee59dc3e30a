"""How a kernel computes. `replay` runs a model of one, and `bounds` derives the error it allows."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Enum
from typing import Literal

from softfloat.block_weights import BlockWeights
from softfloat.formats import BF16, F16, F32, TF32, Format
from softfloat.rounding import Rounding
from softfloat.tensor_cores import TensorCore

from .summation_tree import SummationTree

# As causes and options spell them.
SHORT_NAMES = {F32: "fp32", F16: "fp16", BF16: "bf16", TF32: "tf32"}
# The m of each Winograd algorithm F(m, 3), which is the side of its output tile.
WINOGRAD_TILES = {"winograd2": 2, "winograd4": 4, "winograd6": 6}


class Order(Enum):
    """The order of a sum's terms. Where it is not known, a replay sums exactly."""

    ANY = "in any order"
    # Runs of terms or interleaved lanes, but not sorted by sign.
    USUAL = "in a usual order"
    SEQUENTIAL = "term by term"
    # A convolution takes all the channels of one tap before the next tap.
    CHANNELS_LAST = "term by term with channels last"
    EXACT = "exact sum, rounded once"


@dataclass(frozen=True, kw_only=True)
class KernelModel:
    """The default computes in f32 or wider, and rounds once to the type of the result."""

    # What the factors of a product are rounded to, and how.
    operands: Format = F32
    operand_rounding: Rounding = Rounding.NEAREST_EVEN
    # What holds a sum. None stands for the type of a product's own tensors.
    accumulator: Format | None = F32
    order: Order | TensorCore | SummationTree = Order.ANY
    # As GPUs reduce: the threads that each sum every nth term, before a tree adds their halves.
    threads: int = 1
    # What holds the other intermediate values within a node.
    steps: Format = F32
    # What attention's scores are rounded to before the softmax. Only the bounds model this.
    scores: Format = F32
    # What a product may be rounded to before its bias is added. Only the bounds model this.
    unbiased: Format = F32
    # Whether a replay rounds at each MayRound node. The bounds always allow that.
    rounds_where_it_may: bool = False
    # How its formulas' constants are rounded to `steps`. Some shader compilers cut them.
    constant_rounding: Rounding = Rounding.NEAREST_EVEN
    # What holds tensors between nodes, and the final result, where that is not their own type.
    storage: Format | None = None
    result: Format | None = None
    # How a result is rounded to a narrow type or to a whole number.
    rounding: Rounding = Rounding.NEAREST_EVEN
    # Whether subnormals are taken as zero.
    flush_inputs: bool = False
    flush_results: bool = False

    # The m of Winograd's F(m, 3) for 3x3 convolutions, or 0 for the direct sum.
    winograd: int = 0
    # One pass takes mean(x * x) - mean(x) ** 2, which may be clamped at zero.
    variance: Literal["two-pass", "one-pass", "clamped"] = "two-pass"
    # Whether functions such as erf and tanh are accurate only absolutely, as polynomials are.
    absolute_functions: bool = False
    # Whether it interpolates at a rounded coordinate, whose error grows with the image.
    rounded_coordinates: bool = False
    # Whether it computes GELU by tanh where erf is asked for, and the reverse.
    other_gelu: bool = False
    # How weights are rounded to 8-bit integers: the axes that share a scale, as all but the first
    # (0), all but the last (-1) or all (None), and whether the grid is symmetric about zero.
    int8_weights: tuple[int | None, bool] | None = None
    # Where a node allows it, the length of the blocks in which activations are rounded to int8. 0
    # stands for the node's own.
    int8_activations: int | None = None
    # For products that sum in the 13 fraction bits of fp8 tensor cores, after how many terms a sum
    # moves to f32, or 0 for never. Only the bounds model this.
    fp8_sums: int | None = None

    # Bugs: the index of a term that every dot product leaves out, and whether each pair of integer
    # products saturates in int16.
    dropped_term: int | None = None
    saturated_pairs: bool = False
    # What it takes block-quantised weights to be.
    misreads: Callable[[BlockWeights], BlockWeights] | None = None

    def __str__(self) -> str:
        order = self.order
        parts = [f"{self.accumulator or 'own-type'} accumulator"] if order != Order.EXACT else []
        if isinstance(order, TensorCore):
            parts.append(f"{order.name} tensor cores")
        else:
            parts.append(order.value if isinstance(order, Order) else str(order))
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name not in ("accumulator", "order") and value != field.default:
                parts.append(f"{field.name}={getattr(value, 'name', value)}")
        return "; ".join(parts).replace("bfloat", "bf").replace("float", "f")
