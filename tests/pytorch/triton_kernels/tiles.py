"""Strided, masked loads and stores of tiles, which kernels hold in float32.

bfloat16 is converted through its bits, because the interpreter's own conversions are wrong.
"""

import triton.language as tl

from tests.pytorch.triton_kernels.interpreter import jit


def strided(*tensors):
    """Kernel arguments: each tensor, then the tuple of its strides."""
    return [argument for tensor in tensors for argument in (tensor, tensor.stride())]


@jit
def rounded(x, dtype: tl.constexpr):
    """The nearest value of `dtype`, ties to even, as a float32."""
    if dtype == tl.bfloat16:
        bits = x.to(tl.uint32, bitcast=True)
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
        return tl.where(x == x, bits.to(tl.float32, bitcast=True), float("nan"))
    else:
        return x.to(dtype).to(tl.float32)


@jit
def load(base, strides, rows, columns, mask):
    """Indexes the last two axes. What is masked reads as zero."""
    x = tl.load(base + rows * strides[-2] + columns * strides[-1], mask=mask, other=0.0)
    if x.dtype == tl.bfloat16:
        return (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    else:
        return x.to(tl.float32)


@jit
def store(base, strides, rows, columns, mask, x):
    if base.dtype.element_ty == tl.bfloat16:
        bits = rounded(x, tl.bfloat16).to(tl.uint32, bitcast=True) >> 16
        x = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    tl.store(base + rows * strides[-2] + columns * strides[-1], x, mask=mask)
