"""What every runner does."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from softfloat.protocol import Array

from ..errors import RefnxError, printable
from ..frontends.onnx_writer import write_model
from ..graph.ir import Model, Port


@dataclass(frozen=True)
class RunnerSpec:
    """A parsed `NAME[:OPTION,...]`. An option that is a number picks the adapter."""

    name: str
    adapter: int | None = None
    flags: frozenset[str] = frozenset()

    def __str__(self) -> str:
        options = [str(self.adapter)] * (self.adapter is not None) + sorted(self.flags)
        return f"{self.name}:{','.join(options)}" if options else self.name


class Runner(ABC):
    """One model on one device. Use it in a `with`, which frees the device and temporary files."""

    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        self.spec, self.model, self.threads = spec, model, threads
        self.output_names = [port.name for port in model.graph.outputs]

    @abstractmethod
    def run(self, feeds: Mapping[str, Array], *, expose: bool = False) -> dict[str, Array]:
        """The outputs, and with `expose` every intermediate tensor that the runner can show."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """`versions`, `device` and `placement`, as JSON. The last is complete after a run."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class CompilingRunner(Runner):
    """A runtime that loads an ONNX file, and gives only that file's outputs."""

    def __init__(self, spec: RunnerSpec, model: Model, threads: int | None) -> None:
        super().__init__(spec, model, threads)
        self._compiled: dict[bool, Any] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @abstractmethod
    def compile(self, path: Path) -> Any: ...

    @abstractmethod
    def call(self, compiled: Any, feeds: Mapping[str, Array]) -> Sequence[Array | None]:
        """The file's outputs in order, with None for one that is not a tensor."""

    def run(self, feeds: Mapping[str, Array], *, expose: bool = False) -> dict[str, Array]:
        made = (name for node in self.model.graph.nodes for name in node.outputs if name)
        extra = [name for name in made if name not in self.output_names] if expose else []
        with runtime_errors(f"{self.spec} cannot run {self.model}"):
            if expose not in self._compiled:
                self._compiled[expose] = self.compile(self._file(extra))
            results = self.call(self._compiled[expose], feeds)
        pairs = zip(self.output_names + extra, results, strict=True)
        return {name: array for name, array in pairs if array is not None}

    def close(self) -> None:
        self._compiled.clear()
        if self._folder:
            self._folder.cleanup()

    def _file(self, extra: Sequence[str]) -> Path:
        """A plain run gets the user's own file, so that it is the run that they would have."""
        source, graph = self.model.source, self.model.graph
        if isinstance(source, Path) and source.suffix == ".onnx" and not extra:
            return source
        self._folder = self._folder or tempfile.TemporaryDirectory(
            prefix="refnx-", ignore_cleanup_errors=True
        )
        path = Path(self._folder.name, f"{len(self._compiled)}.onnx")
        exposed = replace(graph, outputs=(*graph.outputs, *map(Port, extra)))
        write_model(replace(self.model, graph=exposed), path)
        return path


def import_optional(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        cause = "" if error.name == module else f" ({printable(error)})"
        raise RefnxError(f"it needs {package}{cause}: pip install {package}") from None


@contextmanager
def runtime_errors(subject: str) -> Iterator[None]:
    """A runtime's errors share no base class, and span many lines."""
    try:
        yield
    except Exception as error:
        text = " ".join(str(error).split()) or type(error).__name__
        raise RefnxError(f"{subject}: {printable(text[:1000])}") from error
