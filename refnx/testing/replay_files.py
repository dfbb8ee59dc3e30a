"""A failing case as a file: an .npz of its arrays, with the rest as JSON under the key `case`."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..arguments import FileName
from ..errors import RefnxError, about
from ..frontends.onnx_writer import to_message
from ..graph.values import DTYPES, PACKED_BITS
from ..judging.kernel_model import KernelModel
from ..storage.atomic import atomic_file
from ..storage.tensor_files.formats import open_file
from ..storage.tensor_files.json_files import field
from . import model_json
from .examples import Call
from .operations import GatedOperator

# Format 2 adds a kernel's model as `bit_exact`. Other cases are still written in format 1.
# Format 3 is the case of a PyTorch spec.
SPEC_FORMAT = 3
_FORMATS = (1, 2, SPEC_FORMAT)
_ARRAY = {"stored": "array"}


def save(
    operation: GatedOperator, options: dict[str, Any], call: Call, folder: FileName | None
) -> Path:
    arguments = operation.named_arguments(call)
    arrays = {
        f"argument{i}": x for i, x in enumerate(arguments.values()) if isinstance(x, np.ndarray)
    }
    case = {
        "format": 1,
        "op": None if operation.graph else operation.name,
        "kind": call.kind,
        "options": options,
        "positional": len(call.args),
        "arguments": {n: _ARRAY if isinstance(x, np.ndarray) else x for n, x in arguments.items()},
    }
    if isinstance(model := options["bit_exact"], KernelModel):
        case |= {"format": 2, "options": options | {"bit_exact": model_json.encode(model)}}
    if operation.graph:
        arrays["model"] = np.frombuffer(to_message(operation.graph).SerializeToString(), np.uint8)
    return write_case(case["op"] or "graph", case, arrays, folder)


def write_case(
    title: object, case: dict[str, Any], arrays: dict[str, Array], folder: FileName | None
) -> Path:
    # NumPy's files have no name for the types of 8 bits or fewer.
    if small := {name: x.dtype.name for name, x in arrays.items() if x.dtype in PACKED_BITS}:
        case = case | {"types": small}
        arrays = arrays | {name: arrays[name].view(np.uint8) for name in small}
    arrays = arrays | {"case": np.frombuffer(json.dumps(case, default=int).encode(), np.uint8)}
    # Named by its content, so that running a failing test again leaves no second file.
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    name = f"refnx-{title}-{digest.hexdigest()[:12]}.npz"
    path = Path(folder or tempfile.gettempdir(), name).absolute()
    with about(path.parent), atomic_file(path) as new:
        np.savez(new.file, **arrays)  # type: ignore[arg-type]
        new.publish()
    return path


def read_case(path: Path) -> tuple[Any, Callable[[str], Array]]:
    """Its JSON, and a function that gives an array by name."""
    arrays = open_file(path)[0]

    def stored(name: str) -> Array:
        if name not in arrays:
            raise RefnxError(f"it lacks the array {name!r}")
        if not isinstance(types := case.get("types", {}), dict) or name not in types:
            return arrays[name]
        if DTYPES.get(str(types[name])) not in PACKED_BITS or arrays[name].dtype != np.uint8:
            raise RefnxError(f"the type of its array {name!r} is damaged")
        return arrays[name].view(DTYPES[types[name]])

    with about(path):
        if "case" not in arrays:
            raise RefnxError("not a case that a gate saved")
        with about("its case", ValueError, RecursionError):
            case = json.loads(arrays["case"].tobytes())
        if (format := field(case, "format", int)) not in _FORMATS:
            raise RefnxError(f"format {format} is unknown to this refnx")
    return case, stored


def load(path: Path) -> tuple[Any, dict[str, Any], Call]:
    """The operator or graph, the options, and the arguments."""
    case, stored = read_case(path)
    with about(path):
        if (format := case["format"]) == SPEC_FORMAT:
            raise RefnxError(
                "it is the case of a PyTorch spec: give it to refnx.torch.gate as replay="
            )
        options, arguments = field(case, "options", dict), field(case, "arguments", dict)
        if format == 2:
            options["bit_exact"] = model_json.decode(options.get("bit_exact"))
        values = [
            stored(f"argument{index}") if value == _ARRAY else value
            for index, value in enumerate(arguments.values())
        ]
        split = field(case, "positional", int)
        keywords = dict(list(zip(arguments, values, strict=True))[split:])
        op = field(case, "op", str) if case.get("op") else stored("model").tobytes()
        return op, options, Call(tuple(values[:split]), keywords, field(case, "kind", str))
