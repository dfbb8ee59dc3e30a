"""Graphs built once and kept. An entry is a folder, which appears by one rename."""

from __future__ import annotations

import gc
import hashlib
import json
import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..errors import RefnxError, about
from ..frontends.sources import load_model
from ..frontends.vit import graph
from ..frontends.vit.checkpoint import require_file
from ..frontends.vit.graph import Options
from ..graph.ir import Model
from ..storage.manifest import NUMERICS
from ..storage.staging import PREFIX
from .files import build
from .probe import Probe, write_probe

_MODEL = "model.onnx"
_PARTIAL = re.compile(re.escape(PREFIX) + "[0-9a-f]{12}")
# A live build writes every few seconds.
_STALE_SECONDS = 3600


def default_folder() -> Path:
    if chosen := os.environ.get("REFNX_VIT_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache", "refnx", "vit")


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
        parts = [self._sha256, asdict(options), graph.VERSION, NUMERICS, *more]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

    def get(self, options: Options) -> tuple[Model, Probe | None]:
        """The graph, built if need be. A mixed one comes with its probe."""
        entry = self._folder / f"{options.variant}-{options.precision}-{self.key(options)}"
        self._sweep()
        if entry.exists():
            with suppress(RefnxError):
                return _load(entry, options)
            self._discard(entry)
        partial = self._new_partial()
        try:
            build(self._checkpoint, partial / _MODEL, **asdict(options))
            with about(self._checkpoint):
                if self._present_stamp() != self._stamp:
                    raise RefnxError("it has changed since it was opened")
            if options.precision == "mixed":
                write_probe(partial / _MODEL, partial, options.variant)
                # Windows cannot rename a folder while a file in it is mapped.
                gc.collect()
            with about(entry):
                try:
                    partial.rename(entry)
                except OSError:
                    # Unless another process has just built the same.
                    if not entry.is_dir():
                        raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return _load(entry, options)

    def _present_stamp(self) -> tuple[int, int]:
        status = self._checkpoint.stat()
        return status.st_size, status.st_mtime_ns

    def _new_partial(self) -> Path:
        return self._folder / f"{PREFIX}{secrets.token_hex(6)}"

    def _discard(self, folder: Path) -> None:
        """Renamed first, so that no process sees it, or publishes it, half removed."""
        with suppress(OSError):
            shutil.rmtree(folder.rename(self._new_partial()))

    def _sweep(self) -> None:
        """Remove what killed builds have left."""
        for folder in self._folder.glob(f"{PREFIX}*"):
            with suppress(OSError):
                if _PARTIAL.fullmatch(folder.name) and folder.is_dir() and not folder.is_symlink():
                    latest = max(path.stat().st_mtime for path in (folder, *folder.rglob("*")))
                    if time.time() - latest > _STALE_SECONDS:
                        self._discard(folder)


def _load(entry: Path, options: Options) -> tuple[Model, Probe | None]:
    return load_model(entry / _MODEL), Probe(entry) if options.precision == "mixed" else None
