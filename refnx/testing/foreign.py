"""Reading the arrays of other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..values import DTYPES, native_order


def as_array(value: Any) -> Array:
    """A copy of anything that NumPy or DLPack can read."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy reads bfloat16 by neither route, and f32 holds it exactly.
        if str(value.dtype).endswith("bfloat16"):
            return np.asarray(value.float()).astype(DTYPES["bfloat16"])
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        on_the_cpu = value.__dlpack_device__()[0] == 1
        value = np.from_dlpack(value) if on_the_cpu else np.from_dlpack(value, device="cpu")
    return native_order(np.asarray(value).copy())


def as_argument(value: Any) -> Any:
    """Arrays as NumPy's, and settings as they are."""
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, int | float | str) else as_array(value)
