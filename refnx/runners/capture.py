"""Capturing a runner's tensors as a dump, with a record of the run and checks of the tensors."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..arguments import FileName, checked_path, keeps_all, require_switches
from ..engines.library import installed_version
from ..errors import RefnxError, listed, log
from ..frontends.sources import ModelSource, load_model, location
from ..graph.ir import Model
from ..graph.values import FORMAT_OF
from ..inputs.decoding import gathered, open_decoding
from ..inputs.result_sizes import require_result_sizes
from ..inputs.samples import InputSource, about_sample
from ..inputs.unsuitable_inputs import about_seeded
from ..judging.metrics import compare_arrays
from ..operators.registry import traits_of
from ..operators.traits import Trait
from ..storage.golden_folders import Writer
from .base import Runner
from .registry import open_searching

# Undoing a fusion reorders f32 sums, which moves the outputs by a few times 1e-7. One more
# rounding to f16 moves them by 1e-4.
_NOISE = 1e-5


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
    prompt: str | None = None,
    steps: int | None = None,
    threads: int | None = None,
    keep: str = "outputs",
    skip_failing: bool = False,
) -> StoredRun:
    """Run a model on the fast path or another runtime, and store its tensors as a dump.

    Args:
        model, inputs, seed, dims, prompt, steps, threads: As for `write_golden`.
        out: A new or empty folder, or an earlier dump.
        on: `fast`, `cpu`, `cuda`, `directml`, `webgpu` or `openvino`, with any options, as in
            `directml:1`.
        keep: `outputs`, or `all` for a second run that exposes the intermediate tensors.
        skip_failing: Leave the nodes that the runtime fails on to the reference, and run the rest.

    Returns:
        The dump's `folder`, and `records` of how each sample was run.

    Raises:
        RefnxError: The input is bad, or the runner is missing or fails. None stands in for another.

    Example:
        >>> refnx.run("resblock", "fast.dump", dims={"H": 4, "W": 4}).records[0]["device"]
        'CPU'
    """
    require_switches(skip_failing=skip_failing)
    expose, folder, loaded = keeps_all(keep), checked_path(out, "out"), load_model(model)
    records = []
    decoding, model_sha256 = open_decoding(loaded, prompt, steps), cache(loaded.sha256)
    pending = gathered(loaded, decoding, inputs, seed, dims)
    with (
        Writer(folder, len(pending), kind="dump") as writer,
        open_searching(on, loaded, threads, skip=skip_failing) as runner,
    ):
        for index, load in enumerate(pending):
            with about_sample(index, len(pending)):
                sample = load()
                with about_seeded(loaded, sample):
                    tensors, record = capture(runner, sample.feeds, expose=expose)
            for warning in warnings_of(record):
                log.warning("%s", warning)
            for name, array in sample.feeds.items():
                writer.add(name, "input", array, sample.rules.get(name))
            for name in [name for name in tensors if name not in sample.feeds]:
                role = "output" if name in runner.output_names else "intermediate"
                if decoding:
                    decoding.see(name, tensors[name])
                writer.add(name, role, tensors.pop(name))
            where = location(loaded, folder / writer.subfolder)
            writer.commit(
                run=record, seed=sample.seed, model_location=where, model_sha256=model_sha256()
            )
            records.append(record)
    return StoredRun(folder, records)


def capture(
    runner: Runner, feeds: Mapping[str, Array], *, expose: bool
) -> tuple[dict[str, Array], dict[str, Any]]:
    """(tensors, record). With `expose`, a second run gives all the tensors."""
    if runner.spec.name != "fast":
        require_result_sizes(runner.model, feeds)
    tensors, checks = runner.run(feeds), dict[str, Any]()
    if lacking := [name for name in runner.output_names if name not in tensors]:
        raise RefnxError(f"a dump holds only tensors, and {listed(lacking)} is not")
    if expose:
        plain, tensors = tensors, runner.run(feeds, expose=True)
        checks["changed_by_exposing"] = _changed(plain, tensors)
        checks["contradicted"] = _contradicted(runner.model, tensors)
    record = {"runner": str(runner.spec), "system": platform.platform(), **runner.record()}
    record["versions"] = {"refnx": installed_version(), **record["versions"]}
    return tensors, record | checks


def warnings_of(record: Mapping[str, Any]) -> list[str]:
    """A sentence for each reason to distrust a run's tensors. The record may be from any file."""
    found = []
    if isinstance(changed := record.get("changed_by_exposing"), dict) and changed:
        name, summary = next(iter(changed.items()))
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        found.append(
            f"Exposing the intermediates changes output {name!r} ({summary}){more}, so a plain "
            "run computes something else. Audit that too, with --keep outputs."
        )
    if isinstance(names := record.get("contradicted"), list) and names:
        found.append(
            f"The dump contradicts itself: {listed(names, 3)} is not finite, but a later node "
            "read finite values."
        )
    if isinstance(skipped := record.get("skipped"), dict) and skipped:
        found.append(
            f"The runner fails on the nodes that make {listed(skipped, 3)}. The reference stood "
            "in for them, and the rest ran in parts, with no fusion across those nodes."
        )
    return found


def _changed(plain: Mapping[str, Array], exposed: Mapping[str, Array]) -> dict[str, str]:
    """For each output that exposing the intermediates changed beyond noise, by how much."""
    found = {}
    for name, array in plain.items():
        row = compare_arrays(name, array, exposed[name])
        noise = array.dtype in FORMAT_OF and row.relative_l2 <= _NOISE and not row.non_finite
        if row.note or (row.differing and not noise):
            found[name] = row.summary()
    return found


def _contradicted(model: Model, tensors: Mapping[str, Array]) -> list[str]:
    """The tensors shown with an infinity or NaN that a later node cannot have been given."""
    with np.errstate(invalid="ignore"):
        finite = {
            name: bool(np.isfinite(array).all())
            for name, array in tensors.items()
            if array.dtype in FORMAT_OF and array.size
        }
    nodes = (
        node
        for node in model.graph.nodes
        if Trait.PROPAGATES_NAN in traits_of(node, model.opsets)
        and any(map(finite.get, node.outputs[:1]))
    )
    return list(dict.fromkeys(x for node in nodes for x in node.inputs if finite.get(x) is False))
