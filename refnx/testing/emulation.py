"""The bits that a kernel's model gives for `matmul` and `sum`."""

from typing import Any

import numpy as np

from softfloat import products
from softfloat.errors import OperandError
from softfloat.formats import F32
from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..graph.values import FORMAT_OF, to_array
from ..judging.kernel_model import KernelModel
from ..judging.replay import ReplayEngine
from .dlpack import copied_call
from .operations import GatedOperator, find_operation

# The operators that are one sum for each result, and the limit that counts its terms.
LENGTH_LIMITS = {"matmul": "k", "sum": "length"}


def single_sum_operation(op: object) -> GatedOperator:
    if not isinstance(op, str) or op not in LENGTH_LIMITS:
        shown = repr(op) if isinstance(op, str) else "a graph"
        raise RefnxError(f"only {listed(LENGTH_LIMITS)} have a model of their order, not {shown}")
    return find_operation(op)


def emulate(model: KernelModel, op: str, *args: Any) -> Array:
    """What the kernel that `model` describes gives for these arguments, bit for bit.

    Args:
        model: What `identify` returned.
        op: `"matmul"` or `"sum"`.
        args: The kernel's own arguments.

    Raises:
        RefnxError: If the model is a tree of additions that was found at another length.

    Example:
        >>> model = refnx.testing.identify("sum", lambda x: x.cumsum(-1)[:, -1], length=3)
        >>> refnx.testing.emulate(model, "sum", np.float32([[1e9, 1, -1e9], [1e9, -1e9, 1]]))
        array([0., 1.], dtype=float32)
    """
    if not isinstance(model, KernelModel):
        raise RefnxError(f"the model must be one that identify returned, not {model!r}")
    arrays = list(single_sum_operation(op).problem_of(copied_call(args, {})).feeds.values())
    dtype = arrays[0].dtype
    if len(arrays) != len(args) or any(
        x.dtype != dtype or dtype not in FORMAT_OF or x.itemsize > 4 or not x.ndim for x in arrays
    ):
        raise RefnxError(f"{op}: give arrays that are all float32, all float16 or all bfloat16")
    if op == "sum":
        arrays.append(np.ones(arrays[0].shape[-1], dtype))
    engine, format = ReplayEngine(model, threads=1), FORMAT_OF[dtype]
    a, b = (engine.from_bits(x.view(format.storage), format) for x in arrays)
    if model.result == F32:
        a, b = a.to(F32), b.to(F32)
    with about(op, OperandError):
        return to_array(products.matmul(a, b).to(format))
