"""The `native` engine: the C kernels behind the protocol of primitives."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from softfloat.block_weights import BlockWeights, by_columns
from softfloat.engine import ELEMENTWISE, SoftEngine
from softfloat.errors import OperandError
from softfloat.formats import BF16, F16, F32, F64, TF32, Format, require_arithmetic
from softfloat.integer_products import batched_product
from softfloat.protocol import Array, Tensor
from softfloat.tensor_cores import TensorCore
from softfloat.views import broadcast_shape

from . import buffers
from .library import check_threads, falls_back, library
from .product_pieces import EMULATED_WORK, PLAIN_WORK, Product

_NARROW = (F16, BF16)
_WIDE = (F32, F64)
_INTEGERS = {np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32", "int64")}
_BYTE = np.dtype(np.uint8)

_Element = Format | np.dtype[Any]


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
        self._kernels = self._library.kernels(isa).reference
        self._threads = self._library.threads(threads)
        self._arithmetic = self._code("exact" if self.soft.core else self.soft.arithmetic)
        self._maps = {name: self._code(f"map_{name}") for name in ELEMENTWISE}
        self._elements: dict[_Element, tuple[int, np.dtype[Any]]] = {
            **{format: (self._code(format.name), format.storage) for format in (*_NARROW, *_WIDE)},
            **{dtype: (self._code(dtype.name), dtype) for dtype in _INTEGERS},
        }

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        bits = bits.astype(format.storage, copy=False)
        return Tensor(self, format, bits if bits.flags.aligned else bits.copy())

    def to_bits(self, x: Tensor) -> Array:
        return x.data

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        first = operands[0]
        require_arithmetic(first.format)
        if name in ("neg", "absolute"):
            sign = first.format.storage.type(1 << (first.format.width - 1))
            bits = first.data ^ sign if name == "neg" else first.data & ~sign
            return Tensor(self, first.format, np.asarray(bits))
        format, basic = first.format, self._built and self._maps[name] < self._maps["fma"]
        if not self._built or format not in (_WIDE if basic else (F32,)):
            return self._adopt(self.soft.apply(name, *map(self._softened, operands)))
        if len(operands) != ELEMENTWISE[name].__code__.co_argcount:
            raise TypeError(f"{name} cannot take {len(operands)} operands")
        arrays = [operand.data for operand in operands]
        out, undecided = self._map(self._maps[name], arrays, format, format)
        if undecided:
            places = np.flatnonzero(out == self._library.c.REFNX_UNDECIDED)
            out.flat[places] = ELEMENTWISE[name](
                *(a.flat[places] for a in np.broadcast_arrays(*arrays))
            )
        return Tensor(self, format, out)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        if not self._built or a.format not in self._elements:
            return self.soft.compare(name, self._softened(a), self._softened(b))
        format = F64 if a.format is F64 else F32
        arrays = [a.to(format).data, b.to(format).data]
        return self._map(self._code(f"map_{name}"), arrays, format, _BYTE)[0].view(np.bool_)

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
        values = np.require(values, source, "A")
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
        a = np.ascontiguousarray(rows[0].data)
        b = a if rows[-1].data is rows[0].data else np.ascontiguousarray(rows[-1].data)
        out = np.empty((*outer, 1), np.uint32)
        pointer = self._library.floats
        self._kernels.reduce(
            self._code(f"reduce_{name}"), self._arithmetic, pointer(a), pointer(b),
            out.size, length, pointer(out), self._threads,
        )  # fmt: skip
        return Tensor(self, F32, out)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        if not self._built or a.format not in (F32, *_NARROW):
            a, b, bias = map(self._softened, (a, b, bias))
            return self._adopt(self.soft.matmul(a, b, bias, depth_axes))
        left, right, result = a.shape, b.shape, bias.shape
        batch, split = len(left) - 2, len(left) - 2 + depth_axes
        folded = (right[:batch], prod(right[batch:split]), prod(right[split:]))
        if folded != (left[:-2], left[-1], result[-1]) or left[:-1] != result[:-1]:
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
        format = a.format
        arithmetic, blocks, operands, start, work = self._product_rule(format)
        x, y, z = map(self._widened, (a.to(operands), b.to(operands), bias.to(start)))
        out = buffers.empty(result, F32.storage)
        whole = Product(x, y, z, out, depth_axes)
        for piece in whole.pieces(work):
            self._multiply(piece, arithmetic, blocks, format)
        return Tensor(self, F32, out).to(format)

    def _product_rule(self, format: Format) -> tuple[int, Any, Format, Format, int]:
        """The arithmetic and its blocks, the formats of the factors and of the bias, and the
        multiply-adds that one call may do."""
        if (core := self.soft.core) and (operands := core.operand_format(format)):
            start = core.accumulator if core.bias_first else format
            rule = self._code("tensor_core"), self._blocks(core, operands)
            return *rule, operands, start, self._threads * EMULATED_WORK
        emulated = format is not F32 and self.soft.arithmetic == "stepwise"
        work = self._threads * (EMULATED_WORK if emulated else PLAIN_WORK)
        return self._arithmetic, self._library.ffi.NULL, format, format, work

    def block_matmul(self, a: Tensor, weights: BlockWeights, bias: Tensor) -> Tensor:
        """As `by_columns`."""
        format, (depth, width) = a.format, weights.shape
        if not self._built or format not in (F32, *_NARROW) or not bias.size * depth:
            return by_columns(a, weights, bias)
        arithmetic, blocks, operands, start, work = self._product_rule(format)
        if operands != format:
            return by_columns(a, weights, bias)
        if (a.shape, bias.shape[1:]) != ((bias.shape[0], depth), (width,)):
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(weights.shape)}")
        left, addend, parts = self._widened(a), self._widened(bias.to(start)), []
        for first in range(0, width, step := max(work // a.size, 1)):
            span = slice(first, first + step)
            views = self._library.views(4, left, addend[:, span])
            parts.append(out := buffers.empty(addend[:, span].shape, F32.storage))
            with self._library.block_weights(weights.columns(span)) as packed:
                failed = self._kernels.block_matmul(
                    arithmetic, blocks, self._elements[format][0], views, packed, views + 1,
                    self._library.floats(out), self._threads,
                )  # fmt: skip
            if failed:
                raise MemoryError("There is no room for a matrix product's buffers.")
        return Tensor(self, F32, np.concatenate(parts, 1) if parts[1:] else parts[0]).to(format)

    def _multiply(self, product: Product, arithmetic: int, blocks: Any, format: Format) -> None:
        views = self._library.views(4, product.a, product.b, product.bias)
        in_place = product.out.flags.c_contiguous
        out = product.out if in_place else buffers.empty(product.out.shape, F32.storage)
        failed = self._kernels.matmul(
            arithmetic, blocks, self._elements[format][0], views, views + 1, views + 2,
            product.depth_axes, self._library.floats(out), self._threads,
        )  # fmt: skip
        if failed:
            raise MemoryError("There is no room for a matrix product's buffers.")
        if not in_place:
            product.out[...] = out

    def integer_matmul(self, a: Array, b: Array, zeros: Array) -> Array:
        """As `batched_product`."""
        if not self._built:
            return batched_product(a, b, zeros)
        items, rows, depth = a.shape
        if (b.shape[:2], zeros.shape) != ((items, depth), (items, *b.shape[2:])):
            raise ValueError(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
        if a.dtype != np.int16 or b.dtype not in (np.int8, np.uint8):
            raise TypeError(f"cannot multiply {a.dtype} and {b.dtype}")
        padded = np.pad(a, ((0, 0), (0, 0), (0, 1))) if depth % 2 else a
        out = buffers.empty((items, rows, b.shape[2]), np.dtype(np.int32))
        pointer = self._library.pointer
        self._kernels.integer_matmul(
            pointer("int16_t", padded), pointer("uint8_t", b), self._code(b.dtype.name),
            pointer("int16_t", zeros.astype(np.int16)), items, rows, depth, b.shape[2],
            pointer("int32_t", out), self._threads,
        )  # fmt: skip
        return out

    def _code(self, name: str) -> Any:
        return getattr(self._library.c, f"REFNX_{name.upper()}", None)

    def _blocks(self, core: TensorCore, operands: Format) -> Any:
        size, c = core.block_size(operands), self._library.c
        if not (
            0 < size <= c.REFNX_MAX_BLOCK_PRODUCTS
            and 0 <= core.fraction_bits <= c.REFNX_MAX_BLOCK_FRACTION_BITS
            and abs(core.lowest_alignment) < 256
        ):
            raise OperandError(f"the native engine does not support the blocks of {core}")
        # The kernel needs only the range of the operands, which tf32 shares with f32.
        formats = [
            self._code(f.name) for f in (F32 if operands is TF32 else operands, core.accumulator)
        ]
        fields = (size, core.fraction_bits, core.lowest_alignment, *formats, core.bias_first)
        return self._library.ffi.new("refnx_tensor_core *", fields)

    def _map(
        self, code: int, arrays: Sequence[Array], source: _Element, target: _Element
    ) -> tuple[Array, int]:
        source_code, stored = self._elements[source]
        target_code, storage = self._elements[target]
        shape = broadcast_shape(*[array.shape for array in arrays])
        views = self._library.views(stored.itemsize, *arrays, shape=shape)
        out = buffers.empty(shape, storage)
        pointer = self._library.ffi.from_buffer(out.data)
        return out, self._kernels.map(
            code, source_code, views, len(arrays), target_code, pointer, self._threads
        )

    def _converted(self, data: Array, source: _Element, target: _Element) -> Array:
        return self._map(self._library.c.REFNX_MAP_CONVERT, [data], source, target)[0]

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
        memory = np.lib.stride_tricks.as_strided(data, (span,), (2,))
        wide = Tensor(self, x.format, memory).to(F32).data
        return np.lib.stride_tricks.as_strided(wide, data.shape, [2 * s for s in data.strides])

    def _softened(self, x: Tensor) -> Tensor:
        return self.soft.from_bits(x.data, x.format)

    def _adopt(self, x: Tensor) -> Tensor:
        return Tensor(self, x.format, self.soft.to_bits(x))
