"""A run's tensors, checked against the model and read one at a time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.formats import BF16, Format
from softfloat.protocol import Array

from ..arguments import FileName
from ..errors import RefnxError, about, listed
from ..graph.ir import Model
from ..graph.values import DTYPES, FORMAT_OF, native_order
from ..judging.metrics import identical
from ..storage import manifest
from ..storage.golden_folders import open_samples
from ..storage.tensor_files.tensors import Stored, Tensors


@dataclass(frozen=True)
class Dump:
    """One sample. `record` says how it was run, if refnx ran it."""

    tensors: Tensors
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def storage(self) -> Format | None:
        """The narrow type that the runner was set to work in, as in `openvino:bf16`."""
        return BF16 if "bf16" in str(self.record.get("runner")).split(":") else None

    def read(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        """In the model's own type. Runtimes often save another, and a scalar as one element."""
        array = native_order(np.asarray(self.tensors.read_as(name, dtype, shape)))
        with about(self.tensors.path), about(f"tensor {name!r}"):
            if array.shape != shape and {array.shape, shape} != {(), (1,)}:
                raise RefnxError(
                    f"it has shape {list(array.shape)}, where the model gives {list(shape)}. "
                    "Is it from another model, or from other inputs?"
                )
            if array.dtype == dtype:
                return array.reshape(shape)
            if array.dtype.name in DTYPES and (array.dtype in FORMAT_OF or dtype not in FORMAT_OF):
                converted = array.astype(dtype)
                if dtype in FORMAT_OF or np.array_equal(converted, array):
                    return converted.reshape(shape)
            raise RefnxError(f"it has type {array.dtype}, where the model gives {dtype}")

    def inputs_of(self, model: Model) -> dict[str, Array]:
        """Those of the model's inputs that it holds."""
        ports = (port for port in model.graph.inputs if port.name in self.tensors)
        return {port.name: self.tensors.read_as(port.name, port.dtype, None) for port in ports}

    def require_inputs(self, feeds: Mapping[str, Array]) -> None:
        for name, x in feeds.items():
            if name in self.tensors and not identical(self.read(name, x.dtype, x.shape), x):
                with about(self.tensors.path):
                    raise RefnxError(f"its run had another value for input {name!r}")


def in_memory(arrays: Mapping[str, Any], record: Mapping[str, Any] | None = None) -> Dump:
    def read(name: str) -> Array:
        value = arrays[name]
        with about(f"tensor {name!r}", ValueError, TypeError):
            return np.asarray(value)

    stored = {name: Stored(partial(read, name)) for name in arrays}
    return Dump(Tensors(Path("the outputs"), stored), record or {})


def open_dumps(model: Model, source: FileName | Mapping[str, Any]) -> list[Dump]:
    """One for each sample."""
    if isinstance(source, Mapping):
        dumps = [in_memory(source)]
    elif not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise RefnxError(f"outputs are a file or folder, or map names to arrays, but got a {kind}")
    else:
        names = [port.name for port in model.graph.outputs]
        parts = (tensors.matched("output", names) for tensors in open_samples(Path(source)))
        dumps = [Dump(tensors, _record(model, tensors.path)) for tensors in parts]
    made = {name for node in model.graph.nodes for name in node.outputs if name}
    for dump in dumps:
        known, unknown = made & set(dump.tensors), unknown_names(model, dump)
        with about(dump.tensors.path):
            if not known:
                outputs = listed(port.name for port in model.graph.outputs)
                raise RefnxError(
                    f"no tensor is one that {model} computes: it holds {listed(dump.tensors, 4)}, "
                    f"and the model's outputs are {outputs}"
                )
            if len(unknown) > len(known):
                raise RefnxError(
                    f"it seems to be from another model: {model} lacks {listed(unknown, 4)}"
                )
    return dumps


def unknown_names(model: Model, dump: Dump) -> list[str]:
    defined = model.graph.defined()
    return [name for name in dump.tensors if name not in defined]


def _record(model: Model, path: Path) -> Mapping[str, Any]:
    if not manifest.is_in(path):
        return {}
    content = manifest.read(path)
    with about(path):
        if content.model_sha256 != model.sha256():
            raise RefnxError(f"it was made from another model than {model}, whose hash differs")
    return content.run or {}
