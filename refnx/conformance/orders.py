"""The order in which a runner adds, as `refnx.testing.identify` finds it."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError
from .cases import TYPES, Case, Floats, Trial
from .device import Device
from .report import Row

_ROWS, _TERMS, _COLUMNS = 96, 256, 8
_A, _B = Floats((_ROWS, _TERMS)), Floats((_TERMS, _COLUMNS))
_PRODUCT = "matmul", {"m": _ROWS, "k": _TERMS, "n": _COLUMNS}
# Each with what `identify` is to take it for, and at which sizes.
_PROBED = {
    "MatMul": (Case("MatMul", [_A, _B]), *_PRODUCT),
    "Gemm": (Case("Gemm", [_A, _B]), *_PRODUCT),
    "ReduceSum": (
        Case("ReduceSum", [_A, np.array([1])], {"keepdims": 0}),
        "sum",
        {"rows": _ROWS, "length": _TERMS},
    ),
}


def with_order(row: Row, device: Device) -> Row:
    """The row with its `order`, if its operator is one sum for each result, and ran."""
    if row.operator not in _PROBED or row.verdict in ("unsupported", "error"):
        return row
    if not find_spec("hypothesis"):
        return replace(row, order="not probed, for that needs Hypothesis: pip install hypothesis")
    from ..testing import identify

    case, kind, sizes = _PROBED[row.operator]
    model = Trial(case, row.type, "").model

    def kernel(*operands: Array) -> Array:
        feeds = {port.name: x for port, x in zip(model.graph.inputs, operands, strict=True)}
        answer = device.run(model, [feeds])
        if answer.detours.elsewhere:
            raise RefnxError("it does not run on the device at this size")
        return answer.outputs[0]["y0"]

    try:
        return replace(row, order=str(identify(kind, kernel, dtype=TYPES[row.type], **sizes)))
    except RefnxError as error:
        device.recover()
        return replace(row, order=f"not identified: {str(error).removeprefix(f'{kind}: ')}")
