"""A runner's results, stored in a golden's layout."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import about
from ..frontends.sources import ModelSource, load_model, location
from ..inputs.samples import FileName, InputSource, samples
from ..storage.golden_folders import Writer, keeps_all
from ..storage.manifest import Manifest, digest_of
from .capture import capture, warnings_of
from .registry import open_runner

log = logging.getLogger("refnx")


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    # How each sample was run: `run` in its manifest.
    records: list[dict[str, Any]]


def run(
    model: ModelSource,
    out: FileName,
    *,
    on: str = "fast",
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    keep: str = "outputs",
) -> StoredRun:
    """Run `model` on the runner `on`, and store the tensors in the folder `out`.

    The other options are those of `write_golden`.
    """
    expose = keeps_all(keep)
    loaded, folder, records = load_model(model), Path(out), []
    pending, model_sha256 = samples(loaded, inputs, seed, dims or {}), cache(loaded.sha256)
    with (
        Writer(folder, len(pending), kind="dump") as writer,
        open_runner(on, loaded, threads=threads) as runner,
    ):
        for index, load in enumerate(pending):
            with about(f"sample {index}") if len(pending) > 1 else nullcontext():
                sample = load()
                tensors, record = capture(runner, sample.feeds, expose=expose)
            for warning in warnings_of(record):
                log.warning("%s", warning)
            for name, array in sample.feeds.items():
                writer.add(name, "input", array, sample.rules.get(name))
            for name in [name for name in tensors if name not in sample.feeds]:
                role = "output" if name in runner.output_names else "intermediate"
                writer.add(name, role, tensors.pop(name))
            made_from = (sample.seed, location(loaded, folder / writer.subfolder), model_sha256())
            entries = writer.tensors
            writer.commit(Manifest(None, None, *made_from, digest_of(entries), entries, record))
            records.append(record)
    return StoredRun(folder, records)
