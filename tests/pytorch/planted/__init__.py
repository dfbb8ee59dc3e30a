"""Fused kernels, emulated as they are written for GPUs, and bugs to plant in them.

`HONEST[name](dtype)` and `BUGS[name].build(dtype)` give a fresh case and kernel. Some bugs write
up to `pointers.OVERRUN` elements outside a tensor: call them only where arguments and the results
of `torch.empty` have that much space around them.
"""

from tests.pytorch.planted import norms, pointwise, products, softmax, windows
from tests.pytorch.planted.kernel import BUGS, HONEST, Bug

__all__ = ["BUGS", "HONEST", "Bug", "norms", "pointwise", "products", "softmax", "windows"]
