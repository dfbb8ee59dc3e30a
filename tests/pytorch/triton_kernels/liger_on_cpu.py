"""Imports Liger's public functions so that they run in the interpreter."""

from unittest import mock

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime.interpreter import interpreter_builder

from tests.pytorch.triton_kernels.interpreter import interpreting

__all__ = ["LigerEmbeddingFunction", "functional"]


def rsqrt(x):
    # The interpreter replaces `tl.rsqrt` during a launch, so it must be looked up then.
    return tl.rsqrt(x)


def tanh(x):
    return tl.tensor(interpreter_builder.unary_op(x.handle, np.tanh), x.type)


# The interpreter has no libdevice. Liger binds these two names on import.
with interpreting(), mock.patch.multiple(libdevice, rsqrt=rsqrt, tanh=tanh):
    from liger_kernel.ops import dyt
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
    from liger_kernel.transformers import functional

# DyT times its configurations on a GPU, and cannot count the cores of a CPU.
del dyt._dyt_fwd_kernel.configs[1:], dyt._dyt_bwd_kernel.configs[1:]
dyt.infer_device, dyt.get_npu_core_count = lambda: "npu", lambda: 2
