"""A capture: the graph and tensors of one PyTorch run, as a folder that needs no PyTorch."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..graph.limits import MAX_RANK
from ..graph.values import DTYPES
from .tensor_files.json_files import field as json_field
from .tensor_files.json_files import read_json
from .tensor_files.numpy_files import encode_npy
from .tensor_files.tensors import interpret_raw

FORMAT = 1
INDEX, GRAPH, DATA = "capture.json", "graph.onnx", "tensors.bin"


class Damaged(RefnxError):
    """A tensor's bytes are not those that were written."""


@dataclass(kw_only=True)
class Call:
    """One operator of the run, or one module that has a plain twin. The graph's nodes bear the
    number of their call as their name."""

    op: str
    module: str
    line: str
    backward: bool = False
    # What it gave, as tensors of the graph that the capture holds.
    results: list[str] = field(default_factory=list)
    # Where each stands among the values that the operator returns.
    places: list[int] = field(default_factory=list)
    # Why the graph has no nodes for it, if so.
    unjudged: str = ""
    # Whether its nodes are those of the module's twin.
    twin: bool = False
    # How to make it again: the operator's overload, and its arguments as JSON.
    overload: str = ""
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        place = f"{self.module} at {self.line}" if self.module else self.line
        return place + ", backward" * self.backward


class TensorWriter:
    """Appends tensors to a file. Equal ones are stored once."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file, self._folder, self._offsets = file, folder, dict[str, int]()
        self.index: dict[str, dict[str, Any]] = {}

    def add(self, name: str, array: Array) -> None:
        data = encode_npy(array)[1]
        if (digest := hashlib.sha256(data).hexdigest()) not in self._offsets:
            self._offsets[digest] = self._file.tell()
            with about(self._folder):
                self._file.write(data)
        place = {"offset": self._offsets[digest], "sha256": digest}
        self.index[name] = {"dtype": array.dtype.name, "shape": list(array.shape), **place}


def index_text(
    run: Mapping[str, Any], calls: list[Call], outputs: Mapping[str, str], tensors: TensorWriter
) -> bytes:
    content = {
        "format": FORMAT,
        "run": run,
        "outputs": outputs,
        "calls": list(map(asdict, calls)),
        "tensors": tensors.index,
    }
    return json.dumps(content, allow_nan=False).encode()


def is_capture(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(os.path.join(path, INDEX))


class Capture(Mapping[str, Array]):
    """Its tensors by name. Each is read when it is asked for, and not kept."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._verified = folder, set[tuple[int, str]]()
        with about(folder / DATA):
            size = (folder / DATA).stat().st_size
        with about(folder / INDEX):
            content = read_json(folder / INDEX)
            if (format := json_field(content, "format", int)) != FORMAT:
                raise RefnxError(f"format {format} is unknown to this refnx")
            self.run: dict[str, Any] = json_field(content, "run", dict)
            self._index: dict[str, Any] = json_field(content, "tensors", dict)
            for name, entry in self._index.items():
                with about(f"tensor {name!r}"):
                    _check_tensor(entry, size)
            # From the name of each of the model's results to its tensor.
            self.outputs: dict[str, str] = json_field(content, "outputs", dict)
            self.calls = list(map(_call, json_field(content, "calls", list)))
            for name in (*self.outputs.values(), *(n for call in self.calls for n in call.results)):
                if not isinstance(name, str):
                    raise RefnxError(f"{name!r} is not the name of a tensor")
            if lost := [n for call in self.calls for n in call.results if n not in self._index]:
                raise RefnxError(f"it lacks the tensor {lost[0]!r}")

    def __getitem__(self, name: str) -> Array:
        entry = self._index[name]
        dtype, shape, key = (
            DTYPES[entry["dtype"]],
            entry["shape"],
            (entry["offset"], entry["sha256"]),
        )
        with about(self.folder / DATA):
            count = prod(shape) * dtype.itemsize
            data = np.fromfile(self.folder / DATA, np.uint8, count, offset=entry["offset"])
            # A damaged file must not pass for a faulty kernel.
            if key not in self._verified and hashlib.sha256(data.data).hexdigest() != key[1]:
                raise Damaged(f"the bytes of tensor {name!r} are damaged")
            self._verified.add(key)
            return interpret_raw(data, dtype, shape)

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)


def _check_tensor(entry: Any, size: int) -> None:
    dtype, shape = json_field(entry, "dtype", str), json_field(entry, "shape", list)
    offset, _ = json_field(entry, "offset", int), json_field(entry, "sha256", str)
    sizes = len(shape) <= MAX_RANK and all(type(n) is int and n >= 0 for n in shape)
    if dtype not in DTYPES or not sizes or offset < 0:
        raise RefnxError("its dtype, shape or offset is malformed")
    if offset + prod(shape) * DTYPES[dtype].itemsize > size:
        raise RefnxError(f"it lies past the end of {DATA}, which may be truncated")


def _call(entry: Any) -> Call:
    plain = asdict(Call(op="", module="", line=""))
    if not isinstance(entry, dict) or any(
        type(entry.get(k)) is not type(x) for k, x in plain.items()
    ):
        raise RefnxError("one of its calls is malformed")
    return Call(**{key: entry[key] for key in plain})
