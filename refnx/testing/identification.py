"""Finding the model of a kernel, and confirming it bit for bit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from softfloat.formats import BF16, F16, F32, F64, TF32, Format
from softfloat.protocol import Array
from softfloat.rounding import Rounding
from softfloat.tensor_cores import GENERATIONS

from ..errors import RefnxError, about
from ..graph.values import FORMAT_OF
from ..judging.kernel_model import KernelModel, Order
from .emulation import LENGTH_LIMITS, emulate, single_sum_operation
from .limits import Limits
from .probes import MAX_LENGTH, ProbedKernel, find_accumulator, find_tree
from .strategies import float_type

# Rows, terms and columns. Many rows make for few calls, and whole tiles for one order throughout.
_SIZES = {"matmul": {"m": 96, "k": 256, "n": 8}, "sum": {"rows": 64, "length": 1024}}
# How far the exponents of random terms spread: enough for sums in f16, f32 and f64 to round.
_SPREADS = (0, 4, 12, 22, 48)
_CONFIRMING_RESULTS = 1000


def identify(
    op: str, kernel: Callable[..., Any], *, dtype: DTypeLike = "float32", **limits: int
) -> KernelModel:
    """Find the order in which `kernel` adds, its accumulator, and how it rounds products.

    Args:
        op: `"matmul"` or `"sum"`.
        kernel, dtype: As for `gate`.
        limits: One size for each of `m`, `k` and `n` (by default 96, 256 and 8), or for `rows`
            and `length` (64 and 1024). The kernel is called at that shape alone.

    Returns:
        A model that gave the kernel's bits on random inputs. Print it, compare it with another,
        or pass it to `emulate` or as `bit_exact`.

    Raises:
        RefnxError: If the kernel is not deterministic, if its order depends on the position in
            the output, or if no model gives its bits.

    Example:
        >>> print(refnx.testing.identify("sum", lambda x: x.cumsum(-1)[:, -1], length=100))
        f32 accumulator; term by term
    """
    single_sum_operation(op)
    if not callable(kernel):
        raise RefnxError(f"identify(op, kernel) needs a function as its kernel, not {kernel!r}")
    sizes = Limits({name: [size] for name, size in _SIZES[op].items()}, {}, limits).choices
    if several := [name for name, choices in sizes.items() if len(choices) > 1]:
        raise RefnxError(f"an order is found at one size, so {several[0]} must be one number")
    rows, length, *columns = (int(size) for (size,) in sizes.values())
    if length > MAX_LENGTH:
        raise RefnxError(f"{LENGTH_LIMITS[op]} must be at most {MAX_LENGTH}, not {length}")
    probed = ProbedKernel(kernel, float_type(dtype), rows, length, columns[0] if columns else None)
    with about(op):
        return _confirmed_model(probed)


def _confirmed_model(kernel: ProbedKernel) -> KernelModel:
    a, b = _random_operands(kernel)
    actual = np.stack(list(map(kernel, a, b)))
    _require_one_order(kernel, a, b, actual)

    def fits(model: KernelModel) -> bool:
        # Most models are wrong, and a corner of a few results shows it at less cost.
        corner = emulate(model, "matmul", a[:10, :4], b[:10, :, :4])
        if _differs(corner, actual[:10, :4, :4]).any():
            return False
        return not _differs(emulate(model, "matmul", a, b), actual).any()

    if model := next(filter(fits, _models_without_trees(kernel)), None):
        return model
    accumulator = find_accumulator(kernel)
    nearest = KernelModel(accumulator=accumulator, order=find_tree(kernel, accumulator))
    if model := next(filter(fits, _variants(kernel, nearest)), None):
        return model
    wrong = _differs(emulate(nearest, "matmul", a, b), actual)
    raise RefnxError(
        f"no tree fits: the probes suggest '{nearest}', but on random inputs that gives other "
        f"bits in {wrong.sum()} of {wrong.size} results"
    )


def _random_operands(kernel: ProbedKernel) -> tuple[Array, Array]:
    """a and b of many calls, stacked. For a sum, b is all ones.

    In every other call the terms cancel in pairs. The result is then rounding error alone, which
    shows the order even after it is rounded to a narrow type.
    """
    rng, length, columns = np.random.default_rng(0), kernel.length, kernel.columns or 1
    calls = max(4 * len(_SPREADS), _CONFIRMING_RESULTS // (kernel.rows * columns))
    a = np.zeros((calls + 2, kernel.rows, length), kernel.dtype)
    b = np.ones((calls + 2, length, columns), kernel.dtype)
    for call in range(calls):
        # Below 2**6, so that long sums stay finite in f16.
        spread = _SPREADS[call % len(_SPREADS)]
        exponents = min(spread // 2, 6) - rng.integers(0, spread + 1, a.shape[1:])
        a[call] = np.ldexp(rng.standard_normal(a.shape[1:]), exponents)
        if kernel.columns:
            b[call] = rng.standard_normal(b.shape[1:])
        if call % 3 == 2 and kernel.dtype == np.float32:
            # With one bit more than tf32 and f16 hold, half of the factors are ties.
            a[call].view(np.uint32)[:] &= ~np.uint32((1 << F32.precision - TF32.precision - 1) - 1)
        if call % 2:
            first, second = rng.permutation(length)[: length // 2 * 2].reshape(2, -1)
            a[call][:, second], b[call][second] = -a[call][:, first], b[call][first]
    # Random terms seldom show a double rounding of the result, or the sign of a zero sum.
    above_a_tie = [2.0**10, 2.0 ** (10 - FORMAT_OF[kernel.dtype].precision), 2.0**-20]
    a[-2, :, :3], a[-1] = above_a_tie[:length], -0.0
    return a, b


def _require_one_order(kernel: ProbedKernel, a: Array, b: Array, actual: Array) -> None:
    calls = range(2 * len(_SPREADS))
    if any(_differs(kernel(a[call], b[call]), actual[call]).any() for call in calls):
        raise RefnxError("the kernel is not deterministic: two runs on one input gave other bits")
    for call in calls:
        y = kernel(*map(np.broadcast_to, (a[call, :1], b[call, :, :1]), (a.shape[1:], b.shape[1:])))
        if (wrong := _differs(y, y[:1, :1])).any():
            other = np.argwhere(wrong)[0, : 2 if kernel.columns else 1].tolist()
            raise RefnxError(
                "the order depends on the position in the output: given the same terms, "
                f"{wrong.sum()} of {wrong.size} results differ from the first, such as {other}. "
                "Other sizes may have one order throughout"
            )


def _models_without_trees(kernel: ProbedKernel) -> Iterator[KernelModel]:
    """Exact sums and tensor cores add many terms at once, so pairs cannot probe them."""
    yield from _variants(kernel, KernelModel(order=Order.EXACT))
    for core, accumulator in product(GENERATIONS, (F32, F16)):
        for model in _variants(kernel, KernelModel(order=core, accumulator=accumulator)):
            operands = FORMAT_OF[kernel.dtype] if model.operands == F32 else model.operands
            if operands in core.formats and accumulator in (F32, operands):
                yield model


def _variants(kernel: ProbedKernel, model: KernelModel) -> Iterator[KernelModel]:
    """The model, and then with the roundings before and after the sum that probes do not show."""
    yield model
    if FORMAT_OF[kernel.dtype] == F32:
        narrower: list[tuple[Format, Rounding]] = [
            *product((TF32, F16, BF16), [Rounding.NEAREST_EVEN]),
            *product([TF32], (Rounding.NEAREST_AWAY, Rounding.TOWARD_ZERO)),
        ]
        for operands, rounding in narrower:
            yield replace(model, operands=operands, operand_rounding=rounding)
    elif model.order == Order.EXACT or model.accumulator == F64:
        yield replace(model, result=F32)


def _differs(x: Array, y: Array) -> Array:
    """In their bits. Any NaN equals any other."""
    unsigned = f"u{x.itemsize}"
    return np.asarray((x.view(unsigned) != y.view(unsigned)) & ~(np.isnan(x) & np.isnan(y)))
