"""The `native` engine: the C kernels behind the protocol of primitives."""

from collections.abc import Sequence
from copy import copy
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from softfloat.block_weights import BlockWeights, by_columns
from softfloat.engine import ELEMENTWISE, SoftEngine
from softfloat.errors import OperandError
from softfloat.formats import BF16, F16, F32, F64, TF32, Format, require_arithmetic
from softfloat.integer_products import batched_product
from softfloat.protocol import Array, Tensor
from softfloat.scaled import Scaled, by_factors, by_tensor_cores
from softfloat.tensor_cores import TensorCore
from softfloat.views import broadcast_shape, contiguous, ensure_array, strided

from . import buffers
from .calls import Call
from .library import check_threads, falls_back, library
from .product_pieces import EMULATED_WORK, PLAIN_WORK, Product

_NARROW = (F16, BF16)
_WIDE = (F32, F64)
_INTEGERS = {np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32", "int64")}
_BYTE = np.dtype(np.uint8)
_BYTES = {_BYTE, np.dtype(np.int8)}

_Element = Format | np.dtype[Any]


class _ProductRule(NamedTuple):
    arithmetic: str
    core: tuple[str | int, ...]
    # The formats of the factors and of the bias.
    operands: Format
    start: Format
    # The multiply-adds that one call may do.
    work: int


class NativeEngine:
    """See `softfloat.protocol.Engine`. A tensor's data are its patterns, in `format.storage`.

    What has no kernel is left to the soft engine, which gives the same bits by definition.
    In an installation with no C library, that is everything.
    """

    def __init__(
        self,
        arithmetic: str | TensorCore = "exact",
        *,
        threads: int | None = None,
        isa: str | None = None,
    ) -> None:
        self.soft = SoftEngine(arithmetic)
        self._built = not falls_back()
        if not self._built:
            check_threads(threads)
            return
        self._library = library()
        self.kernels = self._library.kernels(isa).reference
        self.threads = self._library.threads(threads)
        self._arithmetic = "exact" if self.soft.core else self.soft.arithmetic

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        # A NumPy scalar has no address that lasts.
        bits = ensure_array(bits).astype(format.storage, copy=False)
        return Tensor(self, format, bits if bits.flags.aligned else bits.copy())

    def to_bits(self, x: Tensor) -> Array:
        return x.data

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        first = operands[0]
        require_arithmetic(first.format)
        if name in ("neg", "absolute"):
            sign = first.format.storage.type(1 << (first.format.width - 1))
            bits = first.data ^ sign if name == "neg" else first.data & ~sign
            return Tensor(self, first.format, ensure_array(bits))
        format = first.format
        if not self._built or not (format is F32 or (format is F64 and _is_basic(name))):
            return self._adopt(self.soft.apply(name, *map(self._softened, operands)))
        if len(operands) != ELEMENTWISE[name].__code__.co_argcount:
            raise TypeError(f"{name} cannot take {len(operands)} operands")
        arrays = [operand.data for operand in operands]
        out, undecided = self._map(name, arrays, format, format)
        if undecided:
            places = np.flatnonzero(out == self._library.c.REFNX_UNDECIDED)
            out.flat[places] = ELEMENTWISE[name](
                *(a.flat[places] for a in np.broadcast_arrays(*arrays))
            )
        return Tensor(self, format, out)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        if not self._built or a.format not in (*_NARROW, *_WIDE):
            return self.soft.compare(name, self._softened(a), self._softened(b))
        format = F64 if a.format is F64 else F32
        arrays = [a.to(format).data, b.to(format).data]
        return self._map(name, arrays, format, _BYTE)[0].view(np.bool_)

    def convert(self, x: Tensor, format: Format) -> Tensor:
        if x.format in _NARROW and format is not F32:
            return x.to(F32).to(format)
        if self._built and F32 in (x.format, format) and {x.format, format} <= {*_NARROW, *_WIDE}:
            return Tensor(self, format, self._converted(x.data, x.format, format))
        return self._adopt(self.soft.convert(self._softened(x), format))

    def from_integer(self, values: Array, format: Format) -> Tensor:
        source = _BYTE if values.dtype.kind == "b" else values.dtype
        # Going through f32 rounds only once if it holds the value, or if f16 overflows anyway.
        direct = format in (*_WIDE, F16) or (format is BF16 and source.itemsize <= 2)
        if not self._built or source not in _INTEGERS or not direct:
            return self._adopt(self.soft.from_integer(values, format))
        wide = F64 if format is F64 else F32
        values = ensure_array(values).view(source)
        values = values if values.flags.aligned else values.copy()
        return Tensor(self, wide, self._converted(values, source, wide)).to(format)

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        if not self._built or dtype not in _INTEGERS:
            return self.soft.to_integer(self._softened(x), dtype)
        wide = F64 if x.format is F64 else F32
        return self._converted(x.to(wide).data, wide, dtype)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        if not self._built or rows[0].format is not F32:
            return self._adopt(self.soft.reduce(name, *map(self._softened, rows)))
        *outer, length = rows[0].shape
        if rows[-1].shape != rows[0].shape:
            raise ValueError(f"shapes differ: {list(rows[0].shape)} and {list(rows[-1].shape)}")
        c = self._library.c
        arrays = [
            x.data if x.ndim <= c.REFNX_MAX_RANK else x.data.reshape(prod(outer), length)
            for x in rows
        ]
        arrays = [
            x if length <= c.REFNX_SHORT_ROW or x.strides[-1] == 4 else x.copy() for x in arrays
        ]
        sizes = (4,) * (len(rows) + 1)
        if len(rows) != 1 + (name == "dot"):
            raise TypeError(f"{name} cannot take {len(rows)} operands")
        call = Call("reduce", f"reduce_{name}", sizes, arithmetic=self._arithmetic)
        out, _ = self._result(call, arrays, (prod(outer),), F32.storage)
        return Tensor(self, F32, out.reshape(*outer, 1))

    def sum_of_windows(self, x: Tensor, axes: int) -> Tensor | None:
        """The sums over the last axes with no copy, or None if they must go through `reduce`."""
        if not self._built or x.format is not F32 or type(self).reduce is not NativeEngine.reduce:
            return None
        c, outer = self._library.c, x.shape[:-axes]
        if x.ndim > c.REFNX_MAX_RANK or prod(x.shape[-axes:]) > c.REFNX_SHORT_ROW:
            return None
        call = Call("reduce", "reduce_sum", (4, 4), arithmetic=self._arithmetic, depth_axes=axes)
        return Tensor(self, F32, self._result(call, [x.data], outer, F32.storage)[0])

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        if not self._built or a.format not in (F32, *_NARROW):
            a, b, bias = map(self._softened, (a, b, bias))
            return self._adopt(self.soft.matmul(a, b, bias, depth_axes))
        left, right, result = a.shape, b.shape, bias.shape
        batch, split = len(left) - 2, len(left) - 2 + depth_axes
        folded = (right[:batch], prod(right[batch:split]), prod(right[split:]))
        if folded != (left[:-2], left[-1], result[-1]) or left[:-1] != result[:-1]:
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
        format, rule = a.format, self._product_rule(a.format)
        call = Call("matmul", 0, (4,) * 4, "float32", format.name, *rule[:2], depth_axes)
        arrays = [
            *map(self._widened, (a.to(rule.operands), b.to(rule.operands), bias.to(rule.start)))
        ]
        if bias.size * left[-1] <= rule.work:
            return Tensor(self, F32, self._result(call, arrays, result, F32.storage)[0]).to(format)
        out = self._empty(result, F32.storage)
        for piece in Product(arrays[0], arrays[1], arrays[2], out, depth_axes).pieces(rule.work):
            piece.out[...] = self._result(call, piece[:3], piece.out.shape, F32.storage)[0]
        return Tensor(self, F32, out).to(format)

    def _product_rule(self, format: Format) -> _ProductRule:
        if (core := self.soft.core) and (operands := core.operand_format(format)):
            start = core.accumulator if core.bias_first else format
            work = self.threads * EMULATED_WORK
            return _ProductRule("tensor_core", self._blocks(core, operands), operands, start, work)
        emulated = format is not F32 and self.soft.arithmetic == "stepwise"
        work = self.threads * (EMULATED_WORK if emulated else PLAIN_WORK)
        return _ProductRule(self._arithmetic, (), format, format, work)

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        """As `by_columns`."""
        format, (depth, width) = a.format, weights.shape
        if not self._built or format not in (F32, *_NARROW) or not bias.size * depth:
            return by_columns(a, weights, bias)
        if (rule := self._product_rule(format)).operands != format:
            return by_columns(a, weights, bias)
        if (a.shape, bias.shape[1:]) != ((bias.shape[0], depth), (width,)):
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(weights.shape)}")
        weights.check()
        sizes = 4, 4, 1, 4, 4, 4, 4
        call = Call("block_matmul", weights.bits, sizes, "float32", format.name, *rule[:2])
        left, addend, parts = self._widened(a), self._widened(bias.to(rule.start)), []
        for first in range(0, width, step := max(rule.work // a.size, 1)):
            part, added = weights.columns(span := slice(first, first + step)), addend[:, span]
            packed = *map(contiguous, (part.codes, part.blocks)), part.scales.data, part.zeros.data
            parts.append(self._result(call, [left, added, *packed], added.shape, F32.storage)[0])
        return Tensor(self, F32, np.concatenate(parts, 1) if parts[1:] else parts[0]).to(format)

    def scaled_matmul(self, a: Scaled, b: Scaled, promotion: int) -> Tensor:
        """As `SoftEngine.scaled_matmul`."""
        if not self.soft.core:
            return by_factors(a, b)
        blocks = copy(self)
        blocks.soft = SoftEngine(core := self.soft.core.for_fp8(a.format, b.format))
        return by_tensor_cores(a, b, core, promotion, partial(NativeEngine.matmul, blocks))

    def integer_matmul(self, a: Array, a_zeros: Array, b: Array, b_zeros: Array) -> Array:
        """As `batched_product`."""
        if not self._built:
            return batched_product(a, a_zeros, b, b_zeros)
        (items, rows, depth), columns = a.shape, b.shape[2]
        if (a_zeros.shape, b.shape, b_zeros.shape) != (
            (items, rows), (items, depth, columns), (items, columns),
        ):  # fmt: skip
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
        if (a.dtype, b.dtype) != (a_zeros.dtype, b_zeros.dtype) or {a.dtype, b.dtype} - _BYTES:
            raise TypeError(f"cannot multiply {a.dtype} and {b.dtype}")
        a, b = (x if x.strides[2] == 1 else x.copy() for x in (a, b))
        call = Call("integer_matmul", 0, (1, 1, 1, 1, 4), a.dtype.name, b.dtype.name)
        shape = items, rows, columns
        return self._result(call, [a, a_zeros, b, b_zeros], shape, np.dtype(np.int32))[0]

    def _blocks(self, core: TensorCore, operands: Format) -> tuple[str | int, ...]:
        size, c = core.block_size(operands), self._library.c
        if not (
            0 < size <= c.REFNX_MAX_BLOCK_PRODUCTS
            and 0 <= core.fraction_bits <= c.REFNX_MAX_BLOCK_FRACTION_BITS
            and (core.result_bits == F32.fraction_bits or core.origins)
            and abs(core.lowest_alignment) < 256
        ):
            raise OperandError(f"the native engine does not support the blocks of {core}")
        widths = size, core.fraction_bits, core.result_bits, core.lowest_alignment
        return *widths, *core.lowest_binades(operands), core.accumulator.name, core.bias_first

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return buffers.empty(shape, dtype)

    def _result(
        self, call: Call, operands: Sequence[Array], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> tuple[Array, int]:
        """What the kernel writes, and how many of its elements are undecided."""
        out, common = buffers.empty(shape, dtype), shape if call.kernel == "map" else None
        views = self._library.mixed_views(call.itemsizes, [*operands, out], common)
        undecided = self.kernels.call(self._library.call(call), views, self.threads)
        if undecided < 0:
            raise MemoryError("There is no room for a matrix product's buffers.")
        return out, undecided

    def _map(
        self, name: str, arrays: Sequence[Array], source: _Element, target: _Element
    ) -> tuple[Array, int]:
        call, storage = _map_call(name, len(arrays), source, target)
        return self._result(call, arrays, broadcast_shape(*[x.shape for x in arrays]), storage)

    def _converted(self, data: Array, source: _Element, target: _Element) -> Array:
        return self._map("convert", [data], source, target)[0]

    def _widened(self, x: Tensor) -> Array:
        """The patterns as f32, converting only once what overlapping or broadcast axes repeat."""
        data = x.data
        if x.format is F32:
            return data
        if x.format is TF32:
            return x.to(F32).data
        span = 1 + sum((n - 1) * s for n, s in zip(data.shape, data.strides, strict=True)) // 2
        if not 0 < span <= data.size or min(data.strides) < 0:
            return x.to(F32).data
        memory = strided(data, (span,), (2,))
        wide = Tensor(self, x.format, memory).to(F32).data
        return strided(wide, data.shape, [2 * s for s in data.strides])

    def _softened(self, x: Tensor) -> Tensor:
        return self.soft.from_bits(x.data, x.format)

    def _adopt(self, x: Tensor) -> Tensor:
        return Tensor(self, x.format, self.soft.to_bits(x))


@cache
def _is_basic(name: str) -> bool:
    """Whether the primitive has a kernel for binary64 too."""
    return library().code(f"map_{name}") < library().code("map_fma")


@cache
def _map_call(
    name: str, count: int, source: _Element, target: _Element
) -> tuple[Call, np.dtype[Any]]:
    read, written = (x.storage if isinstance(x, Format) else x for x in (source, target))
    sizes = *[read.itemsize] * count, written.itemsize
    return Call("map", f"map_{name}", sizes, source.name, target.name), written
