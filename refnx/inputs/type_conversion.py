"""Converting an array to its input's type, where that keeps its meaning."""

from typing import Any

import numpy as np

import softfloat
from softfloat.protocol import Array

from ..errors import RefnxError, log
from ..graph.ir import Port
from ..graph.values import DTYPES, FORMAT_OF

_BLOCK = 1 << 18


def to_input_type(port: Port, array: Array) -> Array:
    """Floats are rounded to nearest even, and must not overflow. All else must keep its value."""
    dtype = port.dtype
    if dtype is None or array.dtype == dtype or array.dtype.name not in DTYPES:
        return array
    mismatch = f"expected {dtype}, got {array.dtype}"
    if dtype in FORMAT_OF and array.dtype.kind in "iu" and array.itemsize <= 2:
        raise RefnxError(f"{mismatch}. Pixels and audio samples need the model's own scaling")
    rounding = dtype in FORMAT_OF and array.dtype in FORMAT_OF
    flat, result, changed = array.reshape(-1), np.empty(array.size, dtype), 0
    for start in range(0, array.size, _BLOCK):
        old = flat[start : start + _BLOCK]
        new = result[start : start + _BLOCK] = _converted(old, dtype)
        with np.errstate(all="ignore"):
            if rounding:
                lost = np.isinf(new) & ~np.isinf(old)
                changed += int(((_converted(new, old.dtype) != old) & ~np.isnan(old)).sum())
            else:
                # Python compares integers with floats exactly, and NumPy does not.
                lost = new.astype(object) != old.astype(object)
        if lost.any():
            raise RefnxError(f"{mismatch}, and {dtype} cannot hold its value {old[lost.argmax()]}")
    effect = f"which rounds {changed} of {array.size} values" if changed else "with no change"
    log.warning("input %r is converted from %s to %s, %s", port.name, array.dtype, dtype, effect)
    return result.reshape(array.shape)


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    if dtype in FORMAT_OF and array.dtype in FORMAT_OF:
        # The hardware's conversion would follow whatever rounding mode is set.
        bits, to = softfloat.to_bits(array), FORMAT_OF[dtype]
        rounded = softfloat.convert(bits, to=to, format=FORMAT_OF[array.dtype])
        return softfloat.from_bits(rounded, format=to).view(dtype)
    with np.errstate(all="ignore"):
        return array.astype(dtype)
