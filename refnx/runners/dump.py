"""A runner's results, stored in a golden's layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..arguments import FileName, checked_path, keeps_all
from ..errors import log
from ..frontends.sources import ModelSource, load_model, location
from ..inputs.samples import InputSource, about_sample, samples
from ..storage.golden_folders import Writer
from .capture import capture, warnings_of
from .registry import open_runner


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
    """Run a model on the fast path or another runtime, and store its tensors as a dump.

    Args:
        model, inputs, seed, dims, threads: As for `write_golden`.
        out: A new or empty folder, or an earlier dump.
        on: `fast`, `cpu`, `cuda`, `directml`, `webgpu` or `openvino`, with any options, as in
            `directml:1`.
        keep: `outputs`, or `all` for a second run that exposes the intermediate tensors.

    Returns:
        The dump's `folder`, and `records` of how each sample was run.

    Raises:
        RefnxError: The input is bad, or the runner is missing or fails. None stands in for another.

    Example:
        >>> refnx.run("resblock", "fast.dump", dims={"H": 4, "W": 4}).records[0]["device"]
        'CPU'
    """
    expose, folder, loaded = keeps_all(keep), checked_path(out, "out"), load_model(model)
    records = []
    pending, model_sha256 = samples(loaded, inputs, seed, dims), cache(loaded.sha256)
    with (
        Writer(folder, len(pending), kind="dump") as writer,
        open_runner(on, loaded, threads=threads) as runner,
    ):
        for index, load in enumerate(pending):
            with about_sample(index, len(pending)):
                sample = load()
                tensors, record = capture(runner, sample.feeds, expose=expose)
            for warning in warnings_of(record):
                log.warning("%s", warning)
            for name, array in sample.feeds.items():
                writer.add(name, "input", array, sample.rules.get(name))
            for name in [name for name in tensors if name not in sample.feeds]:
                role = "output" if name in runner.output_names else "intermediate"
                writer.add(name, role, tensors.pop(name))
            where = location(loaded, folder / writer.subfolder)
            writer.commit(
                run=record, seed=sample.seed, model_location=where, model_sha256=model_sha256()
            )
            records.append(record)
    return StoredRun(folder, records)
