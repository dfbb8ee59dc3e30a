"""Conversions between types."""

from __future__ import annotations

from typing import Any

import numpy as np

from softfloat.protocol import Engine, Tensor

from ..model.onnx_tensors import dtype_of_code
from ..values import FORMAT_OF, Value, dtype_of
from .registry import Context, operator


def converted(engine: Engine, x: Value, dtype: np.dtype[Any]) -> Value:
    format = FORMAT_OF.get(dtype)
    if not isinstance(x, Tensor):
        return x.astype(dtype, copy=False) if format is None else engine.from_integer(x, format)
    if format is not None:
        return x.to(format)
    return ~x.compare("equal", 0) if dtype.kind == "b" else engine.to_integer(x, dtype)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@operator("Cast", widen=False)
def cast(
    context: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Value:
    """One conversion. Integers wrap into narrower integers. Only a zero becomes false."""
    return converted(context.engine, x, dtype_of_code(to))


@operator("CastLike", since=15, widen=False)
def cast_like(
    context: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    """As Cast."""
    return converted(context.engine, x, dtype_of(like))
