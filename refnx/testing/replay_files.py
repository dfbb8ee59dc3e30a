"""A failing case as a file: an .npz of its arrays, with the rest as JSON under the key `case`."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import RefnxError, about
from ..frontends.onnx_writer import to_message
from ..judging.kernel_model import KernelModel
from ..storage.atomic import atomic_file
from ..storage.tensor_files.formats import open_file
from ..storage.tensor_files.json_files import field
from . import model_json
from .checks import Checker
from .examples import Call

# Format 2 adds a kernel's model as `bit_exact`. Other cases are still written in format 1.
_FORMATS = (1, 2)
_ARRAY = {"stored": "array"}


def save(checker: Checker, call: Call, folder: str | os.PathLike[str] | None) -> Path:
    operation = checker.operation
    arguments = operation.named_arguments(call)
    arrays = {
        f"argument{i}": x for i, x in enumerate(arguments.values()) if isinstance(x, np.ndarray)
    }
    case = {
        "format": 1,
        "op": None if operation.graph else operation.name,
        "kind": call.kind,
        "options": checker.options,
        "positional": len(call.args),
        "arguments": {n: _ARRAY if isinstance(x, np.ndarray) else x for n, x in arguments.items()},
    }
    if isinstance(model := checker.options["bit_exact"], KernelModel):
        case |= {"format": 2, "options": checker.options | {"bit_exact": model_json.encode(model)}}
    arrays["case"] = np.frombuffer(json.dumps(case, default=int).encode(), np.uint8)
    if operation.graph:
        arrays["model"] = np.frombuffer(to_message(operation.graph).SerializeToString(), np.uint8)
    # Named by its content, so that running a failing test again leaves no second file.
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    name = f"refnx-{case['op'] or 'graph'}-{digest.hexdigest()[:12]}.npz"
    path = Path(folder or tempfile.gettempdir(), name).absolute()
    with about(path.parent), atomic_file(path) as new:
        np.savez(new.file, **arrays)  # type: ignore[arg-type]
        new.publish()
    return path


def load(path: Path) -> tuple[Checker, Call]:
    arrays = open_file(path)[0]
    with about(path):
        if "case" not in arrays:
            raise RefnxError("not a case that a gate saved")
        with about("its case", ValueError, RecursionError):
            case = json.loads(arrays["case"].tobytes())
        if (format := field(case, "format", int)) not in _FORMATS:
            raise RefnxError(f"format {format} is unknown to this refnx")
        options, arguments = field(case, "options", dict), field(case, "arguments", dict)
        if format == 2:
            options["bit_exact"] = model_json.decode(options.get("bit_exact"))

        def stored(name: str) -> Any:
            if name not in arrays:
                raise RefnxError(f"it lacks the array {name!r}")
            return arrays[name]

        values = [
            stored(f"argument{index}") if value == _ARRAY else value
            for index, value in enumerate(arguments.values())
        ]
        split = field(case, "positional", int)
        keywords = dict(list(zip(arguments, values, strict=True))[split:])
        op = field(case, "op", str) if case.get("op") else stored("model").tobytes()
        checker = Checker.taking_options(op, options)
        return checker, Call(tuple(values[:split]), keywords, field(case, "kind", str))
