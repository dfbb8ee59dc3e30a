"""What every runner does."""

import tempfile
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from softfloat.protocol import Array

from ..errors import RefnxError, about
from ..frontends.onnx_writer import write_model
from ..graph.ir import Graph, Model, Port
from ..graph.values import DTYPES

# The names of intermediate tensors, or True for all.
Exposed: TypeAlias = bool | Collection[str]


@dataclass(frozen=True)
class RunnerSpec:
    """A parsed `NAME[:OPTION,...]`. An option that is a number picks the adapter."""

    name: str
    adapter: int | None = None
    flags: frozenset[str] = frozenset()

    def __str__(self) -> str:
        options = [str(self.adapter)] * (self.adapter is not None) + sorted(self.flags)
        return f"{self.name}:{','.join(options)}" if options else self.name


class Runner(AbstractContextManager["Runner"]):
    """One model on one device. Use it in a `with`, which frees the device and temporary files."""

    # Whether its model is a part of the user's, which may well have no work for a GPU.
    is_part = False

    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        self.spec, self.model, self.threads = spec, model, threads
        self.output_names = [port.name for port in model.graph.outputs]

    @abstractmethod
    def run(self, feeds: Mapping[str, Array], *, expose: Exposed = False) -> dict[str, Array]:
        """The outputs, and those of the tensors in `expose` that the runner can show."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """`versions`, `device` and `placement`, as JSON. The last is complete after a run."""

    def close(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.close()


class CompilingRunner(Runner):
    """A runtime that loads an ONNX file, and gives only that file's outputs."""

    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        # By the tensors that it exposes: the plain model, and the latest other one.
        self._compiled: dict[tuple[str, ...], Any] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @abstractmethod
    def compile(self, path: Path) -> Any: ...

    @abstractmethod
    def call(self, compiled: Any, feeds: Mapping[str, Array]) -> Sequence[object]:
        """The file's outputs in order. Any that is not an array of numbers is ignored."""

    def exposing(self, names: Sequence[str]) -> Graph:
        """The graph with one more output for each of these tensors."""
        graph = self.model.graph
        return replace(graph, outputs=(*graph.outputs, *map(Port, names)))

    def run(self, feeds: Mapping[str, Array], *, expose: Exposed = False) -> dict[str, Array]:
        made = [name for node in self.model.graph.nodes for name in node.outputs if name]
        wanted = set(made if expose is True else expose or ()).difference(self.output_names)
        extra = tuple(name for name in made if name in wanted)
        names = [*self.output_names, *extra]
        with about(f"{self.spec} cannot run {self.model}"):
            if extra not in self._compiled:
                self._compiled = {
                    key: x for key, x in self._compiled.items() if not (key and extra)
                }
                self._compiled[extra] = self.compile(self._file(extra))
            results = self.call(self._compiled[extra], feeds)
            if len(results) != len(names):
                raise RefnxError(f"it gave {len(results)} outputs, not {len(names)}")
        pairs = zip(names, results, strict=True)
        return {
            name: x for name, x in pairs if isinstance(x, np.ndarray) and x.dtype.name in DTYPES
        }

    def close(self) -> None:
        self._compiled.clear()
        if self._folder:
            self._folder.cleanup()

    def _file(self, extra: Sequence[str]) -> Path:
        """A plain run gets the user's own file, so that it is the run that they would have."""
        source = self.model.source
        # Runtimes refuse external data behind a link, as in the Hugging Face cache.
        linked = any(path.is_symlink() for path in self.model.files[1:])
        if isinstance(source, Path) and source.suffix == ".onnx" and not extra and not linked:
            return source
        self._folder = self._folder or tempfile.TemporaryDirectory(
            prefix="refnx-", ignore_cleanup_errors=True
        )
        path = Path(self._folder.name, "exposed.onnx" if extra else "plain.onnx")
        write_model(replace(self.model, graph=self.exposing(extra)), path, sync=False)
        return path
