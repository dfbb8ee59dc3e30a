"""A bad call as a short PyTorch script with its tensors, for a bug report."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ...errors import RefnxError, about
from ...reports.content import NodeReport
from ...storage.atomic import AtomicFolder
from ...storage.captures import INDEX
from ...storage.tensor_files.tensors import npy_type
from .call_audit import CallAudit

_START = '''"""Runs one node again, and compares its result with that of an exact reference."""

import sys
from pathlib import Path

import numpy as np
import torch

DEVICE = sys.argv[1] if sys.argv[1:] else {device!r}
ARRAYS = np.load(Path(__file__).with_name("tensors.npz"))


def load(name, dtype, strides=None):
    x = torch.from_numpy(ARRAYS[name]).view(dtype).to(DEVICE)
    if strides is None:
        return x
    once = tuple(slice(None if step else 1) for step in strides)
    y = torch.empty_strided(x.shape, strides, dtype=dtype, device=DEVICE)
    y[once] = x[once]
    return y


def show(title, x):
    expected = load("expected", {dtype}).double()
    error = (x.double() - expected).norm() / expected.norm()
    print(f"{{title}}: relative error {{error:.3g}}, {{(~x.isfinite()).sum()}} not finite")


print({finding!r})
show("the run that was audited", load("actual", {actual_dtype}))
'''
_OPERATOR = """result = torch.ops.{overload}(
{arguments})
show("this run", (result if isinstance(result, tuple | list) else [result])[{place}])
"""
_MODULE = """# Call the module on these, and give its result to show().
tensors = {{
{arguments}}}
"""


def write_script(folder: Path, audit: CallAudit, index: int, node: NodeReport) -> None:
    """The capture may be anyone's, so only literals and checked names reach the script."""
    capture, call, target = audit.capture, audit.capture.calls[index], audit.targets[index]
    expected, actual = audit.values_of(index, [target])[target], capture[target]
    arrays = {"expected": expected, "actual": actual}

    def code(value: Any) -> str:
        match value:
            case {"tensor": str(name), "strides": list() | None as strides}:
                if name not in audit.plan.producers and name not in audit.arrays:
                    raise RefnxError(f"it lacks the tensor {name!r}")
                held = capture[name] if name in capture else audit.values_of(index, [name])[name]
                arrays[key := f"input{len(arrays) - 2}"] = held
                return f"load({key!r}, {_dtype(held)}, {code(strides)})"
            case {"torch": str(name)}:
                return "DEVICE" if name == "device" else f"torch.{_identifier(name)}"
            case {"float": "inf" | "-inf" | "nan" as text}:
                return f"float({text!r})"
            case list():
                return f"[{', '.join(map(code, value))}]"
            case bool() | int() | float() | str() | None:
                return repr(value)
        raise RefnxError("an argument of one of its calls is malformed")

    with about(capture.folder / INDEX):
        text = _START.format(
            device=str(capture.run.get("device_type")),
            dtype=_dtype(expected),
            actual_dtype=_dtype(actual),
            finding=f"{node.name} ({node.op}): {node.verdict}. {node.detail}",
        )
        if call.twin:
            lines = [f"{name!r}: {code(value)}" for name, value in call.kwargs.items()]
            text += _MODULE.format(arguments=_listed(lines))
        else:
            keywords = (f"{_identifier(name)}={code(x)}" for name, x in call.kwargs.items())
            text += _OPERATOR.format(
                overload=".".join(map(_identifier, call.overload.split("."))),
                arguments=_listed([*map(code, call.args), *keywords]),
                place=code(dict(zip(call.results, call.places, strict=False)).get(target, 0)),
            )
    stored = io.BytesIO()
    np.savez(stored, **{name: x.view(npy_type(x.dtype)) for name, x in arrays.items()})  # type: ignore[arg-type]
    with AtomicFolder(folder) as staging:
        staging.write(Path("reproduce.py"), text.encode())
        staging.write(Path("tensors.npz"), stored.getbuffer())
        staging.publish()


def _listed(lines: list[str]) -> str:
    return "".join(f"    {line},\n" for line in lines)


def _identifier(text: str) -> str:
    if not re.fullmatch(r"_?[A-Za-z]\w*", text, re.ASCII):
        raise RefnxError(f"{text!r} is not a name")
    return text


def _dtype(array: Array) -> str:
    return f"torch.{array.dtype.name}"
