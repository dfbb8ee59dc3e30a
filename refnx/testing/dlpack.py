"""Reading a kernel's arguments and results, whichever library's arrays they are."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..errors import about
from ..graph.values import DTYPES, native_order
from .examples import Call


def _as_array(value: Any) -> Array:
    """A copy of anything that NumPy or DLPack can read."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy reads bfloat16 by neither route, and f32 holds it exactly.
        if str(value.dtype).endswith("bfloat16"):
            return np.asarray(value.float()).astype(DTYPES["bfloat16"])
        if (name := str(value.dtype).removeprefix("torch.")).startswith(("float8", "float4")):
            # Pairs of 4-bit values stay bytes.
            codes = np.asarray(value.view(sys.modules["torch"].uint8)).copy()
            return codes.view(DTYPES.get(name, codes.dtype))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        on_the_cpu = value.__dlpack_device__()[0] == 1
        value = np.from_dlpack(value) if on_the_cpu else np.from_dlpack(value, device="cpu")
    with about("it is not an array", ValueError):
        return native_order(np.asarray(value).copy())


def _as_argument(value: Any) -> Any:
    """Arrays as NumPy's, and settings as they are."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type | np.dtype) or type(value).__name__ == "dtype":
        return str(getattr(value, "__name__", value)).removeprefix("torch.")
    return value if value is None or isinstance(value, int | float | str) else _as_array(value)


def copied_call(args: Iterable[Any], kwargs: Mapping[str, Any]) -> Call:
    keywords = {name: _as_argument(value) for name, value in kwargs.items()}
    return Call(tuple(map(_as_argument, args)), keywords)


def outputs_of(returned: Any, count: int) -> list[Array]:
    """A list is the outputs in order, unless it is one output's own rows."""
    several = isinstance(returned, list | tuple) and (
        count > 1 or (len(returned) == 1 and hasattr(returned[0], "shape"))
    )
    return [_as_array(value) for value in (returned if several else [returned])]
