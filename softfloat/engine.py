"""The `soft` engine: the protocol of primitives on int64 bit patterns. This is the definition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import basic, comparisons, conversions, elementary, integral, power, reductions
from .formats import Format
from .protocol import Array, Tensor
from .scaled import Scaled, by_factors, by_tensor_cores
from .tensor_cores import TensorCore

ELEMENTWISE: dict[str, Callable[..., Array]] = {
    function.__name__: function
    for function in (
        *(basic.add, basic.sub, basic.mul, basic.div, basic.sqrt, basic.fma, basic.prelu),
        *(basic.neg, basic.absolute, comparisons.minimum, comparisons.maximum),
        *(elementary.exp, elementary.log, elementary.tanh, elementary.erf, elementary.sigmoid),
        *(elementary.silu, elementary.gelu, elementary.gelu_tanh, elementary.softplus),
        *(elementary.expm1, elementary.log1p, power.pow),
        *(elementary.sin, elementary.cos, elementary.tan, elementary.sinh, elementary.cosh),
        *(elementary.asin, elementary.acos, elementary.atan),
        *(elementary.asinh, elementary.acosh, elementary.atanh),
        *(integral.floor, integral.ceil, integral.round, integral.fmod),
    )
}
_COMPARISONS = {
    function.__name__: function
    for function in (comparisons.equal, comparisons.less, comparisons.less_equal)
}


class SoftEngine:
    """See `softfloat.protocol.Engine`. The options of a `TensorCore` bear on `matmul` alone."""

    def __init__(self, arithmetic: str | TensorCore = "exact") -> None:
        rule = reductions.arithmetic_named(arithmetic)
        self.core = rule if isinstance(rule, TensorCore) else None
        self.arithmetic = arithmetic if isinstance(arithmetic, str) else arithmetic.name

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        return Tensor(self, format, bits.astype(np.int64, copy=False))

    def to_bits(self, x: Tensor) -> Array:
        return x.data.astype(x.format.storage)

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        format = operands[0].format
        return Tensor(self, format, ELEMENTWISE[name](*(x.data for x in operands), format=format))

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        return _COMPARISONS[name](a.data, b.data, format=a.format)

    def convert(self, x: Tensor, format: Format) -> Tensor:
        return Tensor(self, format, conversions.convert(x.data, to=format, format=x.format))

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return Tensor(self, format, conversions.from_integer(values, format=format))

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        return conversions.to_integer(x.data, dtype=dtype, format=x.format)

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        format, first = rows[0].format, rows[0].data
        if name == "max":
            result = comparisons.row_maximum(first, format)
        elif name == "sum":
            result = reductions.sum(first, format=format, arithmetic=self.arithmetic)
        else:
            result = reductions.dot(first, rows[1].data, format=format, arithmetic=self.arithmetic)
        return Tensor(self, format, result[..., None])

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        result = np.empty(bias.shape, np.int64)
        for item in np.ndindex(a.shape[:-2]):
            columns = b.data[item].reshape(a.shape[-1], bias.shape[-1])
            result[item] = reductions.matmul(
                a.data[item], columns, bias.data[item], a.format, self.core or self.arithmetic
            )
        return Tensor(self, a.format, result)

    def scaled_matmul(self, a: Scaled, b: Scaled, promotion: int) -> Tensor:
        """See `softfloat.scaled.scaled_matmul`."""
        if not self.core:
            return by_factors(a, b)
        core = self.core.for_fp8(a.format, b.format)
        return by_tensor_cores(a, b, core, promotion, SoftEngine(core).matmul)
