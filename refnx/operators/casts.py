"""Conversions between types."""

from typing import Any

import numpy as np

from softfloat import packed
from softfloat.conversions import convert
from softfloat.formats import E8M0, F32, F64, SMALL_FORMATS
from softfloat.protocol import Array, Engine, Tensor
from softfloat.recipes import widened
from softfloat.rounding import Rounding

from ..errors import RefnxError, one_of
from ..graph.ir import Node
from ..graph.values import FORMAT_OF, PACKED_BITS, Value, dtype_of, to_array, to_value
from ..storage.onnx_tensors import code_of_dtype, dtype_of_code
from .registry import Context, operator
from .traits import Trait

_ROUND_MODES = {"up": Rounding.UP, "down": Rounding.DOWN, "nearest": Rounding.NEAREST_AWAY}


def packed_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The least and greatest value of a 4-bit or 2-bit integer."""
    return packed.integer_range(PACKED_BITS[dtype], dtype.name.startswith("int"))


def result_type(like: Value, code: int | None) -> np.dtype[Any]:
    return dtype_of(like) if code is None else dtype_of_code(code)


def decoded(engine: Engine, x: Value) -> Value:
    """A storage-only type as f32 or int8. Any other is left as it is."""
    if isinstance(x, Tensor) or x.dtype not in PACKED_BITS:
        return x
    name, codes = x.dtype.name, x.view(np.uint8)
    if name in SMALL_FORMATS:
        return engine.from_bits(packed.to_float32(codes, SMALL_FORMATS[name]), F32)
    return packed.to_int8(codes, PACKED_BITS[x.dtype], name.startswith("int"))


def converted(
    engine: Engine, x: Value, dtype: np.dtype[Any], saturate: int = 1, round_mode: str = "up"
) -> Value:
    if dtype_of(x) == dtype:
        return x
    x, format = decoded(engine, x), FORMAT_OF.get(dtype)
    if dtype in PACKED_BITS:
        return _codes(engine, x, dtype, bool(saturate), round_mode).astype(np.uint8).view(dtype)
    if not isinstance(x, Tensor):
        return x.astype(dtype, copy=False) if format is None else engine.from_integer(x, format)
    if format is not None:
        return x.to(format)
    return ~x.compare("equal", 0) if dtype.kind == "b" else engine.to_integer(x, dtype)


def _codes(engine: Engine, x: Value, dtype: np.dtype[Any], saturate: bool, mode: str) -> Array:
    target = SMALL_FORMATS.get(dtype.name)
    if target is None:
        return packed.low_bits(_whole(x, dtype) if isinstance(x, Tensor) else x, PACKED_BITS[dtype])
    wide = x if isinstance(x, Tensor) else engine.from_integer(x, F64)
    bits = engine.to_bits(wide).astype(np.int64)
    if target is not E8M0:
        return convert(bits, to=target, format=wide.format, saturate=saturate)
    one_of("round_mode", mode, *_ROUND_MODES)
    return packed.to_scale(bits, wide.format, _ROUND_MODES[mode], saturate)


def _whole(x: Tensor, dtype: np.dtype[Any]) -> Array:
    (low, high), rounded = packed_range(dtype), widened(x).apply("round")
    whole = x.engine.to_integer(rounded, np.dtype(np.int8))
    # Runtimes wrap, saturate or give zero here, so no answer could serve as a reference.
    if ((whole < low) | (whole > high) | ~x.compare("equal", x)).any():
        raise RefnxError(f"ONNX does not define the {dtype} of a float outside [{low}, {high}]")
    return whole


@operator("Cast", Trait.ELEMENTWISE | Trait.CAST | Trait.PROPAGATES_NAN, since=24, widen=False)
def cast(
    context: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    """One conversion, and none between equal types. Integers wrap into narrower integers. Only a
    zero becomes false. A float becomes a 4-bit or 2-bit integer by `round`, and must then fit."""
    return converted(context.engine, x, dtype_of_code(to), saturate, round_mode)


@operator("CastLike", Trait.CAST_LIKE, since=24, widen=False)
def cast_like(
    context: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    """As Cast."""
    return converted(context.engine, x, dtype_of(like), saturate, round_mode)


@operator("Cast", Trait.ELEMENTWISE | Trait.CAST | Trait.PROPAGATES_NAN, widen=False)
def early_cast(context: Context, x: Value, *, to: int, saturate: int = 1) -> Value:
    """The same, but an infinity becomes NaN in the two FNUZ types even with `saturate`."""
    return _early(context.engine, x, dtype_of_code(to), saturate)


@operator("CastLike", Trait.CAST_LIKE, since=15, widen=False)
def early_cast_like(context: Context, x: Value, like: Value, *, saturate: int = 1) -> Value:
    """As Cast."""
    return _early(context.engine, x, dtype_of(like), saturate)


def _early(engine: Engine, x: Value, dtype: np.dtype[Any], saturate: int) -> Value:
    if dtype.name.endswith("fnuz") and isinstance(wide := decoded(engine, x), Tensor):
        # x - x is NaN for an infinity, and otherwise a zero, whose sign these types drop.
        x = wide + (wide - wide)
    return converted(engine, x, dtype, saturate)


@operator("BitCast", Trait.BITCAST, since=26, widen=False)
def bit_cast(context: Context, x: Value, *, to: int) -> Value:
    """The same bits in another type of the same width. Any byte but 0 is true."""
    source, target = dtype_of(x), dtype_of_code(to)
    widths = [PACKED_BITS.get(dtype, 8 * dtype.itemsize) for dtype in (source, target)]
    if widths[0] != widths[1]:
        raise RefnxError(f"{source} has {widths[0]} bits, but {target} has {widths[1]}")
    bits = to_array(x).view(f"u{source.itemsize}")
    return bits != 0 if target.kind == "b" else to_value(context.engine, bits.view(target))


def cast_node(source: str, result: str, dtype: np.dtype[Any], name: str) -> Node:
    return Node("Cast", (source,), (result,), {"to": code_of_dtype(dtype)}, name)
