"""Graphs built once and kept. An entry is a folder, which appears by one rename."""

import gc
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import platformdirs

from ..arguments import require_file
from ..errors import RefnxError, about
from ..frontends.sources import load_model
from ..frontends.vit import graph
from ..frontends.vit.graph import Options
from ..graph.ir import Model
from ..operators.corrections import numerics
from ..storage.atomic import AtomicFolder, NotEmpty, hidden_path, remove_abandoned
from .files import build
from .probe import Probe, write_probe

_MODEL = "model.onnx"


def default_folder() -> Path:
    if chosen := os.environ.get("REFNX_VIT_CACHE"):
        return Path(chosen)
    return platformdirs.user_cache_path("refnx", appauthor=False, opinion=False) / "vit"


class Cache:
    """The graphs of one checkpoint, as it is now."""

    def __init__(self, folder: Path, checkpoint: Path) -> None:
        self._folder, self._checkpoint = folder.absolute(), checkpoint.absolute()
        with about(checkpoint):
            require_file(checkpoint)
            self._stamp = self._present_stamp()
            with checkpoint.open("rb") as file:
                self._sha256 = hashlib.file_digest(file, "sha256").hexdigest()

    def key(self, options: Options, *more: object) -> str:
        parts = [self._sha256, asdict(options), graph.VERSION, numerics(), *more]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

    def get(self, options: Options) -> tuple[Model, Probe | None]:
        """The graph, built if need be. A mixed one comes with its probe."""
        entry = self._folder / f"{options.variant}-{options.precision}-{self.key(options)}"
        with about(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            remove_abandoned(self._folder)
        if entry.exists():
            with suppress(RefnxError):
                return _load(entry, options)
            # Renamed first, so that no process sees it half removed.
            with suppress(OSError), hidden_path(self._folder) as discarded:
                entry.rename(discarded)
        # Another process may build the same entry first.
        with suppress(NotEmpty), AtomicFolder(entry) as new:
            build(self._checkpoint, new.hidden / _MODEL, **asdict(options))
            with about(self._checkpoint):
                if self._present_stamp() != self._stamp:
                    raise RefnxError("it has changed since it was opened")
            if options.precision == "mixed":
                write_probe(new.hidden / _MODEL, new.hidden, options.variant)
                # Windows cannot rename a folder while a file in it is mapped.
                gc.collect()
            new.publish()
        return _load(entry, options)

    def _present_stamp(self) -> tuple[int, int]:
        status = self._checkpoint.stat()
        return status.st_size, status.st_mtime_ns


def _load(entry: Path, options: Options) -> tuple[Model, Probe | None]:
    return load_model(entry / _MODEL), Probe(entry) if options.precision == "mixed" else None
