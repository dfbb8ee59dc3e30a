"""Between PyTorch's tensors and NumPy's arrays, bit for bit."""

from typing import Any

import numpy as np
import torch

from softfloat.protocol import Array

from ...errors import RefnxError
from ...graph.values import DTYPES, PACKED_BITS

NARROW = (torch.float16, torch.bfloat16)
_NUMPY_TYPES = {
    getattr(torch, name): dtype
    for name, dtype in DTYPES.items()
    if (dtype not in PACKED_BITS or name.startswith("float8")) and hasattr(torch, name)
}
# Pairs of 4-bit floats are only ever moved or multiplied, as bytes.
_NUMPY_TYPES |= {getattr(torch, "float4_e2m1fn_x2", torch.uint8): np.dtype(np.uint8)}


def is_small(dtype: torch.dtype) -> bool:
    """Whether it is a float of 8 bits or fewer."""
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


def as_bits(x: torch.Tensor) -> torch.Tensor:
    """A view as integers, if NumPy lacks its type."""
    if is_small(x.dtype):
        return x.detach().view(torch.uint8)
    return x.detach().view(torch.int16) if x.dtype == torch.bfloat16 else x


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _NUMPY_TYPES:
        raise RefnxError(f"tensors of {dtype} are not supported")
    return _NUMPY_TYPES[dtype]


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The one in which PyTorch computes a formula."""
    return torch.float32 if dtype in NARROW else dtype


def is_plain(x: torch.Tensor) -> bool:
    """Whether it has values of a supported type, in memory of its own."""
    ordinary = type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    strided = ordinary and x.layout == torch.strided and not x.is_nested and not x.is_neg()
    return (
        bool(strided and x.dtype in _NUMPY_TYPES and not x.is_meta and torch._C._has_storage(x))
        and not x._is_zerotensor()
    )


def require_plain(x: torch.Tensor) -> None:
    numpy_type(x.dtype)
    if x.layout != torch.strided or x.is_nested or x.is_neg():
        raise RefnxError("sparse, nested and lazily negated tensors are not supported")


def to_numpy(x: torch.Tensor) -> Array:
    """It may share the tensor's memory."""
    require_plain(x)
    if x.is_meta:
        raise RefnxError("a tensor on the meta device has no values")
    return np.asarray(as_bits(x).numpy(force=True)).view(numpy_type(x.dtype))


def to_torch(array: Array, device: torch.device | str = "cpu") -> torch.Tensor:
    """A contiguous copy."""
    dtype, copy = torch_type(array.dtype), np.array(array, order="C")
    bits = copy.view(f"i{copy.itemsize}") if dtype == torch.bfloat16 or is_small(dtype) else copy
    return torch.from_numpy(bits).view(dtype).to(device)
