"""A runner's results, stored in a golden's layout."""

from __future__ import annotations

import logging
import os
import platform
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from softfloat.protocol import Array

from ..errors import RefnxError, about, listed
from ..golden import manifest
from ..golden.create import location
from ..golden.manifest import Manifest, digest_of
from ..golden.store import Writer
from ..inputs import InputSource, samples
from ..model.sources import ModelSource, load_model
from .base import Runner
from .choice import open_runner, parse
from .consistency import changed, contradicted
from .fast import Fast

log = logging.getLogger("refnx")


@dataclass(frozen=True)
class Dump:
    folder: Path
    # How each sample was run: `run` in its manifest.
    records: list[dict[str, Any]]


def run(
    model: ModelSource,
    out: str | os.PathLike[str],
    *,
    on: str = "fast",
    inputs: InputSource = None,
    seed: int | None = None,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    keep: str = "outputs",
    plan: Callable[[str], object] | None = None,
) -> Dump:
    """Run `model` on the runner `on`, and store the tensors in the folder `out`.

    The options are those of `write_golden`. `plan` is called with the fast runner's plan, as text.
    """
    if keep not in ("outputs", "all"):
        raise RefnxError(f"keep must be 'outputs' or 'all', not {keep!r}")
    if parse(on).name != "fast" and plan:
        raise RefnxError("only the fast runner has a plan to show")
    loaded, folder, records = load_model(model), Path(out), []
    pending, model_sha256 = samples(loaded, inputs, seed, dims or {}), cache(loaded.sha256)
    with (
        Writer(folder, len(pending), kind="dump") as writer,
        open_runner(on, loaded, threads=threads) as runner,
    ):
        for index, load in enumerate(pending):
            with about(f"sample {index}") if len(pending) > 1 else nullcontext():
                sample = load()
                if plan and isinstance(runner, Fast):
                    plan(runner.interpreter.plan(sample.feeds))
                tensors, record = capture(runner, sample.feeds, expose=keep == "all")
            for name, array in sample.feeds.items():
                writer.add(name, "input", array, sample.rules.get(name))
            for name in [name for name in tensors if name not in sample.feeds]:
                role = "output" if name in runner.output_names else "intermediate"
                writer.add(name, role, tensors.pop(name))
            made_from = (sample.seed, location(loaded, folder / writer.subfolder), model_sha256())
            entries = writer.tensors
            writer.commit(Manifest(None, None, *made_from, digest_of(entries), entries, record))
            records.append(record)
    return Dump(folder, records)


def capture(
    runner: Runner, feeds: Mapping[str, Array], *, expose: bool
) -> tuple[dict[str, Array], dict[str, Any]]:
    """(tensors, record) of one sample. With `expose`, a second run gives all the tensors."""
    tensors, checks = runner.run(feeds), {}
    if lacking := [name for name in runner.output_names if name not in tensors]:
        raise RefnxError(f"a dump holds only tensors, and {listed(lacking)} is not")
    if expose:
        plain, tensors = tensors, runner.run(feeds, expose=True)
        differences, false = changed(plain, tensors), contradicted(runner.model.graph, tensors)
        checks = {"changed_by_exposing": differences, "contradicted": false}
        for name, summary in differences.items():
            log.warning("exposing the intermediates changes output %r: %s", name, summary)
        if false:
            text = "the dump contradicts itself: %s is not finite, but a node read finite values"
            log.warning(text, listed(false))
    record = {"runner": str(runner.choice), "system": platform.platform(), **runner.record()}
    record["versions"] = {"refnx": version(), **record["versions"]}
    return tensors, record | checks


def read_record(folder: Path) -> dict[str, Any] | None:
    """How one sample was run, if `folder` is a dump that `run` wrote."""
    return manifest.read(folder).run if (folder / manifest.NAME).is_file() else None


def version() -> str | None:
    """refnx's own. None in a source tree that is not installed."""
    return next((found.version for found in metadata.distributions(name="refnx-onnx")), None)
